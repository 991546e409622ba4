"""What happens during a turn. Nothing here needs LangChain."""

from dataclasses import dataclass, field

from pegboard.tools import Json


@dataclass(frozen=True)
class Text:
    """More of the model's words. What it says before a call comes too, with a blank line before the answer."""

    text: str


@dataclass(frozen=True)
class Reasoning:
    """What a local model thought before a step. It is no part of the answer, and nothing in it has been checked."""

    text: str


@dataclass(frozen=True)
class CallStarted:
    id: str
    """Distinct within one step; some providers use it again in the next."""
    name: str
    arguments: Json


@dataclass(frozen=True)
class Progress:
    id: str
    name: str
    progress: float
    total: float | None
    message: str | None


@dataclass(frozen=True)
class CallFinished:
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
