"""The events of a turn, as `stream_turn` gives them. This module does not import LangChain."""

from dataclasses import dataclass, field

from pegboard.tools import Json


@dataclass(frozen=True)
class Text:
    """More of the model's words. Words before a tool call are included, and a blank line sets off the next reply's."""

    text: str


@dataclass(frozen=True)
class Reasoning:
    """What a local model thought before a step. It is not part of the answer, and nothing in it has been checked."""

    text: str


@dataclass(frozen=True)
class CallStarted:
    """A tool call has started."""

    id: str
    """The call's id. It is unique within one reply, but some providers use it again in the next."""
    name: str
    arguments: Json


@dataclass(frozen=True)
class Progress:
    """A server has reported progress on the call with this `id`. `total` is None if it is not known."""

    id: str
    name: str
    progress: float
    total: float | None
    message: str | None


@dataclass(frozen=True)
class CallFinished:
    """A tool call has ended, with a result or an error."""

    id: str
    name: str
    arguments: Json
    text: str
    """The result as the model gets it."""
    is_error: bool


@dataclass(frozen=True)
class Waiting:
    """The turn is paused until each of these calls has a decision."""

    requests: list[Json]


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


Event = Text | Reasoning | CallStarted | Progress | CallFinished | Waiting | Outcome
