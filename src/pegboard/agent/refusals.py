"""Adjusting a request that a provider has refused, and remembering the adjustment for later requests."""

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


class AdjustmentCache:
    """The adjustments that each model has needed.

    They are kept here for the agent's other threads, and in the thread's state for the next process.
    """

    def __init__(self) -> None:
        self._by_model: dict[str, Adjustments] = {}

    def recall(self, model: BaseChatModel, thread: ThreadState) -> Adjustments:
        """Return the adjustments known for this model, from the thread's state and from this cache."""
        if not (self._by_model or "lessons" in thread):
            return {}
        key = _key(model)
        return {**thread.get("lessons", {}).get(key, {}), **self._by_model.get(key, {})}

    def keep(self, model: BaseChatModel, adjustments: Adjustments, thread: ThreadState) -> ThreadState:
        """Remember adjustments that led to an answer, and return the thread's state with them in it."""
        key, adjustments = _key(model), adjustments.copy()
        adjustments.pop("window_for_now", None)
        self._by_model[key] = cast(
            Adjustments, {name: value for name, value in adjustments.items() if name not in THREAD_ADJUSTMENTS}
        )
        saved = thread.get("lessons", {})
        return thread if saved.get(key) == adjustments else {**thread, "lessons": {**saved, key: adjustments}}


def adjustments_after(
    error: Exception, refused: ModelRequest[Any], history: Sequence[AnyMessage], known: Adjustments
) -> Adjustments:
    """Return the new adjustments that a request's failure calls for, or none if a retry would not help."""
    failure = _as_model_error(error, refused.model)
    if failure is None or isinstance(failure, RateLimitError | SilenceError):
        return {}
    if not isinstance(failure, TooLongError):
        new = adjustments_for(str(failure), history, known)
        return new or (_guess(refused, history, known) if isinstance(failure, RefusedRequestError) else {})
    window = _real_window(failure, _size(refused))
    if not any(map(media_in, refused.messages)):
        return {"window": window}
    # A file's size in tokens is a guess, so this estimate holds for one step. A window that was stated is kept.
    return {"window_for_now": window, "window": failure.window} if failure.window else {"window_for_now": window}


def _guess(refused: ModelRequest[Any], history: Sequence[AnyMessage], known: Adjustments) -> Adjustments:
    """Guess at an adjustment for a thread that is refused twice running with no usable reason, and would stay stuck."""
    if "window_for_now" in known or not (groups := suspect_messages(history)):
        return {}
    if new := withhold_more(history, known):
        return new
    if (size := _size(refused)) < _SMALLEST_LIKELY_WINDOW:
        return {}
    # Leaving out the suspect messages did not help. Put them back, and try a shorter history.
    withheld = sorted(set(known.get("withheld", [])).difference(*groups))
    return {"withheld": withheld, "window_for_now": size * 2 // 3}


def _size(request: ModelRequest[Any]) -> int:
    return size_of(messages_of(request)) + size_of_tools(request.tools)


def _as_model_error(error: Exception, model: BaseChatModel) -> ModelError | None:
    """Translate a provider SDK's exception, which is what arrives in LangChain's own agent."""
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
    """Return a model's key, which changes with its window. It is a digest, since an address may hold a password."""
    target = target_of(model)
    return hashlib.sha256(ascii((target.origin, target.address, context_window(model))).encode()).hexdigest()[:16]
