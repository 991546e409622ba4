"""The SDK's HTTP and SSE transports, with two facts that they drop: the status, and whether a request left."""

import re
from http import HTTPStatus
from typing import Any, cast

import httpx2
from mcp import Client
from mcp.client.oauth import OAuthError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared._httpx_utils import next_request_within_origin
from mcp.shared._per_request_error import PerRequestError
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types import PARSE_ERROR

from pegboard.config.entry import ServerEntry
from pegboard.config.proxy_transports import AsyncTransport
from pegboard.redaction.secrets import redact
from pegboard.servers import http_bodies
from pegboard.servers.oauth_client import Credentials
from pegboard.servers.request import (
    MAX_MESSAGE_BYTES,
    Attempt,
    NeedsAction,
    Outcome,
    RequestFailed,
    Unreachable,
    current_attempt,
)
from pegboard.servers.transport import TOO_LARGE, Handshake, ServerTransport

MAX_EVENT_BYTES = 2 * MAX_MESSAGE_BYTES  # The limit on a line speaks first, unless an event has many lines.
NEVER_LEFT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError, OAuthError)
# Servers on the TypeScript SDK, and on Python's 1.x, answer 400 where the specification has 404.
FORGOTTEN = re.compile(r"session|not initialized", re.IGNORECASE)


class HttpTransport(ServerTransport):
    def __init__(self, entry: ServerEntry, credentials: Credentials) -> None:
        super().__init__(entry.name)
        self._entry, self._credentials = entry, credentials
        self._http = _Client(entry, credentials, sse=False)

    @property
    def stateful(self) -> bool:
        return self._http.has_session

    async def open(self, handshake: Handshake) -> Client:
        url, attempt = str(self._entry.url), cast(Attempt, current_attempt.get())
        await self._credentials.load()
        if self._entry.transport == "sse":
            return await self._open_sse(handshake)
        transport = streamable_http_client(
            url, http_client=self._http, max_sse_event_size=MAX_EVENT_BYTES, keep_open_on_network_error=True
        )
        try:
            return await handshake(self.watch(transport), "auto")
        except Exception:
            # The specification's way to find a server of 2024-11-05 (Transports, Backwards Compatibility).
            refusal = attempt.refusal
            if self._entry.transport != "auto" or not refusal or refusal[0] not in (400, 404, 405):
                raise
            try:
                return await self._open_sse(handshake)
            except Exception:
                attempt.refusal = refusal
                raise

    async def _open_sse(self, handshake: Handshake) -> Client:
        await self._http.aclose()
        self._http = _Client(self._entry, self._credentials, sse=True)
        transport = sse_client(
            str(self._entry.url),
            httpx_client_factory=lambda *_, **__: self._http,
            max_sse_event_size=MAX_EVENT_BYTES,
        )
        return await handshake(self.watch(transport), "legacy")

    async def explain(self, error: BaseException, attempt: Attempt) -> RequestFailed | None:
        outcome: Outcome = "unknown" if attempt.delivered else "unsent"
        cause = error if isinstance(error, httpx2.HTTPError) else error.__cause__
        if isinstance(error, OAuthError):
            return NeedsAction(self.name, await self._credentials.explain(error), outcome)
        if isinstance(cause, http_bodies.TooLarge) or self._http.overflowed:
            return RequestFailed(self.name, TOO_LARGE, "unknown")
        if attempt.refusal or isinstance(error, SessionNotFoundError):
            return self._explain_refusal(error, attempt.refusal or (404, ""), outcome)
        if isinstance(cause, NEVER_LEFT):
            if not self.stateful:  # A session may outlive a fault in the network.
                self.mark_broken()
            problem = f"could not be reached at {self._place}: {_words(cause)}."
            return Unreachable(self.name, problem, outcome, transient=True)
        if isinstance(error, ConnectionClosedError) or isinstance(cause, httpx2.HTTPError):
            detail = f" ({_words(cause)})" if cause else ""
            return RequestFailed(
                self.name, f"closed the connection without an answer{detail}.", outcome, transient=True
            )
        if isinstance(error, MCPError) and (error.code == PARSE_ERROR or _is_made_up(error)):
            return RequestFailed(self.name, f"at {self._place} did not answer in MCP: {error}", outcome)
        return None

    def _explain_refusal(self, error: BaseException, refusal: tuple[int, str], outcome: Outcome) -> RequestFailed:
        status, words = refusal
        if self.stateful and (status == 404 or (status == 400 and FORGOTTEN.search(words))):
            self.mark_broken()
            return RequestFailed(self.name, f"no longer knows this session (HTTP {status}).", outcome, transient=True)
        phrase = HTTPStatus(status).phrase if status in set(HTTPStatus) else ""
        advice = {401: " Check the entry's credentials.", 404: " Check the entry's `url`."}.get(status, "")
        said = f" It said: {words}" if words else ""
        return RequestFailed(self.name, f"answered HTTP {status} {phrase}.{advice}{said}", outcome)

    @property
    def _place(self) -> str:
        return str(httpx2.URL(str(self._entry.url)).copy_with(userinfo=b"", query=None, fragment=None))

    async def close(self) -> None:
        await self._http.aclose()


