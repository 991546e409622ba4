"""A gateway may find itself in its own config. It must neither start itself nor call itself for ever."""

import hashlib
import ipaddress
import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from pegboard.config.entry import ServerEntry
from pegboard.errors import ConfigError
from pegboard.servers import Catalog

CAPABILITY = "pegboard/gateway"
"""Under this experimental capability a gateway names its board and those behind it, whatever lies on the way."""


def board_id(entries: Mapping[str, ServerEntry]) -> str:
    """The same for one config from any folder, and on any replica. Too short to tell anything of a secret."""
    servers = sorted(json.dumps([entry.name, entry.command, entry.args, entry.url]) for entry in entries.values())
    return hashlib.sha256("".join(servers).encode()).hexdigest()[:8]


def boards_behind(catalog: Catalog) -> list[str]:
    match catalog.capabilities:
        case {"experimental": {"pegboard/gateway": {"boards": list(boards)}}}:
            return [board for board in boards if isinstance(board, str)]
    return []


@contextmanager
def outermost(entries: Mapping[str, ServerEntry]) -> Iterator[None]:
    """Refuse to go on under a gateway of the same board.

    Each gateway leaves a mark for its descendants to find. It is a file, because wrappers clear the environment.
    """
    if not any(entry.command for entry in entries.values()):
        yield
        return
    board = board_id(entries)
    for ancestor in psutil.Process().parents():
        with suppress(psutil.Error, OSError):
            # A mark older than the process was left by a killed gateway that had its number.
            if _mark(ancestor, board).stat().st_mtime > ancestor.create_time() - 2:
                raise ConfigError("This gateway is listed in its own config. Remove the entry that starts it.")
    mark = _mark(psutil.Process(), board)
    try:
        mark.touch()
    except OSError as error:
        raise ConfigError(
            f"Cannot write {mark}: {error.strerror}. Set TMPDIR to a folder that can be written."
        ) from None
    try:
        yield
    finally:
        mark.unlink(missing_ok=True)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def points_at(entry: ServerEntry, host: str, port: int) -> bool:
    """Whether an entry's URL is plainly this listener's. Other ways round show in `boards_behind`."""
    try:
        url = urlsplit(entry.resolve().url or "") if entry.url else None
    except ConfigError:
        return False
    names = {host, "localhost", "127.0.0.1"} if host in ("localhost", "127.0.0.1", "0.0.0.0") else {host}
    return url is not None and url.port == port and url.hostname in names


def _mark(process: psutil.Process, board: str) -> Path:
    return Path(tempfile.gettempdir(), f"pegboard-gateway-{board}-{process.pid}")
