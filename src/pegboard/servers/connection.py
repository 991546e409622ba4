"""One live client of the MCP SDK, from its handshake to its end."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack
from importlib.metadata import version
from typing import Any, TypeVar

from mcp import Client
from mcp.client import MCPMessage, SendNext
from mcp.client.session import DISCOVER_TIMEOUT_SECONDS
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp_types import INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, PARSE_ERROR, REQUEST_TIMEOUT, Implementation
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from pegboard._text import shorten
from pegboard.redaction.secrets import get_logger, redact
from pegboard.servers.incoming import Incoming
from pegboard.servers.loop import detach
from pegboard.servers.relay import relay_middleware
from pegboard.servers.request import (
    NO_LISTENER,
    TIMEOUT_CEILING,
    Attempt,
    Listener,
    RequestFailed,
    Timeout,
    current_attempt,
)
from pegboard.servers.transport import ServerTransport
from pegboard.tools.result import as_json
from pegboard.tools.tool import Json

T = TypeVar("T")

log = get_logger(__name__)
# Each failure that the SDK logs also reaches the caller as an error. Without a handler, it would be printed as well.
logging.getLogger("mcp.client").addHandler(logging.NullHandler())
for logger_name in ("httpx2", "mcp.client.streamable_http", "mcp.client.sse"):
    get_logger(logger_name)  # This adds redaction: these loggers write URLs, which may hold keys.

CLIENT = Implementation(name="pegboard", version=version("pegboard"))
SHUTDOWN_SECONDS = 3
REFUSALS = (PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS)


class Connection:
    """Keeps one SDK client open, and turns whatever goes wrong with a request into `RequestFailed`.

    The SDK's client must be entered and left by the same task. The connection has a task of its own for that, so any
    other task may use or close it. `on_end` is called once it has ended, for whatever reason.
    """

    client: Client

    def __init__(
        self, transport: ServerTransport, incoming: Incoming, on_end: Callable[[], None], *, probe_seconds: float
    ) -> None:
        self._probe_seconds = probe_seconds
        self.transport, self.incoming, self._on_end = transport, incoming, on_end
        self._opened: asyncio.Future[RequestFailed | None] = asyncio.get_running_loop().create_future()
        self._ending = asyncio.Event()
        self._attached: set[asyncio.Task[None]] = set()
        self._task = detach(self._run())

    @property
    def modern(self) -> bool:
        """Whether the server speaks protocol revision 2026-07-28 or a later one."""
        return self.client.protocol_version in MODERN_PROTOCOL_VERSIONS

    @property
    def usable(self) -> bool:
        """Whether a new request can be sent."""
        return not (self.transport.broken or self._ending.is_set())

    async def opened(self) -> None:
        """Wait for the handshake. Raises `RequestFailed` if it fails."""
        if failure := await asyncio.shield(self._opened):
            raise failure

    async def close(self) -> None:
        """End the connection, or abandon its handshake, and wait until the transport has closed."""
        if not self._opened.done() and not self._task.cancelling():
            self._task.cancel()
        self._ending.set()
        await asyncio.wait([self._task])

    def attach(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start a background task that is cancelled when the connection ends."""
        task = detach(work)
        self._attached.add(task)
        task.add_done_callback(self._attached.discard)
        return task

    async def request(
        self, send: Callable[[Attempt], Awaitable[T]], seconds: float, listener: Listener = NO_LISTENER
    ) -> T:
        """Make one request, with a timeout of `seconds` and no retry. Any failure raises `RequestFailed`."""
        if not self.usable:
            raise RequestFailed(self.transport.name, "closed the connection.", transient=True)
        attempt = Attempt(listener, seconds, self.incoming.user)
        token = current_attempt.set(attempt)
        self.incoming.attempts.append(attempt)
        try:
            async with attempt.timeout:
                return await send(attempt)
        except Exception as error:
            raise await self._explain(error, attempt) from None
        except asyncio.CancelledError:
            self.incoming.abandon(attempt)
            raise
        finally:
            self.incoming.attempts.remove(attempt)
            self.transport.requests.forget(attempt)
            current_attempt.reset(token)
            if self.transport.broken:
                self._end_when_idle()

    async def _explain(self, error: BaseException, attempt: Attempt) -> RequestFailed:
        """Put an error into words for the user, and decide whether the request may have taken effect."""
        name = self.transport.name
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, RequestFailed):
            return error
        if attempt.timeout.expired():
            self.incoming.abandon(attempt)
            stray = attempt.stray_error and f" Meanwhile it sent an error that names no request: {attempt.stray_error}"
            return Timeout(
                name,
                f"did not answer in time, and was told to cancel. Its `timeout_seconds` is {attempt.seconds:g}; "
                f"progress reports extend that, up to {attempt.seconds * TIMEOUT_CEILING:g} s.{stray or ''}",
                "unknown",
            )
        if failure := await self.transport.explain(error, attempt):
            return failure
        if isinstance(error, ConnectionClosedError):
            return RequestFailed(name, "closed the connection without an answer.", "unknown", transient=True)
        if isinstance(error, MCPError):
            # An error that came without an id may be about another message, while this call is still running.
            is_answer = attempt.stray_error != error.message or error.code in REFUSALS
            problem = f"answered with error {error.code}: {_with_data(error, self.incoming.user)}"
            return RequestFailed(name, problem, "answered" if is_answer else "unknown", user=self.incoming.user)
        if isinstance(error, ValidationError):
            first = error.errors(include_input=False)[0]
            location = ".".join(map(str, first["loc"]))
            # The outcome is unknown: a write may well have run, and a plain error would invite the model to repeat it.
            return RequestFailed(
                name, f"sent an answer that breaks the protocol, at {location}: {first['msg']}.", "unknown"
            )
        log.debug("A request to %s failed", name, exc_info=error)
        return RequestFailed(name, f"failed: {type(error).__name__}: {error}", "unknown")

    def _end_when_idle(self) -> None:
        # Let requests under way finish first, since only its own response tells whether each one was received.
        if not self.incoming.attempts:
            self._ending.set()

    async def _limit_probe(self, message: MCPMessage[Any], call_next: SendNext) -> Json:
        """Client middleware that times out `server/discover`.

        Some servers ignore that request, and enough of the startup timeout must be left for the older handshake.
        """
        if message.method != "server/discover":
            return await call_next(message)
        try:
            async with asyncio.timeout(self._probe_seconds):
                return await call_next(message)
        except TimeoutError:
            raise MCPError(REQUEST_TIMEOUT, "server/discover got no answer") from None

    async def _run(self) -> None:
        attempt = Attempt(NO_LISTENER, 0)
        failure = RequestFailed(self.transport.name, "was closed while it started.")
        middleware = relay_middleware()
        # Any middleware slows every call, so ours is left out where the SDK's own limit on the probe comes first.
        if self._probe_seconds < DISCOVER_TIMEOUT_SECONDS:
            middleware.append(self._limit_probe)
        try:
            async with asyncio.timeout(None) as shutdown, AsyncExitStack() as stack:

                async def handshake(server: Any, mode: str) -> Client:
                    client = Client(
                        server,
                        mode=mode,
                        client_info=CLIENT,
                        cache=None,
                        middleware=middleware,
                        # A write that ran must not be reported as failed because its result breaks the output schema.
                        validate_tool_results=False,
                        **self.incoming.callbacks(),
                    )
                    return await stack.enter_async_context(client)

                token = current_attempt.set(attempt)
                self.client = await self.transport.open(handshake)
                current_attempt.reset(token)
                self.transport.broken, self.transport.on_broken = False, self._end_when_idle
                self._opened.set_result(None)
                await self._ending.wait()
                for task in self._attached:
                    task.cancel()
                shutdown.reschedule(asyncio.get_running_loop().time() + SHUTDOWN_SECONDS)
        except Exception as error:
            log.debug("The connection to %s ended", self.transport.name, exc_info=True)
            if not self._opened.done():
                failure = await self._explain(error, attempt)
        finally:
            self._ending.set()
            if not self._opened.done():
                self._opened.set_result(failure)
            await self.transport.close()
            self._on_end()


def _with_data(error: MCPError, user: str | None) -> str:
    """Return an error's message with its `data`, where many servers put the cause of an "Internal error"."""
    data = error.error.data
    details = redact(data if isinstance(data, str) else as_json(data), user) if data else ""
    return error.message if details in error.message else f"{error.message} ({shorten(details, 1000)})"