class _Client(httpx2.AsyncClient):
    def __init__(self, entry: ServerEntry, credentials: Credentials, *, sse: bool) -> None:
        super().__init__(
            headers=dict(entry.headers),
            # Left to itself, httpx puts the URL's login in place of the entry's own header.
            auth=httpx2.Auth() if "authorization" in map(str.lower, entry.headers) else None,
            # Each request has a clock of its own, and a stream may be quiet for hours.
            timeout=httpx2.Timeout(None, connect=min(entry.startup_timeout_seconds, entry.timeout_seconds) / 2),
            # Uvicorn and Node drop a quiet socket at 5 s; a write sent just then would have an unknown outcome.
            transport=AsyncTransport(
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=4)
            ),
        )
        self._credentials, self.over_sse = credentials, sse
        self.has_session = self.overflowed = False

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        attempt = current_attempt.get() if request.method == "POST" or self.over_sse else None
        try:
            response = await (self._send_noting(attempt, request, options) if attempt else self._send(request, options))
            if self.over_sse and request.method == "POST" and self._is_refusal(response):
                await response.aclose()
                response.raise_for_status()
        except httpx2.HTTPError as error:
            if self.over_sse and request.method == "POST":
                # Any other exception ends the SSE transport's writer, and leaves the request waiting.
                raise PerRequestError(type(error).__name__) from error
            raise
        self.has_session |= response.is_success and (self.over_sse or MCP_SESSION_ID in response.headers)
        return response

    async def _send_noting(self, attempt: Attempt, request: httpx2.Request, options: dict[str, Any]) -> httpx2.Response:
        earlier, attempt.delivered, attempt.refusal = attempt.delivered, True, None
        try:
            response = await self._send(request, options)
        except NEVER_LEFT:
            attempt.delivered = earlier
            raise
        if self._is_refusal(response):
            await response.aread()
            attempt.refusal = response.status_code, _summary(response)
            attempt.delivered = earlier or response.is_server_error  # Behind a proxy's 5xx, the server may have acted.
        return response

    def _is_refusal(self, response: httpx2.Response) -> bool:
        # The other transport has words of its own for a redirect that it does not follow.
        dead_end = self.over_sse and response.is_redirect and next_request_within_origin(response) is None
        return response.is_error or dead_end

    async def _send(self, request: httpx2.Request, options: dict[str, Any]) -> httpx2.Response:
        response = await self._credentials.send(request, super().send, options)
        if response.status_code == HTTPStatus.OK and options.get("stream"):
            return http_bodies.repaired(response, self._note_overflow)
        http_bodies.limit(response, self._note_overflow)
        return response

    def _note_overflow(self) -> None:
        self.overflowed = self.over_sse  # There it ends the one stream that carries all answers.


def _is_made_up(error: MCPError) -> bool:
    """Whether the SDK wrote this error in the server's place."""
    return error.message.startswith(
        ("Unexpected content type", "Redirect to", "SSE stream", "server answered a request")
    )


def _summary(response: httpx2.Response) -> str:
    try:
        words = str(response.json()["error"]["message"])
    except (ValueError, LookupError, TypeError):
        words = "" if "html" in response.headers.get("content-type", "") else response.text
    wait = f" (Retry-After: {response.headers['retry-after']})" if "retry-after" in response.headers else ""
    return (" ".join(redact(words).split())[:300] + wait).strip()


def _words(error: BaseException) -> str:
    return str(error).rstrip(".") or type(error).__name__
