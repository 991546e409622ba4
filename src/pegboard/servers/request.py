"""The types that describe one request: who listens to it, how far it got, and how it ended."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal

from pegboard.errors import ServerError
from pegboard.redaction.secrets import EVERYONE, Whose, redact
from pegboard.tools.result import ToolResult
from pegboard.tools.tool import Json

MAX_MESSAGE_BYTES = 64 * 2**20
TIMEOUT_CEILING = 10
"""Progress reports extend a call to at most this many times its `timeout_seconds`."""

Outcome = Literal["answered", "unsent", "unknown", "changed"]
"""How far a request got.

- "answered": the server replied, with a result or an error.
- "unsent": the request never reached the server, so it is safe to send again.
- "unknown": the server may have acted, but no reply came.
- "changed": nothing was sent, because the tool is no longer the one that the caller checked.
"""


@dataclass(frozen=True, slots=True)
class Reply:
    """The result of a tool call, and how far the call got."""

    result: ToolResult
    outcome: Outcome


@dataclass(slots=True)
class Relay:
    """One round of a request whose caller, such as a gateway, answers the server's input requests itself.

    The caller sets `capabilities` and `answers`, and reads `wanted` and `error` afterwards. All are in wire form.
    """

    capabilities: Json | None = None
    """The client capabilities to declare to the server. If None, nothing is relayed and only `error` is filled in."""
    answers: Json = field(default_factory=dict)
    """The `inputResponses` and `requestState` to send."""
    wanted: Json | None = None
    """Filled in with the server's `inputRequests` and `requestState`. The result is then empty."""
    error: Json | None = None
    """Filled in with the server's JSON-RPC error."""


@dataclass(frozen=True, slots=True)
class Listener:
    """Callbacks for what a server reports or asks during a call. They run on the private loop, and must not block."""

    progress: Callable[[float, float | None, str | None], object] | None = None
    question: Callable[[Json], Awaitable[Json]] | None = None
    log: Callable[[Json], object] | None = None
    roots: Sequence[str] | None = None
    host: object = None
    """Identifies the caller, so that callers who share a connection do not get each other's questions or logs."""
    relay: Relay | None = None


NO_LISTENER = Listener()


class RequestFailed(ServerError):
    """A request got no result.

    `outcome` says how far it got, and `transient` whether a second try might succeed. `problem` completes a sentence
    that begins with the server's name, or is the whole message if `server` is None.
    """

    def __init__(
        self,
        server: str | None,
        problem: str,
        outcome: Outcome = "unsent",
        *,
        transient: bool = False,
        user: Whose = EVERYONE,
    ) -> None:
        super().__init__(redact(f"Server {server!r} {problem}" if server else problem, user))
        self.outcome, self.transient = outcome, transient


class NeedsAction(RequestFailed):
    """The server is healthy, but something must happen on the client's side, such as a login. No back-off follows."""


class Unreachable(RequestFailed):
    """No connection could be made to the server's address."""


class Timeout(RequestFailed):
    """The server sent neither a reply nor a progress report in time."""


class Attempt:
    """One try at a request. The transport finds it in `current_attempt`, and records how far it got."""

    __slots__ = (
        "_latest_deadline",
        "delivered",
        "listener",
        "offset",
        "open_questions",
        "refusal",
        "seconds",
        "stray_error",
        "timeout",
        "user",
    )

    def __init__(self, listener: Listener, seconds: float, user: Whose = EVERYONE) -> None:
        now = asyncio.get_running_loop().time()
        self.listener, self.seconds, self.user = listener, seconds, user
        self.timeout = asyncio.timeout_at(now + seconds)
        self._latest_deadline = now + seconds * TIMEOUT_CEILING
        self.open_questions = 0
        self.offset: int | None = None
        """On stdio, how much of its input the server must have read to have the request."""
        self.delivered = False
        """On HTTP, whether the server may have taken the request."""
        self.refusal: tuple[int, str] | None = None
        """On HTTP, the status and message of an error response."""
        self.stray_error: str | None = None
        """The message of an error that arrived during the request without an id."""

    async def progress(self, progress: float, total: float | None, message: str | None) -> None:
        """Pass a progress report to the listener, and extend the timeout."""
        self._reset_timeout()
        if self.listener.progress:
            self.listener.progress(progress, total, message and redact(message, self.user))

    @contextmanager
    def waiting_for_user(self) -> Iterator[None]:
        """Pause the timeout while a person answers a question, since it is meant to time only the server."""
        loop = asyncio.get_running_loop()
        asked_at = loop.time()
        self.open_questions += 1
        self._reset_timeout()
        try:
            yield
        finally:
            self.open_questions -= 1
            self._latest_deadline += loop.time() - asked_at
            self._reset_timeout()

    def _reset_timeout(self) -> None:
        deadline = min(asyncio.get_running_loop().time() + self.seconds, self._latest_deadline)
        try:
            self.timeout.reschedule(None if self.open_questions else deadline)
        except (RuntimeError, AssertionError):  # The request has ended.
            return


current_attempt: ContextVar[Attempt | None] = ContextVar("attempt", default=None)
