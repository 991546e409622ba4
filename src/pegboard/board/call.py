"""A call on its way to a tool, and what people are asked about it."""

from collections.abc import Awaitable, Callable, Container, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, Protocol

from pegboard.board.exfiltration import Exposure
from pegboard.board.sync_async import Caller
from pegboard.board.transcript import History
from pegboard.servers import Listener
from pegboard.tools import Json, Tool, ToolResult

OnProgress = Callable[[float, float | None, str | None], Any]
"""Takes how far a call has got, the total if that is known, and a message."""

NO_LISTENER = Listener()


@dataclass(frozen=True)
class ApprovalRequest:
    """A model's call that waits for a person's yes: a write, or a read that may carry private data out."""

    tool: Tool
    """The tool that the model wants to call."""
    arguments: Json
    """The arguments that the tool would get."""
    user: str | None = None
    """The user whom the board acts for, if it is a view from `Board.for_user`."""
    repeat: bool = False
    """Whether the same write was sent before in this conversation and may have taken effect."""
    fingerprint: str = field(default="", repr=False)
    """A digest of the tool's definition and its server's entry. A yes does not hold once either has changed."""
    hosts: tuple[str, ...] = ()
    """For a read, the hosts of the addresses that the model composed after it had seen private data."""
    id: str = ""
    """The id of the model's call. `Toolset.run` takes its `decisions` under these ids."""


@dataclass(frozen=True)
class Decision:
    """A person's answer to an `ApprovalRequest`."""

    approved: bool = True
    """Whether the call may run."""
    arguments: Json | None = None
    """Arguments to run the call with, in place of the model's."""
    reason: str | None = None
    """Why the call is refused, for the model to read."""
    always: bool = False
    """Do not ask again until the tool or its server's entry changes. For a read, this covers only its `hosts`."""
    by: str | None = None
    """Who answered, for the trace. It need not be the thread's user."""


@dataclass(frozen=True)
class Question:
    """What a server asks the user in the middle of a call. It has either a `schema` or a `url`."""

    server: str
    """The name of the server that asks."""
    message: str
    """The question, in the server's words."""
    schema: Json | None = None
    """The JSON Schema of a form for the user to fill in."""
    url: str | None = None
    """The address of a page for the user to visit."""
    user: str | None = None
    """The user whom the board acts for, if it is a view from `Board.for_user`."""


class SentMarks(Protocol):
    """A record of which writes have been sent, kept with the thread for a process that has another journal."""

    async def note(self, key: str, caller: Caller, *, sent: bool) -> None:
        """Record that a write is about to be sent, or with `sent=False` that it was not sent after all."""

    async def was_sent(self, key: str, caller: Caller) -> bool:
        """Whether any process has sent this write."""


COMMAND = "pegboard/command"
"""In the `meta` of a function's recorded result, the LangGraph command that came with it."""


class CallingGraph(Protocol):
    """The graph that makes a call. It takes what a function gives that is not a result."""

    was_approved: bool
    """The call path sets this when the call runs on a person's yes."""

    def take_command(self, command: Any) -> ToolResult:
        """Keep the `Command` that the function returned, and return the result for the journal."""

    def take_error(self, error: Exception) -> ToolResult:
        """Keep the function's exception, and return the result for the journal."""

    def handles_errors_of(self, name: str) -> bool:
        """Whether the graph has middleware that is meant for this tool's exceptions, and may mask them."""

    def restore(self, result: ToolResult) -> ToolResult:
        """Return the call's own result, given the one for the journal or from it."""


Recovery = Literal["none", "memory", "durable"]
"""When the same call may be replayed: never ("none"), in this process ("memory"), or after a crash too ("durable")."""


@dataclass(slots=True)
class Call:
    """One call to a tool, with what the call path needs to know about whoever makes it."""

    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    origin: Literal["program", "model", "script", "host"] = "model"
    """A model's write may need a yes. A program needs none, an MCP host does its own asking, a script only reads."""
    reads_only: bool = False
    """If true, the call is refused unless its tool is read-only."""
    is_wrapped: bool = False
    """Whether it came as a `call_tool`, so that a host has not seen which tool it is for."""
    approve: Callable[[ApprovalRequest], Awaitable[Decision]] | None = None
    """Asks about a host's write, for a gateway that does not leave the asking to its hosts."""
    id: str | None = None
    """The provider's id for the call. Traces show it, and an `ApprovalRequest` goes by it."""
    client: str | None = None
    """The name of the MCP host that made the call, for the trace."""
    thread: str | None = None
    """The conversation under which the journal and the stored results keep this call."""
    thread_id: str | None = None
    """The application's id for that conversation, for a function's `ToolContext`."""
    context: Any = None
    """The application's own object, for a function's `ToolContext`."""
    runtime: Any = None
    """LangChain's `ToolRuntime`, if a graph makes the call or the script that it is in."""
    graph: CallingGraph | None = None
    """The graph that makes the call, or the script that it is in."""
    key: str | None = None
    """The identity of a write in the journal. It is the same on every replay, which a provider's id need not be."""
    recovery: Recovery = "none"
    """Unless this is "none", a write is recorded before it is sent, and a replay gets the recorded result."""
    delivered: Container[str] = ()
    """The keys of the writes whose real results the model has seen."""
    siblings: Container[str] = ()
    """The keys of the writes that the model asked for in the same turn."""
    sent_marks: SentMarks | None = None
    """Where else to note that the write was sent, if the thread is saved apart from the journal."""
    history: Callable[[], History] | None = None
    """Returns the conversation as it was when the model made this call."""
    exposure: Callable[[], Exposure] | None = None
    """Returns what the model or script has seen, for the check on reads that may carry private data out.

    The call path derives it from `history`, and a script adds to it.
    """
    decision: Decision | None = None
    """A person's answer to `CallPath.preview`, if it was obtained before the call."""
    decided_for: str | None = None
    """The fingerprint in the `ApprovalRequest` that `decision` answers. With None, it answers the call as it is now."""
    decided_repeat: bool = True
    """Whether `decision` holds for a repeat. It does not if the person was asked about a first write."""
    budget: int | None = None
    """The tokens that the result may take, if fewer than the board's limit."""
    is_bounded: bool = True
    """Whether a large result is cut to size. It is not for another board, which does that itself."""
    parent: Any = None
    """The span of the run that this call belongs to."""
    listener: Listener = NO_LISTENER
    """Hears the server's progress, logs and questions. The callbacks run in the caller's context, and may block.

    Its `question` takes the place of the board's `on_question`.
    """

    @property
    def durable(self) -> bool:
        """Whether the call's records belong in a store that outlives the process."""
        return self.recovery == "durable"
