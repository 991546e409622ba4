"""Detecting a gateway that is listed in its own config, which would start or call itself without end.

There are three checks. `outermost` finds a gateway that was started by one with the same board. `points_at` finds an
entry with the gateway's own URL. `boards_behind` finds any longer cycle, from the ids that gateways advertise.
"""

import hashlib
import ipaddress
import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from pegboard.board import ServerDirectory
from pegboard.config.entry import ServerEntry
from pegboard.errors import ConfigError
from pegboard.redaction.secrets import get_logger
from pegboard.servers import Catalog

log = get_logger(__name__)

CAPABILITY = "pegboard/gateway"
"""The experimental MCP capability in which a gateway lists the ids of its own board and of the boards behind it."""


def board_id(entries: Mapping[str, ServerEntry]) -> str:
    """Return an id that is the same for one config in any folder and on any replica.

    Entries may hold secrets, so the hash is cut too short to reveal them.
    """
    servers = sorted(json.dumps([entry.name, entry.command, entry.args, entry.url]) for entry in entries.values())
    return hashlib.sha256("".join(servers).encode()).hexdigest()[:8]


def boards_behind(catalog: Catalog) -> list[str]:
    """Return the board ids that a server advertises. There are none unless the server is a gateway."""
    match catalog.capabilities:
        case {"experimental": {"pegboard/gateway": {"boards": list(boards)}}}:
            return [board for board in boards if isinstance(board, str)]
    return []


def leave_out(directory: ServerDirectory, server: str) -> None:
    """Take a server that leads back to this gateway off the board, with a warning."""
    log.warning("Left out server %r, which leads back to this gateway. Remove it from the config.", server)
    directory.drop(server)


@contextmanager
def outermost(entries: Mapping[str, ServerEntry]) -> Iterator[None]:
    """Raise `ConfigError` if an ancestor of this process is a gateway for the same board.

    While the block runs, a marker file lets this process's own descendants make the same check. An environment
    variable would not do, because wrapper commands may clear the environment.
    """
    if not any(entry.command for entry in entries.values()):
        yield
        return
    board = board_id(entries)
    for ancestor in psutil.Process().parents():
        with suppress(psutil.Error, OSError):
            # A marker older than the process was left by a killed gateway that had the same process id.
            if _marker_path(ancestor, board).stat().st_mtime > ancestor.create_time() - 2:
                raise ConfigError("This gateway is listed in its own config. Remove the entry that starts it.")
    marker = _marker_path(psutil.Process(), board)
    try:
        marker.touch()
    except OSError as error:
        raise ConfigError(
            f"Cannot write {marker}: {error.strerror}. Set TMPDIR to a folder that can be written."
        ) from None
    try:
        yield
    finally:
        marker.unlink(missing_ok=True)


def is_loopback(host: str) -> bool:
    """Whether a host name or address can be reached only from this machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def points_at(entry: ServerEntry, host: str, port: int) -> bool:
    """Whether an entry's URL names this host and port directly, with no proxy or alias in between."""
    try:
        url = urlsplit(entry.resolve().url or "") if entry.url else None
    except ConfigError:
        return False
    listens_on_loopback = host in ("localhost", "127.0.0.1", "0.0.0.0")
    names = {host, "localhost", "127.0.0.1"} if listens_on_loopback else {host}
    return url is not None and url.port == port and url.hostname in names


def _marker_path(process: psutil.Process, board: str) -> Path:
    return Path(tempfile.gettempdir(), f"pegboard-gateway-{board}-{process.pid}")
