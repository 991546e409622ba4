"""Async work that must end in good order, however its caller is cancelled.

An anyio scope cancels a task again at every await, and a second `cancel()` does so once. Either would break into
LangGraph's clean-up, and leave its tasks running after the call has returned.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import aclosing
from typing import Any, TypeVar

import anyio

T = TypeVar("T")
_END: Any = object()


async def run_to_end(work: Coroutine[Any, Any, T]) -> T:
    """Await work that no cancel reaches. A cancel that came meanwhile is raised afterwards."""
    task = asyncio.create_task(work)
    await _wait_for(task)
    return task.result()


async def in_own_task(
    parts: AsyncGenerator[T, None], on_stop: Callable[[BaseException], None]
) -> AsyncGenerator[T, None]:
    """The same parts, each made on demand. If the reader stops, call `on_stop`, cancel once, and wait for the end."""
    queue: asyncio.Queue[T] = asyncio.Queue()

    async def produce() -> None:
        async with aclosing(parts):
            async for part in parts:
                queue.put_nowait(part)
                await queue.join()

    task = asyncio.create_task(produce())
    task.add_done_callback(lambda _: queue.put_nowait(_END))
    try:
        while (part := await queue.get()) is not _END:
            yield part
            queue.task_done()
    except BaseException as error:
        on_stop(error)
        task.cancel()
        await _wait_for(task)
        raise
    task.result()


async def _wait_for(task: asyncio.Task[Any]) -> None:
    cancelled = None
    with anyio.CancelScope(shield=True):
        while not task.done():
            try:
                await asyncio.wait([task])
            except asyncio.CancelledError as error:
                cancelled = error
    if not task.cancelled():
        task.exception()  # Or asyncio logs it, where the caller has a cancel to raise instead.
    if cancelled:
        raise cancelled
