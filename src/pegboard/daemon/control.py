"""Stopping kept servers and reading their logs. Nothing here starts the background process."""

import time
from contextlib import suppress
from typing import Any

import psutil

from pegboard.daemon import channel, logs
from pegboard.errors import ServerError

ANSWER_SECONDS = 60
EXIT_SECONDS = 10


def stop(
    name: str | None = None, session: str | None = None, *, slot: tuple[object, ...] | None = None
) -> tuple[list[str], list[str]]:
    """End the kept servers with this name, session and `Spec.slot`, each of which matches all if it is None.

    Returns the names of the servers that were stopped, and of those that are left. If none is left and no slot was
    given, the background process has ended too.
    """
    reply = _request("stop", name=name, session=session, slot=slot)
    if reply is None:
        return [], []
    if reply["pid"]:
        deadline = time.monotonic() + EXIT_SECONDS
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(reply["pid"])
            # `wait` would not return in a container whose first process collects no orphans.
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.01)
    return reply["stopped"], reply["others"]


def stop_url(url: str) -> None:
    """End the kept connections to this address, whatever their entries are named."""
    _request("stop_url", url=url)


def read_logs(name: str, session: str | None = None) -> list[dict[str, Any]]:
    """Return the `log`, `folder` and `session` of each running server of this name, or else the `log` of the last."""
    if running := _request("logs", name=name, session=session):
        return list(running)
    return [] if (saved := logs.read(name)) is None else [{"log": saved}]


def _request(method: str, **params: Any) -> Any:
    try:
        if connection := channel.connect():
            with connection, suppress(ConnectionError):  # It was ending anyway.
                connection.settimeout(ANSWER_SECONDS)
                return channel.request(connection, method, params)
    except OSError as error:
        raise ServerError(f"The background process is out of reach: {error.strerror or error}.") from None
    return None
