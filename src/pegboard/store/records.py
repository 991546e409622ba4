"""What the store gives back. Times are seconds since the epoch, and durations are seconds."""

import secrets
from dataclasses import dataclass, field
from enum import Enum
from typing import Final

from pegboard.tools.result import ToolResult
from pegboard.tools.tool import Json


def new_thread_id() -> str:
    return secrets.token_hex(6)


def new_run_id() -> str:
    return secrets.token_hex(8)


class Anyone(Enum):
    ANYONE = "anyone"


ANYONE: Final = Anyone.ANYONE
"""In a listing, every user's rows. `None` would mean only those that have no user."""

Whose = str | Anyone | None


@dataclass(frozen=True)
class JournalEntry:
    """A write in the journal."""

    result: ToolResult | None
    """None until the call has returned."""
    known: bool
    """Whether the result tells what became of the write."""


@dataclass(frozen=True)
class Approval:
    """An answer of "always"."""

    fingerprint: str
    user: str | None
    tool: str
    server: str | None
    created: float

    @property
    def host(self) -> str | None:
        """For a read that may carry data out, the one host to which it may."""
        return self.fingerprint.partition("@")[2] or None


@dataclass(frozen=True)
class Thread:
    id: str
    user: str | None
    title: str
    created: float
    updated: float
    waiting: list[Json] | None
    """The requests for approval on which the thread is paused."""


@dataclass(frozen=True)
class SpanRecord:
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
        return None if self.ended is None else self.ended - self.started


@dataclass(frozen=True)
class RunRecord:
    id: str
    status: str
    """`running`, `ok`, `error`, `waiting`, `resumed`, `cancelled` or `interrupted`."""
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
    """In US dollars. None unless the price of every request is known."""
    tools: list[str] = field(default_factory=list)
    """The tool of each call, in order."""
    failed_calls: int = 0
    spans: list[SpanRecord] = field(default_factory=list)
    """In the order of their start. A listing leaves them out."""

    @property
    def duration(self) -> float | None:
        return None if self.ended is None else self.ended - self.started


@dataclass(frozen=True)
class ToolUse:
    """How a tool has fared in the stored runs."""

    calls: int
    errors: int
    mean_seconds: float
    slowest_seconds: float

    @property
    def error_rate(self) -> float:
        return self.errors / self.calls
