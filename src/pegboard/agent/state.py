"""What the agent keeps in a graph's state beside the messages, so that both are saved in the same checkpoint.

The keys are a stored format: threads from earlier releases have them.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Final, NotRequired

from langchain.agents.middleware.types import AgentState, PrivateStateAttr
from langchain_core.messages import BaseMessage
from typing_extensions import TypedDict

from pegboard.agent.models.wire import Adjustments, is_system
from pegboard.errors import ThreadError
from pegboard.tools import Json

THREAD: Final = "pegboard_thread"
RUN: Final = "pegboard_run"


class Summary(TypedDict):
    """A summary that replaces a thread's older messages in requests."""

    text: str
    until: str
    """The id of the first message that it does not cover."""


class ThreadState(TypedDict):
    """What the agent keeps for the whole life of a thread."""

    user: str | None
    first: str
    """The id of the first message, which stands for the conversation where no checkpointer gives it a thread.

    A system message does not count, since one object is often shared by every conversation.
    """
    question: str | None
    """The id of the latest user message for which a run has started."""
    suggestions: dict[str, str]
    """Text that requests append to a message, by its id: suggested tools, or a warning about repeated writes.

    It is kept so that later requests begin with the same bytes.
    """
    delivered: list[str]
    """The keys of writes whose results the model has seen. They outlast middleware that drops old messages."""
    summary: Summary | None
    lessons: NotRequired[dict[str, Adjustments]]
    """The adjustments that providers' refusals have called for, by model."""


class FilterState(TypedDict, total=False):
    """What other middleware has left of the board's tools in one step: either those it kept, or those it dropped."""

    only: list[str]
    deny: list[str]


class RunState(TypedDict):
    """The progress of the work on one question, across pauses and crashes."""

    id: str
    previous: NotRequired[str]
    """The id of the thread's run before this one. If that one was paused, it never will resume."""
    steps: int
    tool_calls: int
    spent: NotRequired[Json]
    """The model requests so far, as a `Spend`."""
    size: int
    """An upper bound on the history's tokens in the last request."""
    result_tokens: int | None
    """The most tokens that one result may take in this model's window."""
    images: bool
    """Whether this model takes images in results."""
    hosts: NotRequired[list[str]]
    """The hosts that the system prompt names."""
    filter: NotRequired[FilterState | None]
    """The filter on the last request, which also holds for its reply's calls."""
    asking: dict[str, Json]
    """The last turn's calls that wait for approval, by call id."""
    decisions: dict[str, Json]
    """What a person decided about the last turn's calls, by call id."""


class BoardState(AgentState[Any]):
    """LangChain's agent state, with the two keys of `BoardMiddleware`."""

    pegboard_thread: NotRequired[Annotated[ThreadState, PrivateStateAttr]]
    pegboard_run: NotRequired[Annotated[RunState, PrivateStateAttr]]


def new_thread(user: str | None, messages: Sequence[BaseMessage]) -> ThreadState:
    """Return the state of a thread that `user` begins with these messages."""
    first = next((message.id for message in messages if not is_system(message)), None) or ""
    return {"user": user, "first": first, "question": None, "suggestions": {}, "delivered": [], "summary": None}


def new_run(id: str) -> RunState:
    """Return the state of a run that has taken no step yet."""
    return RunState(
        id=id,
        steps=0,
        tool_calls=0,
        size=0,
        result_tokens=None,
        images=False,
        asking={},
        decisions={},
    )


def check_owner(state: ThreadState | None, user: str | None, thread: str | None) -> None:
    """Raise `ThreadError` if a thread's saved state names another user."""
    if state and state["user"] != user:
        raise wrong_user_error(thread, user)


def wrong_user_error(thread: str | None, user: str | None) -> ThreadError:
    """Return the error for a thread that does not belong to `user`."""
    whose = "was not started by this user" if user is not None else "belongs to a user"
    return ThreadError(
        f"Thread {thread!r} {whose}. Use a new thread id, or run it as its owner, "
        'with context={"board": board.for_user(...)}.'
    )
