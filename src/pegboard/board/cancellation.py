"""The signal that a run has stopped, after which none of its calls may start."""

from asyncio import CancelledError
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Lock

STOP = "__pegboard_stop"
"""The key of a run's `Stop` in a graph's `configurable`."""
POLL_SECONDS = 0.1
"""How often sync code that waits looks for a stop."""


class Stop:
    """The signal that a run has stopped. It is set once, from any thread.

    `verify` is called before each write. It may block, and it raises to forbid the write.
    """

    def __init__(self, verify: Callable[[], None] | None = None) -> None:
        self.verify = verify
        self._lock = Lock()
        self._is_set = False
        self._error: Exception | None = None
        self._listeners: list[Callable[[bool], object]] = []

    def set(self, cause: BaseException | None = None) -> None:
        """Stop the run. If `cause` is an `Exception`, the calls under way finish; otherwise they are cancelled."""
        with self._lock:
            if self._is_set:
                return
            self._error = cause if isinstance(cause, Exception) else None
            self._is_set, listeners, self._listeners = True, self._listeners, []
        for listener in listeners:
            listener(self._error is None)

    @property
    def is_set(self) -> bool:
        """Whether the run has stopped."""
        return self._is_set

    def poll(self) -> None:
        """Look for a reason to stop. A subclass overrides this if nothing would call `set` for it."""

    def check(self) -> None:
        """If the run has stopped, raise the exception that stopped it, or `CancelledError`."""
        self.poll()
        if self._is_set:
            raise self._error or CancelledError()

    def listen(self, listener: Callable[[bool], object]) -> None:
        """Call `listener(cancelled)` when the run stops, or now if it has."""
        with self._lock:
            if not self._is_set:
                self._listeners.append(listener)
                return
        listener(self._error is None)

    def forget(self, listener: Callable[[bool], object]) -> None:
        """Remove a listener, if it has not been called yet."""
        with self._lock:
            if listener in self._listeners:
                self._listeners.remove(listener)


_current: ContextVar[tuple[Stop, ...]] = ContextVar("pegboard_stops", default=())


def current() -> tuple[Stop, ...]:
    """The stops of the run that this code is part of, and of the runs around it."""
    return _current.get()


@contextmanager
def obeying(*stops: Stop) -> Iterator[None]:
    """Calls made in here obey these stops too, and so do those of the scripts and agents that they start."""
    token = _current.set(tuple(dict.fromkeys((*current(), *stops))))
    try:
        yield
    finally:
        _current.reset(token)


def check() -> None:
    """Raise if this run, or one around it, has stopped."""
    for stop in current():
        stop.check()


def verify() -> None:
    """As `check`, after also making sure that each run still holds its thread. It may block."""
    for stop in current():
        if stop.verify:
            stop.verify()
    check()


@contextmanager
def on_cancel(callback: Callable[[], object]) -> Iterator[None]:
    """Call back, on any thread, if the run is cancelled while this block lasts."""

    def listener(cancelled: bool) -> None:
        if cancelled:
            callback()

    for stop in (stops := current()):
        stop.listen(listener)
    try:
        yield
    finally:
        for stop in stops:
            stop.forget(listener)
