"""The main thread's part: wait while the board's loop serves, and turn signals into an orderly stop."""

import asyncio
import signal
from collections.abc import Callable, Coroutine
from concurrent.futures import wait
from typing import Any

from pegboard.servers import submit


def run_until_stopped(serve: Callable[[asyncio.Event], Coroutine[Any, Any, None]]) -> None:
    """The first SIGTERM or Ctrl-C sets the event that `serve` is given. The second does not wait for it."""
    stop = asyncio.Event()
    serving = submit(serve(stop))

    async def ask_to_stop() -> None:
        if stop.is_set():
            serving.cancel()
        stop.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: submit(ask_to_stop()))
    while not serving.done():
        wait([serving], timeout=1)  # On Windows, no signal interrupts a wait.
    if not serving.cancelled():
        serving.result()


async def first_of(serving: asyncio.Task[None], stop: asyncio.Event) -> None:
    """Wait until serving has ended by itself, or is asked to."""
    serving.add_done_callback(lambda _: stop.set())
    await stop.wait()
