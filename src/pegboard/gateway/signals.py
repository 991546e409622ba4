"""An orderly stop: the main thread waits for signals, while the board's loop serves."""

import asyncio
import signal
from collections.abc import Callable, Coroutine
from concurrent.futures import wait
from typing import Any

from pegboard.servers import submit


def run_until_stopped(serve: Callable[[asyncio.Event], Coroutine[Any, Any, None]]) -> None:
    """Run `serve` on the board's loop, and block until it returns. Call this on the main thread.

    The first SIGTERM or Ctrl-C sets the event that `serve` is given, so that it can finish its calls. A second one
    cancels it.
    """
    stop = asyncio.Event()
    serving = submit(serve(stop))

    async def ask_to_stop() -> None:
        if stop.is_set():
            serving.cancel()
        stop.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: submit(ask_to_stop()))
    while not serving.done():
        wait([serving], timeout=1)  # On Windows, a signal is handled only once the wait returns.
    if not serving.cancelled():
        serving.result()


async def wait_for_stop(serving: asyncio.Task[None], stop: asyncio.Event) -> None:
    """Wait until `stop` is set, or the task that serves has ended by itself."""
    serving.add_done_callback(lambda _: stop.set())
    await stop.wait()
