"""The limit on how long a model may stay silent, retries included.

An SDK's own timeout is for one read of one try. Retries multiply it, and a keep-alive byte starts it again.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent import futures
from contextvars import ContextVar, copy_context
from typing import TypeVar

from pegboard.config import settings
from pegboard.errors import ModelError, RateLimitError

log = logging.getLogger(__name__)
T = TypeVar("T")

VARIABLE = "PEGBOARD_MODEL_TIMEOUT_SECONDS"
NOTE_AFTER_SECONDS = 30.0

_current: ContextVar["Wait | None"] = ContextVar("pegboard_wait", default=None)
_last_noted: dict[str, float] = {}


def limit() -> float:
    return min(settings.amount(VARIABLE, 300), threading.TIMEOUT_MAX)


class Abandoned(BaseException):
    """Ends a request that nobody waits for. It is no `Exception`, since the SDKs would try again after one."""


class SilenceError(ModelError):
    """The model said nothing for as long as the limit allows."""


class Wait:
    """One request to a model, with its retries."""

    def __init__(self, model: str, seconds: float) -> None:
        self._model, self._seconds = model, seconds
        self._heard_at = time.monotonic()
        self._status = 200
        self._over = False

    def run(self, ask: Callable[[], T]) -> T:
        # A blocked read cannot be interrupted, so the request gets a thread that can be left behind.
        answer = futures.Future[T]()

        def work() -> None:
            _current.set(self)
            try:
                answer.set_result(ask())
            except BaseException as error:
                answer.set_exception(error)

        try:
            threading.Thread(target=copy_context().run, args=[work], name="pegboard-model", daemon=True).start()
            while seconds := self._until_next_look():
                if futures.wait([answer], seconds).done:
                    return answer.result()
            raise self._failure()
        finally:
            self._over = True

    async def arun(self, ask: Callable[[], Awaitable[T]]) -> T:
        loop, deadline = asyncio.get_running_loop(), asyncio.timeout(None)
        timer: asyncio.TimerHandle

        def look() -> None:
            nonlocal timer
            if seconds := self._until_next_look():
                timer = loop.call_later(seconds, look)
            else:
                deadline.reschedule(loop.time())

        timer = loop.call_later(min(NOTE_AFTER_SECONDS, self._seconds), look)
        token = _current.set(self)
        try:
            async with deadline:
                return await ask()
        except TimeoutError:
            if deadline.expired():
                raise self._failure() from None
            raise
        finally:
            self._over = True
            timer.cancel()
            _current.reset(token)

    def _until_next_look(self) -> float:
        """Zero once the limit is reached. A long silence is logged on the way."""
        now = time.monotonic()
        silent = now - self._heard_at
        left = max(0.0, self._seconds - silent)
        if silent < NOTE_AFTER_SECONDS:
            return min(left, NOTE_AFTER_SECONDS - silent)
        # A batch has many requests waiting for one model.
        if left and now - _last_noted.get(self._model, float("-inf")) >= NOTE_AFTER_SECONDS:
            _last_noted[self._model] = now
            log.warning("Still waiting for %s after %.0f s. The limit is %g s.", self._model, silent, self._seconds)
        return min(left, 2 * NOTE_AFTER_SECONDS)

    def _failure(self) -> ModelError:
        late = f"{self._model} did not answer in time ({self._seconds:g} s)"
        if self._status == 429:
            return RateLimitError(f"{late}: it is limiting requests (429). Try again later, or use another model.")
        last = f"; its last reply was an error ({self._status})" if self._status >= 400 else ""
        return SilenceError(f"{late}{last}. Try again, or raise {VARIABLE}.")


def heard() -> None:
    """The model has said something, so its silence starts again."""
    stop_if_abandoned()
    if wait := _current.get():
        wait._heard_at = time.monotonic()


def saw_status(status: int) -> None:
    if wait := _current.get():
        wait._status = status


def stop_if_abandoned(**_: object) -> None:
    if (wait := _current.get()) and wait._over:
        raise Abandoned
