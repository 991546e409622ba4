"""The limit on how long a model may stay silent, across all of a request's retries.

An SDK's own timeout cannot do this, since it applies to one read of one attempt. Retries multiply it, and each
keep-alive byte restarts it.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent import futures
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import TypeVar

from pegboard.config import settings
from pegboard.errors import ModelError, RateLimitError

log = logging.getLogger(__name__)
T = TypeVar("T")

TIMEOUT_VARIABLE = "PEGBOARD_MODEL_TIMEOUT_SECONDS"
NOTE_AFTER_SECONDS = 30.0

_current: ContextVar["SilenceTimer | None"] = ContextVar("pegboard_wait", default=None)
Watcher = Callable[[str, float, float], None]
"""Takes a silent model's name, the seconds for which it has been silent, and the limit."""
_watcher: ContextVar[Watcher | None] = ContextVar("pegboard_silence_watcher", default=None)
_last_warned: dict[str, float] = {}


def limit() -> float:
    """Return the seconds for which a model may stay silent, unless its own options set another limit."""
    return min(settings.amount(TIMEOUT_VARIABLE, 300), threading.TIMEOUT_MAX)


class Abandoned(BaseException):
    """Stops a request whose caller has stopped waiting.

    It derives from `BaseException` because the SDKs would retry after an `Exception`.
    """


class SilenceError(ModelError):
    """The model said nothing for as long as the limit allows."""


class SilenceTimer:
    """Runs one model request, with its retries, and raises if the model is silent for `seconds`.

    Code inside the request reports to its timer through `reset_timer` and `record_status`.
    """

    def __init__(self, model: str, seconds: float) -> None:
        self._model, self._seconds = model, seconds
        self._last_activity = time.monotonic()
        self._status = 200
        self._ended = False

    def run(self, send: Callable[[], T]) -> T:
        """Return the result of `send`, which runs on another thread."""
        # A blocked read cannot be interrupted, so the request gets a thread that can be left behind.
        answer = futures.Future[T]()

        def work() -> None:
            _current.set(self)
            try:
                answer.set_result(send())
            except BaseException as error:
                answer.set_exception(error)

        try:
            threading.Thread(target=copy_context().run, args=[work], name="pegboard-model", daemon=True).start()
            while seconds := self._seconds_to_next_check():
                if futures.wait([answer], seconds).done:
                    return answer.result()
            raise self._failure()
        finally:
            self._ended = True

    async def arun(self, send: Callable[[], Awaitable[T]]) -> T:
        """Return the result of `send`, which is cancelled if the limit is reached."""
        loop, deadline = asyncio.get_running_loop(), asyncio.timeout(None)
        timer: asyncio.TimerHandle

        def check() -> None:
            nonlocal timer
            if seconds := self._seconds_to_next_check():
                timer = loop.call_later(seconds, check)
            else:
                deadline.reschedule(loop.time())

        timer = loop.call_later(min(NOTE_AFTER_SECONDS, self._seconds), check)
        token = _current.set(self)
        try:
            async with deadline:
                return await send()
        except TimeoutError:
            if deadline.expired():
                raise self._failure() from None
            raise
        finally:
            self._ended = True
            timer.cancel()
            _current.reset(token)

    def _seconds_to_next_check(self) -> float:
        """Return how long to wait before checking again, or zero once the limit is reached. Warn of a long silence."""
        now = time.monotonic()
        silent = now - self._last_activity
        left = max(0.0, self._seconds - silent)
        if silent < NOTE_AFTER_SECONDS:
            return min(left, NOTE_AFTER_SECONDS - silent)
        if left and (watcher := _watcher.get()):
            watcher(self._model, silent, self._seconds)
        # The warning is limited per model and not per request, because a batch has many requests waiting at once.
        if left and now - _last_warned.get(self._model, float("-inf")) >= NOTE_AFTER_SECONDS:
            _last_warned[self._model] = now
            log.warning("Still waiting for %s after %.0f s. The limit is %g s.", self._model, silent, self._seconds)
        return min(left, 2 * NOTE_AFTER_SECONDS)

    def _failure(self) -> ModelError:
        late = f"{self._model} did not answer in time ({self._seconds:g} s)"
        if self._status == 429:
            return RateLimitError(f"{late}: it is limiting requests (429). Try again later, or use another model.")
        last = f"; its last reply was an error ({self._status})" if self._status >= 400 else ""
        return SilenceError(f"{late}{last}. Try again, or raise {TIMEOUT_VARIABLE}.")


@contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    """Inside the block, tell `watcher` of a long silence, and again each minute."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def reset_timer() -> None:
    """Restart the current request's timer, because the model has sent something."""
    stop_if_abandoned()
    if timer := _current.get():
        timer._last_activity = time.monotonic()


def record_status(status: int) -> None:
    """Remember the current request's latest HTTP status, so that a timeout can mention it."""
    if timer := _current.get():
        timer._status = status


def stop_if_abandoned(**_: object) -> None:
    """Raise `Abandoned` if the current request's caller has stopped waiting.

    Keywords from botocore's hook are ignored.
    """
    if (timer := _current.get()) and timer._ended:
        raise Abandoned
