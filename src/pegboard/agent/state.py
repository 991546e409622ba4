"""What the agent keeps in a graph's state beside the messages, so that it is saved, and lost, together with them."""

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
    text: str
    until: str
    """The id of the first message that it does not cover."""


class ThreadState(TypedDict):
    user: str | None
    first: str
    """The id of the first message, which stands for the conversation where no checkpointer gives it a thread.

    A system message does not count, since one object is often shared by every conversation.
    """
    question: str | None
    """The id of the last message that was taken in."""
    suggestions: dict[str, str]
    """What requests add to a message, by its id: suggested tools, or word of a loop. Kept, so that the bytes stay."""
    delivered: list[str]
    """The keys of writes whose results the model has seen. They outlast middleware that drops old messages."""
    summary: Summary | None
    lessons: NotRequired[dict[str, Adjustments]]
    """What providers' refusals have shown, by model."""


class RunState(TypedDict):
    """One question's progress, across pauses and crashes."""

    id: str
    steps: int
    tool_calls: int
    tokens: int
    size: int
    """At most how many tokens the history took in the last request."""
    result_tokens: int | None
    """The most that one result may take of this model's window."""
    images: bool
    """Whether this model takes images in results."""
    hosts: NotRequired[list[str]]
    """The hosts that the system prompt names."""
    asking: dict[str, Json]
    """The last turn's calls that wait for a yes, by call id."""
    decisions: dict[str, Json]
    """What a person decided about the last turn's calls, by call id."""


class BoardState(AgentState[Any]):
    pegboard_thread: NotRequired[Annotated[ThreadState, PrivateStateAttr]]
    pegboard_run: NotRequired[Annotated[RunState, PrivateStateAttr]]


def new_thread(user: str | None, messages: Sequence[BaseMessage]) -> ThreadState:
    first = next((message.id for message in messages if not is_system(message)), None) or ""
    return {"user": user, "first": first, "question": None, "suggestions": {}, "delivered": [], "summary": None}


def new_run(id: str) -> RunState:
    return RunState(
        id=id,
        steps=0,
        tool_calls=0,
        tokens=0,
        size=0,
        result_tokens=None,
        images=False,
        asking={},
        decisions={},
    )


def check_owner(notes: ThreadState | None, user: str | None, thread: str | None) -> None:
    if notes and notes["user"] != user:
        whose = "was not started by this user" if user is not None else "belongs to a user"
        raise ThreadError(
            f"Thread {thread!r} {whose}. Use a new thread id, or run it as its owner, "
            'with context={"board": board.for_user(...)}.'
        )
