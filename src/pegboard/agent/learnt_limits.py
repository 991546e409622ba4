"""Learning from a provider's refusal, so that the request can be sent again and later ones are not refused."""

import hashlib
from collections.abc import Sequence
from typing import Any, cast

from langchain.agents.middleware.types import ModelRequest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AnyMessage

from pegboard.agent.models import context_window
from pegboard.agent.models.failures import RefusedRequestError, TooLongError, translated_errors
from pegboard.agent.models.silence import SilenceError
from pegboard.agent.models.wire import (
    THREAD_ADJUSTMENTS,
    Adjustments,
    adjustments_for,
    suspect_messages,
    target_of,
    withhold_more,
)
from pegboard.agent.requests import messages_of
from pegboard.agent.state import ThreadState
from pegboard.agent.token_counts import media_in, size_of, size_of_tools
from pegboard.errors import ModelError, RateLimitError

_SMALLEST_WINDOW = 512
_SMALLEST_LIKELY_WINDOW = 4000


class Memory:
    """Lessons by model. An agent keeps them for its other threads, and a thread for the next process."""

    def __init__(self) -> None:
        self._lessons: dict[str, Adjustments] = {}

    def recall(self, model: BaseChatModel, thread: ThreadState) -> Adjustments:
        if not (self._lessons or "lessons" in thread):
            return {}
        key = _key(model)
        return {**thread.get("lessons", {}).get(key, {}), **self._lessons.get(key, {})}

    def keep(self, model: BaseChatModel, lessons: Adjustments, thread: ThreadState) -> ThreadState:
        """The thread's notes with lessons that have led to an answer."""
        key, lessons = _key(model), lessons.copy()
        lessons.pop("window_for_now", None)
        self._lessons[key] = cast(
            Adjustments, {name: value for name, value in lessons.items() if name not in THREAD_ADJUSTMENTS}
        )
        saved = thread.get("lessons", {})
        return thread if saved.get(key) == lessons else {**thread, "lessons": {**saved, key: lessons}}


def learn(
    error: Exception, refused: ModelRequest[Any], history: Sequence[AnyMessage], known: Adjustments
) -> Adjustments:
    """What the failure of a request teaches, if anything."""
    failure = _as_model_error(error, refused.model)
    if failure is None or isinstance(failure, RateLimitError | SilenceError):
        return {}
    if not isinstance(failure, TooLongError):
        lesson = adjustments_for(str(failure), history, known)
        return lesson or (_guess(refused, history, known) if isinstance(failure, RefusedRequestError) else {})
    window = _real_window(failure, _size(refused))
    if not any(map(media_in, refused.messages)):
        return {"window": window}
    # One huge file would otherwise shrink the window of every later conversation.
    return {"window_for_now": window, "window": failure.window} if failure.window else {"window_for_now": window}


def _guess(refused: ModelRequest[Any], history: Sequence[AnyMessage], known: Adjustments) -> Adjustments:
    """For a thread that is refused twice running, with no reason that says what to mend. Else it would stay so."""
    if "window_for_now" in known or not (groups := suspect_messages(history)):
        return {}
    if lesson := withhold_more(history, known):
        return lesson
    if (size := _size(refused)) < _SMALLEST_LIKELY_WINDOW:
        return {}
    # The suspects were not the cause, so they go back, and the length is tried.
    withheld = sorted(set(known.get("withheld", [])).difference(*groups))
    return {"withheld": withheld, "window_for_now": size * 2 // 3}


def _size(request: ModelRequest[Any]) -> int:
    return size_of(messages_of(request)) + size_of_tools(request.tools)


def _as_model_error(error: Exception, model: BaseChatModel) -> ModelError | None:
    """In LangChain's own agent, a failure arrives as the provider's SDK raised it."""
    try:
        with translated_errors(model):
            raise error
    except Exception as failure:
        return failure if isinstance(failure, ModelError) else None


def _real_window(error: TooLongError, size: int) -> int:
    stated, used = error.window, error.used
    if stated and used and used > stated:
        # The provider may count more tokens than Pegboard does, or count the room for the reply.
        window = stated * min(size, used) // used
    else:
        window = stated if stated and stated < size else size * 2 // 3
    return max(window, _SMALLEST_WINDOW)


def _key(model: BaseChatModel) -> str:
    """It changes when the user sets another window. A digest, since an address may hold a password."""
    target = target_of(model)
    return hashlib.sha256(ascii((target.origin, target.address, context_window(model))).encode()).hexdigest()[:16]
