"""Sync and async callers, behind one interface, so that the board's logic is written once.

That logic is coroutines that wait only through a `Caller`. For async code they are simply awaited. For sync code the
caller blocks instead of suspending, so the coroutine runs to its end in one step and needs no event loop. Either way
it runs in the caller's own context, and so does the user's code.
"""

import asyncio
import inspect
import os
import queue
import sys
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import copy_context
from functools import cache, partial
from typing import Any, TypeVar

from pegboard.board import cancellation
from pegboard.servers.loop import Job

T = TypeVar("T")
Work = Callable[["Caller"], Coroutine[Any, Any, T]]
Callback = Callable[[], Awaitable[None]]


# None of these is the loop's default executor, which the application and its checkpointer need.
_Pool = tuple[int, str]
"""A pool's greatest number of threads, and the prefix of their names."""
_OWN_WORK = 32, "pegboard-work"
_SCRIPTS = 8, "pegboard-apart"
_USER_CODE = sys.maxsize, "pegboard-user"
"""Unlimited, because the user's code may wait for a person, and a few such waits must not hold up everyone else."""


class Caller(ABC):
    """The sync or async code that waits for a piece of the board's work, and the ways in which that work may wait."""

    is_async: bool

    async def on_board_loop(self, work: Coroutine[Any, Any, T]) -> T:
        """Wait for work on the private loop (`servers/loop.py`), and meanwhile run the callbacks that it posts."""
        job = Job(work, partial(self.post, None))
        try:
            while callback := await self._next():
                await callback()
        except BaseException:
            job.cancel()
            raise
        return job.result()

    async def ask(self, callback: Callable[..., Any], *arguments: Any) -> Any:
        """From the private loop, have the caller run a callback and give back its answer."""
        answer: Future[Any] = Future()

        async def run_callback() -> None:
            if answer.set_running_or_notify_cancel():
                answer.set_result(await self.invoke(callback, *arguments))

        self.post(run_callback)
        return await asyncio.wrap_future(answer)

    def tell(self, callback: Callable[..., Any], *arguments: Any) -> None:
        """From the private loop, have the caller run a callback, in order, without waiting for it."""
        self.post(lambda: self.invoke(callback, *arguments))

    async def invoke(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run the user's code, sync or async."""
        if inspect.iscoroutinefunction(function):
            return await self._finish(function(*arguments))
        value = await self._on_thread(_USER_CODE, partial(function, *arguments))
        return await self._finish(value) if inspect.isawaitable(value) else value

    async def block(self, function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> T:
        """Run a blocking function of the board's own without holding up an event loop.

        If the caller is cancelled, the function still runs to its end.
        """
        return await self._on_thread(_OWN_WORK, partial(function, *arguments, **keywords))

    async def block_in_own_pool(self, function: Callable[..., T], /, *arguments: Any) -> T:
        """As `block`, for a function that calls `from_thread`.

        It runs in a separate pool, since it could otherwise take every thread that the work it waits for needs.
        """
        return await self._on_thread(_SCRIPTS, partial(function, *arguments))

    async def may_write(self) -> None:
        """Raise if the run has stopped, or another run has taken the lease on its conversation."""
        if any(stop.verify for stop in cancellation.current()):
            await self.block(cancellation.verify)
        cancellation.check()

    def check_cancelled(self) -> None:
        """From the private loop, raise if the run has stopped or this caller has been cancelled."""
        cancellation.check()

    async def run_together(self, works: Sequence[Work[None]], stop: cancellation.Stop) -> None:
        """Run pieces of work side by side, the first of them as this caller. They must obey `stop`.

        A failure or a cancel sets `stop`, so that no further call starts. After a failure the calls under way are
        left to finish, and then it is raised.
        """

        async def stopping(work: Work[None], caller: Caller) -> None:
            try:
                await work(caller)
            except BaseException as error:
                stop.set(error)
                raise

        async def first_and_rest(caller: Caller) -> None:
            others = [self._start(partial(stopping, work)) for work in works[1:]]
            with suppress(Exception):  # It is in `stop`.
                await stopping(works[0], caller)
            await self._join(others)

        if works:
            await stopping(first_and_rest, self)
        stop.check()

    @abstractmethod
    def _start(self, work: Work[None]) -> Any:
        """Begin work on another thread or task, with this one's context variables, and return a future for it."""

    @abstractmethod
    async def _join(self, futures: Sequence[Any]) -> None:
        """Wait for work from `_start` to end, however it ends."""

    @abstractmethod
    def cancellable(self) -> AbstractContextManager[None]:
        """If the run is cancelled during this block, its waits raise `CancelledError`."""

    @abstractmethod
    def in_background(self, function: Callable[[], object]) -> None:
        """Begin a blocking function from code that can no longer wait, as after a cancel."""

    @abstractmethod
    async def _on_thread(self, pool: _Pool, function: Callable[[], T]) -> T:
        """Run a blocking function: in this pool for an async caller, and directly for a sync one."""

    @abstractmethod
    def from_thread(self, work: Work[T]) -> T:
        """From inside `block_in_own_pool`, run more work for the same caller."""

    @abstractmethod
    def post(self, callback: Callback | None) -> None:
        """From any thread, queue a callback for `on_board_loop` to run. None ends its wait."""

    @abstractmethod
    async def _next(self) -> Callback | None:
        """Wait for whatever is posted next."""

    @abstractmethod
    async def _finish(self, awaitable: Awaitable[T]) -> T:
        """Wait for an awaitable that the user's code returned."""


class _SyncCaller(Caller):
    is_async = False

    def __init__(self) -> None:
        self._callbacks: queue.SimpleQueue[Callback | None] = queue.SimpleQueue()

    def cancellable(self) -> AbstractContextManager[None]:
        async def cancel() -> None:
            raise asyncio.CancelledError

        return cancellation.on_cancel(partial(self.post, cancel))

    def in_background(self, function: Callable[[], object]) -> None:
        function()

    def _start(self, work: Work[None]) -> Future[None]:
        return _threads(_USER_CODE).submit(copy_context().run, partial(run_sync, work))

    async def _join(self, futures: Sequence[Future[None]]) -> None:
        wait(futures)

    async def _on_thread(self, pool: _Pool, function: Callable[[], T]) -> T:
        return function()

    def from_thread(self, work: Work[T]) -> T:
        return run_sync(work)

    def post(self, callback: Callback | None) -> None:
        self._callbacks.put(callback)

    async def _next(self) -> Callback | None:
        while stops := cancellation.current():
            with suppress(queue.Empty):
                return self._callbacks.get(timeout=cancellation.POLL_SECONDS)
            for stop in stops:
                stop.poll()
        return self._callbacks.get()

    async def _finish(self, awaitable: Awaitable[T]) -> T:
        async def finish() -> T:
            return await awaitable

        loop, thread = _spare_loop()
        if thread is threading.current_thread():  # Waiting here for this very loop would never end.
            with ThreadPoolExecutor(1) as other:
                return other.submit(copy_context().run, asyncio.run, finish()).result()
        future = asyncio.run_coroutine_threadsafe(finish(), loop)
        try:
            return future.result()
        finally:
            future.cancel()


class _AsyncCaller(Caller):
    is_async = True

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._callbacks: deque[Callback | None] = deque()  # Lighter than an `asyncio.Queue`: each call makes one.
        self._waiter: asyncio.Future[None] | None = None

    @contextmanager
    def cancellable(self) -> Iterator[None]:
        task = asyncio.current_task()

        def cancel() -> None:
            if task and not task.cancelling():  # A second cancel would cut its clean-up short.
                task.cancel()

        try:
            with cancellation.on_cancel(partial(self._soon, cancel)):
                yield
        finally:
            task = None

    def check_cancelled(self) -> None:
        super().check_cancelled()
        # Tasks that are cancelled together all have their futures cancelled before any of them runs again.
        if self._waiter and self._waiter.cancelled():
            raise asyncio.CancelledError

    def in_background(self, function: Callable[[], object]) -> None:
        _threads(_OWN_WORK).submit(function)

    def _start(self, work: Work[None]) -> asyncio.Task[None]:
        task = self._loop.create_task(run_async(work))
        # Its exception is reported through the stop. Reading it here keeps asyncio from logging it as lost.
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return task

    async def _join(self, futures: Sequence[asyncio.Task[None]]) -> None:
        if futures:
            await asyncio.wait(futures)

    async def _on_thread(self, pool: _Pool, function: Callable[[], T]) -> T:
        future = self._loop.run_in_executor(_threads(pool), copy_context().run, function)
        return await (asyncio.shield(future) if pool is _OWN_WORK else future)

    def from_thread(self, work: Work[T]) -> T:
        return asyncio.run_coroutine_threadsafe(run_async(work), self._loop).result()

    def post(self, callback: Callback | None) -> None:
        self._soon(partial(self._receive, callback))

    def _soon(self, callback: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # The caller was cancelled, and its loop has closed.
            self._loop.call_soon_threadsafe(callback)

    async def _next(self) -> Callback | None:
        if not self._callbacks:
            self._waiter = self._loop.create_future()
            await self._waiter
        return self._callbacks.popleft()

    def _receive(self, callback: Callback | None) -> None:
        self._callbacks.append(callback)
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def _finish(self, awaitable: Awaitable[T]) -> T:
        return await awaitable


def run_sync(work: Work[T]) -> T:
    """Run work to its end on this thread."""
    try:
        work(_SyncCaller()).send(None)  # It never suspends, so one step takes it to its `return`.
    except StopIteration as done:
        value: T = done.value
        return value
    raise AssertionError("Work for a sync caller may wait only through that caller.")


async def run_async(work: Work[T]) -> T:
    """Run work on this task."""
    return await work(_AsyncCaller())


@cache
def _spare_loop() -> tuple[asyncio.AbstractEventLoop, threading.Thread]:
    """The loop on which a sync caller's async functions run. It is kept, so that their clients stay usable."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="pegboard-functions", daemon=True)
    thread.start()
    return loop, thread


@cache
def _threads(pool: _Pool) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(*pool)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_threads.cache_clear)
    os.register_at_fork(after_in_child=_spare_loop.cache_clear)
