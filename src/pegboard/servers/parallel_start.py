"""Starting several servers in parallel, without letting a slow one hold up the rest."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from pegboard.errors import ServerError
from pegboard.servers.server import Server

SLOW_START_SECONDS = 4


async def start_all(servers: Sequence[Server], needed: Callable[[Server], bool]) -> None:
    """Get the catalogs of servers in parallel, and wait for every one that is `needed`.

    The others are waited for until `SLOW_START_SECONDS` pass with no start finishing. Those that are left are marked
    `overdue`, and go on starting in the background.
    """
    starts = {asyncio.create_task(failure_of(server.learn_catalog())): server for server in servers}
    pending = set(starts)
    while pending:
        seconds = None if any(needed(starts[start]) for start in pending) else SLOW_START_SECONDS
        done, pending = await asyncio.wait(pending, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        if not done:
            for start in pending:
                starts[start].overdue = starts[start].starting
            return


async def failure_of(start: Awaitable[object]) -> ServerError | None:
    """Await a server's start, and return its `ServerError` instead of raising it."""
    try:
        await start
    except ServerError as error:
        return error
    return None
