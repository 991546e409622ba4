"""The files that have what kept servers last wrote to stderr, for when they are no longer running."""

import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from pegboard.config.folders import data_folder, make_private

MAX_CHARACTERS = 20_000


def save(server: str, text: str) -> None:
    """Add to a server's log, so that a crash is still there after failed starts. The oldest lines make room.

    A failure is ignored, since it must not keep the server from ending.
    """
    earlier = (read(server) or "").splitlines(keepends=True)
    while earlier and sum(map(len, earlier)) + len(text) > MAX_CHARACTERS:
        del earlier[: len(earlier) // 4 + 1]
    text = "\n".join(filter(None, ["".join(earlier), text]))
    with suppress(OSError):
        make_private(_path(server).parent)
        with open(_path(server), "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(text.encode(errors="replace"))


def read(server: str) -> str | None:
    """Return a server's saved log, or None if it has none."""
    try:
        return _path(server).read_text(encoding="utf-8", errors="replace")
    except OSError:
        return None


def _path(server: str) -> Path:
    return data_folder() / "logs" / f"{quote(server, safe='', errors='replace')[:200]}.log"
