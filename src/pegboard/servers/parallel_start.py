"""Starting several servers side by side, and how long the others wait for a slow one."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from pegboard.errors import ServerError
from pegboard.servers.server import Server

PATIENCE_SECONDS = 4


async def start_all(servers: Sequence[Server], needed: Callable[[Server], bool]) -> None:
    """Wait for those that are `needed`, and for the rest until none has come up for a while. Those go on starting."""
    starts = {asyncio.create_task(failure_of(server.start())): server for server in servers}
    pending = set(starts)
    while pending:
        seconds = None if any(needed(starts[start]) for start in pending) else PATIENCE_SECONDS
        done, pending = await asyncio.wait(pending, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        if not done:
            for start in pending:
                starts[start].overdue = starts[start].starting
            return


async def failure_of(start: Awaitable[object]) -> ServerError | None:
    try:
        await start
    except ServerError as error:
        return error
    return None
