"""One session with a server, from its handshake to its end."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack
from importlib.metadata import version
from typing import Any, TypeVar

from mcp import Client
from mcp.client import MCPMessage, SendNext
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp_types import INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, PARSE_ERROR, REQUEST_TIMEOUT, Implementation
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from pegboard._text import shorten
from pegboard.redaction.secrets import get_logger, redact
from pegboard.servers.incoming import Incoming
from pegboard.servers.loop import detach
from pegboard.servers.relay import relay_round, spare_plain_requests
from pegboard.servers.request import NO_ONE, TIMEOUT_CEILING, Attempt, Listener, RequestFailed, Timeout, current_attempt
from pegboard.servers.transport import ServerTransport
from pegboard.tools.result import as_json
from pegboard.tools.tool import Json

T = TypeVar("T")

log = get_logger(__name__)
# Each fault that the SDK logs also reaches the caller as an error; with no handler it would print a traceback too.
logging.getLogger("mcp.client").addHandler(logging.NullHandler())
for chatty in ("httpx2", "mcp.client.streamable_http", "mcp.client.sse"):
    get_logger(chatty)  # They log URLs, which may hold keys.

CLIENT = Implementation(name="pegboard", version=version("pegboard"))
GOODBYE_SECONDS = 3
REFUSALS = (PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS)


class Connection:
    """A task of its own enters and leaves the SDK's client, so any other task may use or close it."""

    client: Client

    def __init__(
        self, link: ServerTransport, inbox: Incoming, on_end: Callable[[Any], None], *, probe_seconds: float
    ) -> None:
        self._probe_seconds = probe_seconds
        self.link, self.inbox, self._on_end = link, inbox, on_end
        self._opened: asyncio.Future[RequestFailed | None] = asyncio.get_running_loop().create_future()
        self._ending = asyncio.Event()
        self._attached: set[asyncio.Task[None]] = set()
        self._task = detach(self._live())

    @property
    def modern(self) -> bool:
        return self.client.protocol_version in MODERN_PROTOCOL_VERSIONS

    @property
    def usable(self) -> bool:
        return not (self.link.broken or self._ending.is_set())

    async def opened(self) -> None:
        if failure := await asyncio.shield(self._opened):
            raise failure

    async def close(self) -> None:
        if not self._opened.done() and not self._task.cancelling():
            self._task.cancel()
        self._ending.set()
        await asyncio.wait([self._task])

    def attach(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Begin work that ends with the connection."""
        task = detach(work)
        self._attached.add(task)
        task.add_done_callback(self._attached.discard)
        return task

    async def request(self, send: Callable[[Attempt], Awaitable[T]], seconds: float, listener: Listener = NO_ONE) -> T:
        """Make one request, without retrying. Whatever goes wrong is a `RequestFailed`."""
        if not self.usable:
            raise RequestFailed(self.link.name, "closed the connection.", passing=True)
        attempt = Attempt(listener, seconds, self.inbox.user)
        token = current_attempt.set(attempt)
        self.inbox.attempts.append(attempt)
        try:
            async with attempt.clock:
                return await send(attempt)
        except Exception as error:
            raise await self._explain(error, attempt) from None
        except asyncio.CancelledError:
            self.inbox.abandon(attempt)
            raise
        finally:
            self.inbox.attempts.remove(attempt)
            self.link.requests.forget(attempt)
            current_attempt.reset(token)
            if self.link.broken:
                self._end_when_quiet()

    async def _explain(self, error: BaseException, attempt: Attempt) -> RequestFailed:
        name = self.link.name
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, RequestFailed):
            return error
        if attempt.clock.expired():
            self.inbox.abandon(attempt)
            stray = attempt.stray_error and f" Meanwhile it sent an error that names no request: {attempt.stray_error}"
            return Timeout(
                name,
                f"did not answer in time, and was told to cancel. Its `timeout_seconds` is {attempt.seconds:g}; "
                f"progress reports extend that, up to {attempt.seconds * TIMEOUT_CEILING:g} s.{stray or ''}",
                "unknown",
            )
        if failure := await self.link.explain(error, attempt):
            return failure
        if isinstance(error, ConnectionClosedError):
            return RequestFailed(name, "closed the connection without an answer.", "unknown", passing=True)
        if isinstance(error, MCPError):
            # An error with no id may be about something else, while the call goes on.
            is_certain = attempt.stray_error != error.message or error.code in REFUSALS
            problem = f"answered with error {error.code}: {_with_data(error, self.inbox.user)}"
            return RequestFailed(name, problem, "answered" if is_certain else "unknown", user=self.inbox.user)
        if isinstance(error, ValidationError):
            first = error.errors(include_input=False)[0]
            place = ".".join(map(str, first["loc"]))
            # A write may well have run, and an error that seemed its own would invite a second one.
            return RequestFailed(
                name, f"sent an answer that breaks the protocol, at {place}: {first['msg']}.", "unknown"
            )
        log.debug("A request to %s failed", name, exc_info=error)
        return RequestFailed(name, f"failed: {type(error).__name__}: {error}", "unknown")

    def _end_when_quiet(self) -> None:
        # Requests under way get their own answers first; each learns from its own whether it was taken.
        if not self.inbox.attempts:
            self._ending.set()

    async def _limit_probe(self, message: MCPMessage[Any], call_next: SendNext) -> Json:
        """Client middleware: a server that ignores `server/discover` must have time left for the older handshake."""
        if message.method != "server/discover":
            return await call_next(message)
        try:
            async with asyncio.timeout(self._probe_seconds):
                return await call_next(message)
        except TimeoutError:
            raise MCPError(REQUEST_TIMEOUT, "server/discover got no answer") from None
        finally:
            if attempt := current_attempt.get():
                self.link.requests.forget(attempt)

    async def _live(self) -> None:
        attempt = Attempt(NO_ONE, 0)
        failure = RequestFailed(self.link.name, "was closed while it started.")
        try:
            async with asyncio.timeout(None) as goodbye, AsyncExitStack() as stack:

                async def handshake(server: Any, mode: str) -> Client:
                    client = Client(
                        server,
                        mode=mode,
                        client_info=CLIENT,
                        cache=None,
                        middleware=[relay_round, self._limit_probe],
                        # A write that ran is no failure, even where its result strays from the output schema.
                        validate_tool_results=False,
                        **self.inbox.callbacks(),
                    )
                    return await stack.enter_async_context(client)

                token = current_attempt.set(attempt)
                self.client = await self.link.open(handshake)
                current_attempt.reset(token)
                spare_plain_requests(self.client)
                self.link.broken, self.link.on_broken = False, self._end_when_quiet
                self._opened.set_result(None)
                await self._ending.wait()
                for task in self._attached:
                    task.cancel()
                goodbye.reschedule(asyncio.get_running_loop().time() + GOODBYE_SECONDS)
        except Exception as error:
            log.debug("The connection to %s ended", self.link.name, exc_info=True)
            if not self._opened.done():
                failure = await self._explain(error, attempt)
        finally:
            self._ending.set()
            if not self._opened.done():
                self._opened.set_result(failure)
            await self.link.close()
            self._on_end(self)


def _with_data(error: MCPError, user: str | None) -> str:
    """Many servers say only "Internal error" or "Invalid params", and give the cause as data."""
    data = error.error.data
    details = redact(data if isinstance(data, str) else as_json(data), user) if data else ""
    return error.message if details in error.message else f"{error.message} ({shorten(details, 1000)})"
