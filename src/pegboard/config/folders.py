"""Where Pegboard keeps things: the platform's folders, or `PEGBOARD_HOME`."""

import os
from pathlib import Path

import platformdirs


def config_folder() -> Path:
    return _home() or platformdirs.user_config_path("pegboard", appauthor=False)


def data_folder() -> Path:
    return _home() or platformdirs.user_data_path("pegboard", appauthor=False)


def cache_folder() -> Path:
    home = _home()
    return home / "cache" if home else platformdirs.user_cache_path("pegboard", appauthor=False)


def make_private(folder: Path) -> Path:
    """Create a folder, and any that it lies in, for this user's eyes only."""
    if not folder.parent.is_dir():
        make_private(folder.parent)
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def _home() -> Path | None:
    home = os.environ.get("PEGBOARD_HOME")
    return Path(home).expanduser().absolute() if home else None
