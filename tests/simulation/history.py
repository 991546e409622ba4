"""What happened in one history, as plain data."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Fault(NamedTuple):
    how: str
    """`close` its stream; `kill`; or `task`, `twice` or `scope`, which cancel a turn, or are Ctrl-C to a sync one."""
    after: int
    """Rounds of the process's event loop. A turn that reaches a gate sooner is struck there."""


class Order(NamedTuple):
    """What a user does: ask a `question`, answer the `pending` requests of a pause, or with neither, resume."""

    id: int
    route: str
    database: str
    thread: str
    user: str
    style: str
    question: str | None
    pending: list
    says: str


@dataclass(eq=False)
class Turn:
    order: Order
    place: int
    """Which of the two processes ran it. The name of that process changes with each restart."""
    process: str
    rivals: list
    """The other turns that had a right to the thread at some time while this one was starting."""
    began: int
    ended: int | None = None
    requests: list = field(default_factory=list)
    approvals: list = field(default_factory=list)
    acted: list = field(default_factory=list)
    """When each of its requests and writes arrived."""
    struck: int | None = None
    """When it was cancelled or killed."""
    struck_at_gate: bool = False
    killed: bool = False
    expired: int | None = None
    """When it had been silent for so long that another turn might take the thread."""
    is_stalled: bool = False
    """It has not moved since, and so has not renewed its lease."""
    answer: str | None = None
    pending: list = field(default_factory=list)
    error: tuple | None = None
    seen: str = ""

    def raised(self, *names):
        return bool(self.error) and any(name in self.error[0] for name in names)

    @property
    def refused(self):
        """It was turned away at the door."""
        return self.raised("ThreadError", "ArgumentError") and not self.acted and self.expired is None

    @property
    def finished(self):
        return self.ended is not None and self.struck is None and not self.error and not self.killed

    def __str__(self):
        order = self.order
        what = order.question or (f"{order.says} to {order.pending}" if order.pending else "resume")
        end = self.error or ("killed" if self.killed else self.pending or self.answer)
        times = (
            f"began {self.began}, acted {self.acted}, struck {self.struck}, expired {self.expired}, ended {self.ended}"
        )
        return (
            f"turn {order.id} ({order.user}, {order.style}, {self.process}, {order.thread}): {what}\n  {times}: {end}"
        )


class Received(NamedTuple):
    """A write as the server got it."""

    at: int
    tool: str
    line: str
    value: object
    token: str
    turn: Turn


@dataclass
class History:
    route: str
    database: str
    owners: dict
    """The user of each thread."""
    turns: list = field(default_factory=list)
    writes: list = field(default_factory=list)
    transcripts: dict = field(default_factory=dict)
    """Each thread as its model saw it when all was over."""

    def on(self, thread):
        return [turn for turn in self.turns if turn.order.thread == thread]

    def __str__(self):
        writes = [f"at {each.at}, turn {each.turn.order.id} wrote {each.line} {each.value!r}" for each in self.writes]
        return "\n".join([f"{self.route} on {self.database}", *map(str, self.turns), *writes])
