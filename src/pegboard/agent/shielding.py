"""Async work that must end in good order, however its caller is cancelled.

An anyio scope cancels a task again at every await, and a second `cancel()` does so once. Either would break into
LangGraph's clean-up, and leave its tasks running after the call has returned.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import AbstractContextManager, aclosing
from typing import Any, TypeVar

import anyio

T = TypeVar("T")
_END: Any = object()


async def run_to_end(work: Coroutine[Any, Any, T]) -> T:
    """Await `work`, shielded from cancellation. A cancellation that arrives meanwhile is raised afterwards."""
    task = asyncio.create_task(work)
    await _wait_for(task)
    return task.result()


async def in_own_task(
    parts: AsyncGenerator[T, None], on_stop: Callable[[BaseException], None], scope: AbstractContextManager[object]
) -> AsyncGenerator[T, None]:
    """Yield from `parts`, which runs in a task of its own, inside `scope`, and advances only on demand.

    If the reader stops or is cancelled, call `on_stop`, cancel that task exactly once, and wait for it to end.
    """
    queue: asyncio.Queue[T] = asyncio.Queue()

    async def produce() -> None:
        with scope:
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
        task.exception()  # Mark it as retrieved, or asyncio logs it when we raise a cancellation instead.
    if cancelled:
        raise cancelled
