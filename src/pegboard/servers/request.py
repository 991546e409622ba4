"""The plain data of one request: who listens, how far it got, and how it ended."""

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


@dataclass(frozen=True, slots=True)
class Reply:
    """How a call ended. "changed" means that nothing was sent, because the tool is not what the caller judged."""

    result: ToolResult
    outcome: Outcome


@dataclass(slots=True)
class Relay:
    """One round of a request, for a caller that meets the server's needs for input itself. All is in wire form."""

    capabilities: Json | None = None
    """What the caller can give. With None, only `error` is filled in."""
    answers: Json = field(default_factory=dict)
    """The `inputResponses` and `requestState` to send."""
    wanted: Json | None = None
    """Filled in with the server's `inputRequests` and `requestState`. The result is then empty."""
    error: Json | None = None
    """Filled in with the server's JSON-RPC error."""


@dataclass(frozen=True, slots=True)
class Listener:
    """What a server may say or ask during a call. Each is called on the private loop, and must not block it."""

    progress: Callable[[float, float | None, str | None], object] | None = None
    question: Callable[[Json], Awaitable[Json]] | None = None
    log: Callable[[Json], object] | None = None
    roots: Sequence[str] | None = None
    host: object = None
    """Who is calling, where callers who share a connection must not hear each other's questions or logs."""
    relay: Relay | None = None


NO_ONE = Listener()


class RequestFailed(ServerError):
    """A request got no result. `passing` marks a fault that a second try may not meet."""

    def __init__(
        self,
        server: str | None,
        problem: str,
        outcome: Outcome = "unsent",
        *,
        passing: bool = False,
        user: Whose = EVERYONE,
    ) -> None:
        super().__init__(redact(f"Server {server!r} {problem}" if server else problem, user))
        self.outcome, self.passing = outcome, passing


class NeedsAction(RequestFailed):
    """The server is sound, and waits for something on our side, such as a login. The next try needs no back-off."""


class Unreachable(RequestFailed):
    """No one answers at the server's address."""


class Timeout(RequestFailed):
    """The server said nothing for too long."""


class Attempt:
    """One request on its way. The transport finds it in `current_attempt`, and notes how far it got."""

    __slots__ = (
        "_ceiling",
        "clock",
        "delivered",
        "listener",
        "offset",
        "questions",
        "refusal",
        "seconds",
        "stray_error",
        "user",
    )

    def __init__(self, listener: Listener, seconds: float, user: Whose = EVERYONE) -> None:
        now = asyncio.get_running_loop().time()
        self.listener, self.seconds, self.user = listener, seconds, user
        self.clock = asyncio.timeout_at(now + seconds)
        self._ceiling = now + seconds * TIMEOUT_CEILING
        self.questions = 0
        self.offset: int | None = None
        """On stdio, how much of its input the server must have read to have the request."""
        self.delivered = False
        """On HTTP, whether the server may have taken the request."""
        self.refusal: tuple[int, str] | None = None
        """On HTTP, the status and words of an error response."""
        self.stray_error: str | None = None
        """The words of an error that came meanwhile and named no request."""

    async def progress(self, progress: float, total: float | None, message: str | None) -> None:
        self._wind()
        if self.listener.progress:
            self.listener.progress(progress, total, message and redact(message, self.user))

    @contextmanager
    def asking(self) -> Iterator[None]:
        """Stop the clock, which times the server and not a person."""
        loop = asyncio.get_running_loop()
        began = loop.time()
        self.questions += 1
        self._wind()
        try:
            yield
        finally:
            self.questions -= 1
            self._ceiling += loop.time() - began
            self._wind()

    def _wind(self) -> None:
        deadline = min(asyncio.get_running_loop().time() + self.seconds, self._ceiling)
        try:
            self.clock.reschedule(None if self.questions else deadline)
        except (RuntimeError, AssertionError):  # The request has ended.
            return


current_attempt: ContextVar[Attempt | None] = ContextVar("attempt", default=None)
