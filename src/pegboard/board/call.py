"""A call on its way to a tool, and what people are asked about it."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, Protocol

from pegboard.board.exfiltration import Exposure
from pegboard.board.sync_async import Caller
from pegboard.board.transcript import History
from pegboard.servers import Relay
from pegboard.tools import Json, Tool

OnProgress = Callable[[float, float | None, str | None], Any]


@dataclass(frozen=True)
class ApprovalRequest:
    """A write, or a read that may carry data out, that waits for a person's yes."""

    tool: Tool
    arguments: Json
    user: str | None = None
    repeat: bool = False
    """The same write was sent before in this conversation and may have taken effect."""
    fingerprint: str = field(default="", repr=False)
    """Of the tool's definition and its server's entry."""
    hosts: tuple[str, ...] = ()
    """For a read: where its addresses lead. The model composed them after it had seen private data."""


@dataclass(frozen=True)
class Decision:
    """A person's answer to an `ApprovalRequest`."""

    approved: bool = True
    arguments: Json | None = None
    """Run with these instead."""
    reason: str | None = None
    """Why not, for the model to read."""
    always: bool = False
    """Do not ask again until the tool or its server's entry changes. For a read, this covers only its `hosts`."""


@dataclass(frozen=True)
class Question:
    """What a server asks the user in the middle of a call."""

    server: str
    message: str
    schema: Json | None = None
    """The form to fill in."""
    url: str | None = None
    """Or the page to visit."""
    user: str | None = None


class Witness(Protocol):
    """A record that travels with a thread, where the journal may not: which of its writes have been sent."""

    async def note(self, key: str, caller: Caller, *, sent: bool) -> None: ...

    async def was_sent(self, key: str, caller: Caller) -> bool: ...


@dataclass(slots=True)
class Call:
    """One call, with what the path needs to know of whoever makes it."""

    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    origin: Literal["program", "model", "script", "host"] = "model"
    """A model's write may need a yes. A program needs none, an MCP host does its own asking, a script only reads."""
    reads_only: bool = False
    id: str | None = None
    """The provider's id for the call, for traces."""
    thread: str | None = None
    key: str | None = None
    """The call's identity, the same on every replay."""
    replayable: bool = False
    """The run has a checkpointer, so the call may come again."""
    durable: bool = False
    """And that checkpointer outlives the process."""
    delivered: Container[str] = ()
    """The keys of the writes whose real results are in the thread."""
    siblings: Container[str] = ()
    """The keys of this turn's calls."""
    witness: Witness | None = None
    history: Callable[[], History] | None = None
    """Gives the conversation as it was when the model made this call."""
    exposure: Callable[[], Exposure] | None = None
    """Gives what the call's maker has seen. The path makes it from `history`; a script adds its own results."""
    decision: Decision | None = None
    """The answer to `CallPath.preview`, where it was got beforehand."""
    decided_for: str | None = None
    """The fingerprint in the request that it answers."""
    decided_repeat: bool = False
    """Whether that request said that the write is a repeat."""
    budget: int | None = None
    """The tokens that the result may take, if fewer than the board's limit."""
    parent: Any = None
    """The run that the call's span belongs to."""
    on_progress: OnProgress | None = None
    on_log: Callable[[Json], Any] | None = None
    on_question: Callable[[Json], Any] | None = None
    """Takes an elicitation and gives its result, both in wire form, in place of the board's `on_question`."""
    roots: Sequence[str] | None = None
    host: object = None
    """Which of a gateway's hosts is calling."""
    relay: Relay | None = None
