"""The private event loop, on a thread of its own, that owns every connection to a server."""

import asyncio
import contextvars
import os
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None
_tasks: set[asyncio.Task[Any]] = set()
_parent_loops: list[object] = []


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Run `work` on the private loop, in a copy of the caller's context. Cancelling the future cancels it."""
    return asyncio.run_coroutine_threadsafe(work, _loop or _start())


class Job(Generic[T]):
    """Runs `work` on the private loop, like `submit` but more cheaply, for a caller with its own way to wait.

    `on_end` is called on the loop when the work has finished.
    """

    def __init__(self, work: Coroutine[Any, Any, T], on_end: Callable[[], None]) -> None:
        self._loop, self._work, self._on_end = _loop or _start(), work, on_end
        self._error: BaseException | None = None
        self._loop.call_soon_threadsafe(self._begin)

    def result(self) -> T:
        """Return the work's value, or raise its exception. Call this only after `on_end`."""
        if self._error is not None:
            raise self._error
        return self._value

    def cancel(self) -> None:
        """Cancel the work, from any thread."""
        self._loop.call_soon_threadsafe(self._cancel)

    def _begin(self) -> None:
        self._task = self._loop.create_task(self._run())
        _tasks.add(self._task)

    async def _run(self) -> None:
        try:
            self._value = await self._work
        except BaseException as error:
            self._error = error
        _tasks.discard(self._task)
        self._on_end()  # A done-callback would take one more turn of the loop.

    def _cancel(self) -> None:
        if self._task.cancel():  # If the task has not started yet, `_run` never runs, so clean up here.
            self._task.add_done_callback(_tasks.discard)
            self._task.add_done_callback(lambda _: self._work.close())


def detach(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Start a background task on the running loop. It outlives its caller, so it inherits no context variables."""
    task = asyncio.get_running_loop().create_task(work, context=contextvars.Context())
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


def has_started() -> bool:
    """Whether the private loop has been started in this process."""
    return _loop is not None


def is_current() -> bool:
    """Whether the caller is running on the private loop's thread."""
    return threading.current_thread().name == __name__


def _start() -> asyncio.AbstractEventLoop:
    global _loop
    with _lock:
        if _loop is None:
            # Notebooks on Windows choose a kind of loop that cannot start processes.
            loop = getattr(asyncio, "ProactorEventLoop", asyncio.new_event_loop)()
            threading.Thread(target=_run, args=[loop], name=__name__, daemon=True).start()
            _loop = loop
        return _loop


def _run(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        with suppress(SystemExit, KeyboardInterrupt):  # One task's exit must not stop the others.
            loop.run_forever()


def _after_fork() -> None:
    global _lock, _loop
    # Keep the parent's loop alive. Collecting it would remove its sockets from the selector that both processes share.
    _parent_loops.append(_loop)
    _lock, _loop = threading.Lock(), None


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
