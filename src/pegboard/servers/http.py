"""The SDK's streamable HTTP and SSE transports.

They are wrapped to keep two facts that they drop: a response's status, and whether a request was sent at all.
"""

import re
from http import HTTPStatus
from typing import Any, cast

import httpx2
from mcp import Client
from mcp.client.oauth import OAuthError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client

# These two private names have no public equivalent. They are why pyproject.toml caps the version of `mcp`.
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

MAX_EVENT_BYTES = 2 * MAX_MESSAGE_BYTES  # Our limit on one line is met first, unless an event has many lines.
NOT_SENT_ERRORS = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError, OAuthError)
# Servers on the TypeScript SDK, and on Python's 1.x, answer 400 where the specification has 404.
SESSION_EXPIRED = re.compile(r"session|not initialized", re.IGNORECASE)


class HttpTransport(ServerTransport):
    """Reaches a server at a URL, over streamable HTTP or the older SSE transport."""

    def __init__(self, entry: ServerEntry, credentials: Credentials) -> None:
        super().__init__(entry.name)
        self._entry, self._credentials = entry, credentials
        self._http = _HttpClient(entry, credentials, sse=False)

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
        self._http = _HttpClient(self._entry, self._credentials, sse=True)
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
        if isinstance(cause, NOT_SENT_ERRORS):
            if not self.stateful:  # A session may outlive a network failure, so it is kept.
                self.mark_broken()
            problem = f"could not be reached at {self._display_url}: {_describe(cause)}."
            return Unreachable(self.name, problem, outcome, transient=True)
        if isinstance(error, ConnectionClosedError) or isinstance(cause, httpx2.HTTPError):
            detail = f" ({_describe(cause)})" if cause else ""
            return RequestFailed(
                self.name, f"closed the connection without an answer{detail}.", outcome, transient=True
            )
        if isinstance(error, MCPError) and (error.code == PARSE_ERROR or _is_from_sdk(error)):
            return RequestFailed(self.name, f"at {self._display_url} did not answer in MCP: {error}", outcome)
        return None

    def _explain_refusal(self, error: BaseException, refusal: tuple[int, str], outcome: Outcome) -> RequestFailed:
        status, message = refusal
        if self.stateful and (status == 404 or (status == 400 and SESSION_EXPIRED.search(message))):
            self.mark_broken()
            return RequestFailed(self.name, f"no longer knows this session (HTTP {status}).", outcome, transient=True)
        phrase = HTTPStatus(status).phrase if status in set(HTTPStatus) else ""
        advice = {401: " Check the entry's credentials.", 404: " Check the entry's `url`."}.get(status, "")
        said = f" It said: {message}" if message else ""
        return RequestFailed(self.name, f"answered HTTP {status} {phrase}.{advice}{said}", outcome)

    @property
    def _display_url(self) -> str:
        """The server's URL without the parts that may hold a credential."""
        return str(httpx2.URL(str(self._entry.url)).copy_with(userinfo=b"", query=None, fragment=None))

    async def close(self) -> None:
        await self._http.aclose()


class _HttpClient(httpx2.AsyncClient):
    """The HTTP client given to the SDK. It adds credentials, and records in each `Attempt` what became of it."""

    def __init__(self, entry: ServerEntry, credentials: Credentials, *, sse: bool) -> None:
        super().__init__(
            headers=dict(entry.headers),
            # By default, httpx would replace the entry's Authorization header with a login from the URL.
            auth=httpx2.Auth() if "authorization" in map(str.lower, entry.headers) else None,
            # No read timeout: each request is timed by its `Attempt`, and a stream may be quiet for hours.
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
            response = await (
                self._send_and_record(attempt, request, options) if attempt else self._send(request, options)
            )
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

    async def _send_and_record(
        self, attempt: Attempt, request: httpx2.Request, options: dict[str, Any]
    ) -> httpx2.Response:
        delivered_earlier = attempt.delivered  # One attempt may take several HTTP requests.
        attempt.delivered, attempt.refusal = True, None
        try:
            response = await self._send(request, options)
        except NOT_SENT_ERRORS:
            attempt.delivered = delivered_earlier
            raise
        if self._is_refusal(response):
            await response.aread()
            attempt.refusal = response.status_code, _summary(response)
            # A 5xx may come from a proxy after the server has acted. A 4xx means that it did not.
            attempt.delivered = delivered_earlier or response.is_server_error
        return response

    def _is_refusal(self, response: httpx2.Response) -> bool:
        # The streamable HTTP transport itself reports a redirect that it does not follow. The SSE transport does not.
        is_unfollowed_redirect = self.over_sse and response.is_redirect and next_request_within_origin(response) is None
        return response.is_error or is_unfollowed_redirect

    async def _send(self, request: httpx2.Request, options: dict[str, Any]) -> httpx2.Response:
        response = await self._credentials.send(request, super().send, options)
        if response.status_code == HTTPStatus.OK and options.get("stream"):
            return http_bodies.repaired(response, self._note_overflow)
        http_bodies.limit(response, self._note_overflow)
        return response

    def _note_overflow(self) -> None:
        self.overflowed = self.over_sse  # Over SSE, this ends the one stream that carries every reply.


def _is_from_sdk(error: MCPError) -> bool:
    """Whether the SDK made this error itself, as opposed to receiving it from the server."""
    return error.message.startswith(
        ("Unexpected content type", "Redirect to", "SSE stream", "server answered a request")
    )


def _summary(response: httpx2.Response) -> str:
    try:
        message = str(response.json()["error"]["message"])
    except (ValueError, LookupError, TypeError):
        message = "" if "html" in response.headers.get("content-type", "") else response.text
    wait = f" (Retry-After: {response.headers['retry-after']})" if "retry-after" in response.headers else ""
    return (" ".join(redact(message).split())[:300] + wait).strip()


def _describe(error: BaseException) -> str:
    return str(error).rstrip(".") or type(error).__name__
