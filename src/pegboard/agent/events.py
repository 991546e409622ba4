"""The events of a turn, as `stream_turn` gives them. This module does not import LangChain."""

from dataclasses import dataclass, field
from typing import Any

from pegboard.tools import Json


@dataclass(frozen=True)
class Text:
    """More of the model's words. Words before a tool call are included, and a blank line sets off the next reply's."""

    text: str


@dataclass(frozen=True)
class Reasoning:
    """What the model thought, where its provider shows that. It is not part of the answer, and is not checked."""

    text: str
    is_piece: bool = False
    """Whether it was streamed, and so joins the pieces before it, as `Text` does. If not, it is a whole thought."""


@dataclass(frozen=True)
class ModelSilent:
    """The model has sent nothing for `seconds`. The turn goes on waiting, and fails at `limit_seconds`."""

    model: str
    seconds: float
    limit_seconds: float


@dataclass(frozen=True)
class CallStarted:
    """A tool call has started."""

    id: str
    """The call's id. It is unique within one reply, but some providers use it again in the next."""
    name: str
    arguments: Json
    parent: str | None = None
    """For a sub-agent's call, the `id` of the call that runs the sub-agent."""


@dataclass(frozen=True)
class Progress:
    """A server has reported progress on the call with this `id`. `total` is None if it is not known."""

    id: str
    name: str
    progress: float
    total: float | None
    message: str | None
    parent: str | None = None
    """For a sub-agent's call, the `id` of the call that runs the sub-agent."""


@dataclass(frozen=True)
class CallFinished:
    """A tool call has ended, with a result or an error."""

    id: str
    name: str
    arguments: Json
    text: str
    """The result as the model gets it."""
    is_error: bool
    parent: str | None = None
    """For a sub-agent's call, the `id` of the call that runs the sub-agent."""


@dataclass(frozen=True)
class Waiting:
    """The turn is paused until each of these calls has a decision."""

    requests: list[Json]


@dataclass(frozen=True)
class Usage:
    """What a run's model requests took, as their providers reported it, with summaries and sub-agents counted."""

    input_tokens: int = 0
    """This includes the tokens that were read from a provider's cache, or written to it."""
    output_tokens: int = 0
    cached_tokens: int = 0
    """The input tokens that were read from a cache."""
    cost: float | None = None
    """In US dollars, at list prices. None if a model has no known price, or no reply reported its usage."""
    partial: bool = False
    """Whether a request's usage is missing, so that the real figures are higher than these."""


@dataclass(frozen=True)
class Outcome:
    """How a turn ended: with an answer, at a limit, or paused. It is always the last event."""

    answer: str
    """Empty while the turn is paused."""
    run_id: str
    thread_id: str
    tool_calls: list[Json] = field(default_factory=list)
    """Every finished call since the question, across pauses: `name`, `arguments` and `is_error`."""
    pending: list[Json] = field(default_factory=list)
    """The calls that wait for a decision: `name`, `arguments`, `repeat`, and the id of their `pause`."""
    limit: str | None = None
    """The name of the limit that ended the run, if one did; or `no_answer`, or `content_filter`.

    The answer's last paragraph then says what happened.
    """
    usage: Usage = Usage()
    """What was spent since the question, across pauses."""
    structured: Any = None
    """The value that `response_format` asked for. `answer` is then its JSON."""
    model: str | None = None
    """The agent's model: its name as it was given, or `provider:name` for an object."""


Event = Text | Reasoning | ModelSilent | CallStarted | Progress | CallFinished | Waiting | Outcome
