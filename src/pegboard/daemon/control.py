"""Stopping kept servers and reading their logs. Nothing here starts the background process."""

import time
from contextlib import suppress
from typing import Any

import psutil

from pegboard.daemon import channel, launch, logs
from pegboard.errors import ServerError

ANSWER_SECONDS = 30
EXIT_SECONDS = 10


class _NoAnswer(ServerError):
    """The background process is there, but is frozen."""


def stop(
    name: str | None = None, session: str | None = None, *, slot: tuple[object, ...] | None = None
) -> tuple[list[str], list[str]]:
    """End the kept servers with this name, session and `Spec.slot`, each of which matches all if it is None.

    Returns the names of the servers that were stopped, and of those that are left. If none is left and no slot was
    given, the background process has ended too. If all are to end and that process does not answer, it is killed.
    """
    try:
        reply = _request("stop", name=name, session=session, slot=slot)
    except _NoAnswer:
        if name or session or slot or not _kill():
            raise
        return ["the background process, which did not answer"], []
    if reply is None:
        return [], []
    if reply["pid"]:
        _wait_for_end(reply["pid"])
    return reply["stopped"], reply["others"]


def stop_url(url: str) -> None:
    """End the kept connections to this address, whatever their entries are named."""
    _request("stop_url", url=url)


def read_logs(name: str, session: str | None = None) -> list[dict[str, Any]]:
    """Return the `log`, `folder` and `session` of each running server of this name, or else the `log` of the last."""
    if running := _request("logs", name=name, session=session):
        return list(running)
    return [] if (saved := logs.read(name)) is None else [{"log": saved}]


def _kill() -> bool:
    """Kill the background process that has this data folder's socket, and return whether there was one."""
    path = str(channel.socket_path())
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            sockets = process.net_connections("unix") if launch.MODULE in process.cmdline() else []
            if any(str(each.laddr) == path for each in sockets):
                children = process.children(recursive=True)
                process.kill()  # Its servers end with it.
                _wait_for_end(process.pid, *(child.pid for child in children))
                return True
    return False


def _wait_for_end(*pids: int) -> None:
    deadline = time.monotonic() + EXIT_SECONDS
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            # `wait` would not return in a container whose first process collects no orphans.
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.01)


def _request(method: str, **params: Any) -> Any:
    try:
        if connection := channel.connect():
            with connection, suppress(ConnectionError):  # It was ending anyway.
                connection.settimeout(ANSWER_SECONDS)
                return channel.request(connection, method, params)
    except TimeoutError:
        raise _NoAnswer("The background process does not answer. `pegboard servers stop` ends it.") from None
    except OSError as error:
        raise ServerError(f"The background process is out of reach: {error.strerror or error}.") from None
    return None
