"""Learning from a provider's refusal, so that the request can be sent again and later ones are not refused."""

import hashlib
from collections.abc import Sequence

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AnyMessage

from pegboard.agent.models import context_window
from pegboard.agent.models.failures import TooLongError, explained
from pegboard.agent.models.wire import Lessons, lesson_from, target_of
from pegboard.agent.notes import ThreadNotes
from pegboard.errors import ModelError

_SMALLEST_WINDOW = 512


class Memory:
    """Lessons by model. An agent keeps them for its other threads, and a thread for the next process."""

    def __init__(self) -> None:
        self._lessons: dict[str, Lessons] = {}

    def recall(self, model: BaseChatModel, thread: ThreadNotes) -> Lessons:
        if not (self._lessons or "lessons" in thread):
            return {}
        key = _key(model)
        return {**thread.get("lessons", {}).get(key, {}), **self._lessons.get(key, {})}

    def keep(self, model: BaseChatModel, lessons: Lessons, thread: ThreadNotes) -> ThreadNotes:
        """The thread's notes with lessons that have led to an answer."""
        key, general = _key(model), lessons.copy()
        general.pop("reasoning_after", None)
        self._lessons[key] = general
        saved = thread.get("lessons", {})
        return thread if saved.get(key) == lessons else {**thread, "lessons": {**saved, key: lessons}}


def learn(error: Exception, model: BaseChatModel, history: Sequence[AnyMessage], size: int) -> Lessons:
    """What the failure of a request teaches, if anything. `size` is Pegboard's estimate of that request."""
    failure = _as_model_error(error, model)
    if isinstance(failure, TooLongError):
        return {"window": _real_window(failure, size)}
    return lesson_from(str(failure), history) if failure else {}


def _as_model_error(error: Exception, model: BaseChatModel) -> ModelError | None:
    """In LangChain's own agent, a failure arrives as the provider's SDK raised it."""
    try:
        with explained(model):
            raise error
    except Exception as failure:
        return failure if isinstance(failure, ModelError) else None


def _real_window(error: TooLongError, size: int) -> int:
    stated, used = getattr(error, "window", None), getattr(error, "used", None)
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
