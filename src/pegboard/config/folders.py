"""Where Pegboard keeps things: the platform's folders, or `PEGBOARD_HOME`."""

import os
from pathlib import Path

import platformdirs


def config_folder() -> Path:
    """Return the folder of the user's own config file. It may not exist yet."""
    return _home() or platformdirs.user_config_path("pegboard", appauthor=False)


def own_servers_file() -> Path:
    """Return the user's own list of servers. It may not exist yet."""
    return config_folder() / "mcp.json"


def data_folder() -> Path:
    """Return the folder for data that must be kept, such as the store and logins. It may not exist yet."""
    return _home() or platformdirs.user_data_path("pegboard", appauthor=False)


def logins_folder() -> Path:
    """Return the folder of OAuth tokens. It does not exist until a server has asked for a login."""
    return data_folder() / "oauth"


def cache_folder() -> Path:
    """Return the folder for data that can be fetched or computed again. It may not exist yet."""
    home = _home()
    return home / "cache" if home else platformdirs.user_cache_path("pegboard", appauthor=False)


def make_private(folder: Path) -> Path:
    """Create a folder and its missing parents so that only this user can read them, and return it."""
    if not folder.parent.is_dir():
        make_private(folder.parent)
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def _home() -> Path | None:
    home = os.environ.get("PEGBOARD_HOME")
    return Path(home).expanduser().absolute() if home else None
