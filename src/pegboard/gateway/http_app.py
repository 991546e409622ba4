"""The gateway's ASGI application. It checks each request, and passes those for `/mcp` to the SDK."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass

import anyio
from mcp.server.auth.provider import AccessToken
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecurityMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import Message, Receive, Scope, Send

from pegboard.board import Board, ServerDirectory
from pegboard.gateway.audit import HttpRefusals
from pegboard.gateway.discovery import METADATA_PATH, Discovery
from pegboard.gateway.identity import Authenticator
from pegboard.gateway.readiness import readiness
from pegboard.gateway.refusals import Refusal, Revoked
from pegboard.gateway.server import Gateway
from pegboard.gateway.users import Users
from pegboard.redaction.secrets import get_logger

log = get_logger(__name__)

RECHECK_SECONDS = 1
MAX_PEEK_BYTES = 65_536
PEEK_SECONDS = 1
# A session that is someone else's, a body that is too large, and too many sessions.
_SDK_REFUSALS = (404, 413, 503)


@dataclass(eq=False)
class _OpenRequest:
    request: Request
    token: AccessToken | None
    cancel_scope: anyio.CancelScope

    @property
    def is_stream(self) -> bool:
        """Whether it only waits for notifications, and so has no end of its own."""
        return self.request.method == "GET" or self.request.headers.get("mcp-method") == "subscriptions/listen"


@dataclass
class App:
    """Answers HTTP requests. Run `recheck_forever` beside it."""

    board: Board
    gateway: Gateway
    sessions: StreamableHTTPSessionManager
    security: TransportSecurityMiddleware
    authenticator: Authenticator
    discovery: Discovery
    users: Users
    refusals: HttpRefusals

    def __post_init__(self) -> None:
        self._open: set[_OpenRequest] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        if response := await self._answer(request, send):
            await response(scope, receive, send)

    @property
    def is_answering(self) -> bool:
        """Whether any POST has yet to be answered in full."""
        return any(each.request.method == "POST" for each in self._open)

    async def recheck_forever(self) -> None:
        """Apply revocations, expiry and the access file to hosts that are connected but send nothing."""
        while True:
            await asyncio.sleep(RECHECK_SECONDS)
            tokens = {each.token.token for each in self._open if each.token}
            try:
                await asyncio.gather(self.users.follow_access(), *map(self._recheck, tokens))
            except Exception:
                log.exception("Open sessions could not be checked")

    async def _answer(self, request: Request, send: Send) -> Response | None:
        """Return the response to send, or None if the SDK has sent one."""
        path = request.scope["path"].rstrip("/")
        if path == "/health":  # Health checks send no token, and may use any host name.
            closing = self.gateway.closing
            return JSONResponse({"status": "stopping" if closing else "ok"}, 503 if closing else 200)
        if response := await self.security.validate_request(request):
            self.refusals.record(request, response.status_code)
            return response
        if path.startswith(METADATA_PATH):
            return self.discovery.metadata(request)
        if path not in ("/mcp", "/ready"):
            return PlainTextResponse("The MCP server is at /mcp.", 404)
        try:
            # The SDK ties each session to the `user` of the request that opened it.
            user = request.scope["user"] = await self.authenticator.identify(request)
        except Refusal as refusal:
            self.refusals.record(request, refusal.status, str(refusal), refusal.user, await _tool_called(request))
            return self.discovery.refuse(request, refusal)
        token = user.access_token if user else None
        service = await self.users.service_for(token, request.scope)
        if path == "/ready":
            name = service.view.board.user
            problems = [] if name else self._problems()
            return await readiness(service.view.directory, name, problems, closing=self.gateway.closing)
        self.gateway.route(request.scope, service)
        await self._pass_on(_OpenRequest(request, token, anyio.CancelScope()), send)
        return None

    async def _pass_on(self, opened: _OpenRequest, send: Send) -> None:
        request, unfinished = opened.request, False

        async def watching_send(message: Message) -> None:
            nonlocal unfinished
            if message.get("status") in _SDK_REFUSALS and (message["status"] != 404 or _has_session(request)):
                self.refusals.record(request, message["status"], user=opened.token.subject if opened.token else None)
            await send(message)
            unfinished = "status" in message or message.get("more_body", False)

        self._open.add(opened)
        try:
            with opened.cancel_scope:
                await self.sessions.handle_request(request.scope, request.receive, watching_send)
        finally:
            self._open.remove(opened)
        if opened.cancel_scope.cancelled_caught and unfinished:
            await send({"type": "http.response.body"})

    async def _recheck(self, token: str) -> None:
        try:
            await self.authenticator.verify_token(token)
        except Refusal as refusal:
            for opened in [each for each in self._open if each.token and each.token.token == token]:
                # A call may outlast its token's expiry. Ending it would leave the outcome of a write unknown.
                if opened.is_stream:
                    opened.cancel_scope.cancel()
                elif isinstance(refusal, Revoked):
                    self.gateway.cancel_call(opened.request.scope)

    def _problems(self) -> list[str]:
        """Return what is wrong with the gateway's own set-up, which only the operator is told."""
        watched = (self.users.access, self.authenticator.issuer)
        return [
            *ServerDirectory(self.board).config_problems,
            *(each.problem for each in watched if each and each.problem),
        ]


def _has_session(request: Request) -> bool:
    return "mcp-session-id" in request.headers


async def _tool_called(request: Request) -> str | None:
    """Return the tool that a refused request names. Only a short body that comes at once is read."""
    length = request.headers.get("content-length", "")
    if not (length.isdecimal() and int(length) <= MAX_PEEK_BYTES):
        return None
    with suppress(ValueError, RecursionError, TimeoutError, ClientDisconnect):
        async with asyncio.timeout(PEEK_SECONDS):
            match json.loads(await request.body()):
                case {"method": "tools/call", "params": {"name": str(name)}}:
                    return name
    return None
