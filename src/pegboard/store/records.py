"""The records that the store returns. Times are seconds since the epoch, and durations are seconds."""

import secrets
from dataclasses import astuple, dataclass, field
from enum import Enum
from typing import Any, Final

from pegboard.tools.result import ToolResult
from pegboard.tools.tool import Json


def new_thread_id() -> str:
    """Return a random id for a new thread."""
    return secrets.token_hex(6)


def new_run_id() -> str:
    """Return a random id for a new run."""
    return secrets.token_hex(8)


class Anyone(Enum):
    """The type of `ANYONE`."""

    ANYONE = "anyone"


ANYONE: Final = Anyone.ANYONE
"""Pass as `user` to match every user's rows. `None` matches only the rows that have no user."""

UserFilter = str | Anyone | None
"""Which rows to match: one user's, everyone's (`ANYONE`), or those that have no user (None)."""


@dataclass(frozen=True)
class JournalEntry:
    """The journal's record of one write that was sent to a tool."""

    result: ToolResult | None
    """None until the call has returned."""
    known: bool
    """Whether the outcome is known. It is False after a timeout, for example, when the tool may still have acted."""


@dataclass(frozen=True)
class TokenRecord:
    """What is kept of a bearer token."""

    digest: str
    user: str
    groups: tuple[str, ...]
    created: float
    revoked: float | None


@dataclass(frozen=True)
class Approval:
    """A user's answer of "always", which lets a tool run without asking."""

    fingerprint: str
    user: str | None
    tool: str
    server: str | None
    created: float

    @property
    def host(self) -> str | None:
        """The one host that an approved read may send data to. None for the approval of a write."""
        return self.fingerprint.partition("@")[2] or None


@dataclass(frozen=True)
class Thread:
    """A conversation. Its messages are in its checkpoints."""

    id: str
    user: str | None
    title: str
    created: float
    updated: float
    waiting: list[Json] | None
    """The approval requests that the thread is paused on, or None if it is not paused."""
    has_messages: bool = True
    """False if the store has none of its messages. The application keeps those of a `Toolset`'s thread."""


@dataclass(frozen=True)
class SpanRecord:
    """One timed operation in a recorded run, such as a model request or a tool call."""

    id: str
    parent_id: str | None
    name: str
    kind: str
    """`run`, `model`, `tool` or `step`."""
    status: str
    started: float
    ended: float | None
    attributes: Json
    events: list[Json]
    """Each has a `name`, a `time` and `attributes`."""
    error: str | None = None
    cost: float | None = None

    @property
    def duration(self) -> float | None:
        """How many seconds the span took, or None if it has not ended."""
        return None if self.ended is None else self.ended - self.started


@dataclass(frozen=True)
class RunRecord:
    """One recorded run: its question and answer, what it used, and its spans."""

    id: str
    status: str
    """`running`, `ok`, `error`, `stopped`, `waiting`, `resumed`, `abandoned`, `cancelled` or `interrupted`."""
    question: str
    answer: str | None
    error: str | None
    thread: str | None
    user: str | None
    model: str | None
    trace_id: str
    started: float
    ended: float | None
    changed: float
    """When the run or one of its spans was last written."""
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: float | None = None
    """In US dollars. None if a request has no known price."""
    partial: bool = False
    """Whether some request's usage is unknown. The tokens and the cost are then those of the others."""
    limit: str | None = None
    """The name of the limit that ended a `stopped` run."""
    waiting_for: list[str] = field(default_factory=list)
    """The tools whose calls a `waiting` run is paused on, or an `abandoned` one was."""
    tools: list[str] = field(default_factory=list)
    """The tool of each call, in order."""
    failed_calls: int = 0
    spans: list[SpanRecord] = field(default_factory=list)
    """The spans, in the order that they started. Empty in a listing: `store.traces.get` loads them."""

    @property
    def duration(self) -> float | None:
        """How many seconds the run took, or None if it has not ended."""
        return None if self.ended is None else self.ended - self.started


@dataclass(frozen=True)
class Totals:
    """What a set of runs has used."""

    runs: int = 0
    requests: int = 0
    """The number of requests to models."""
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: float | None = None
    """In US dollars, for the requests that have a price. None if none has."""
    uncounted: int = 0
    """The number of requests whose usage is unknown, and which are in neither the tokens nor the cost."""
    unpriced: int = 0
    """The number of requests whose model has no known price, and which are in the tokens but not the cost."""

    def __add__(self, other: "Totals") -> "Totals":
        """Return the totals of two sets that have no run in common."""
        pairs: list[tuple[Any, Any]] = list(zip(astuple(self), astuple(other), strict=True))
        return Totals(*(ours if theirs is None else (ours or 0) + theirs for ours, theirs in pairs))


@dataclass(frozen=True)
class Attachment:
    """An image, a file or a long text that a traced call returned. `store.attachments.read` gives its content."""

    run_id: str
    span_id: str
    position: int
    call_id: str | None
    media_type: str
    size: int
    """In bytes."""


@dataclass(frozen=True)
class ToolUse:
    """Statistics on one tool's finished calls, over the stored runs."""

    calls: int
    errors: int
    mean_seconds: float
    slowest_seconds: float

    @property
    def error_rate(self) -> float:
        """The share of calls that failed, from 0 to 1."""
        return self.errors / self.calls
