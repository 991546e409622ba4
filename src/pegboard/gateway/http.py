"""The gateway on streamable HTTP: who may connect, and how it stops."""

import asyncio
import hmac
import os
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import uvicorn
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from sse_starlette.sse import AppStatus
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from pegboard.board import Board
from pegboard.errors import ConfigError
from pegboard.gateway import cycles
from pegboard.gateway.board_view import Options, leave_out
from pegboard.gateway.http_connections import Connection
from pegboard.gateway.server import Gateway
from pegboard.gateway.signals import first_of, run_until_stopped
from pegboard.redaction.secrets import remember
from pegboard.servers.relay import enable_relay

LAST_BYTES_SECONDS = 3
# Longer than clients and proxies keep a quiet connection, so that none sends a call just as it closes.
KEEP_ALIVE_SECONDS = 650
NEEDS_TOKEN = (
    "Set PEGBOARD_TOKEN to a long random secret, which clients send as `Authorization: Bearer ...`. "
    "If the platform in front checks every caller, pass --trust-platform."
)


@dataclass(frozen=True, kw_only=True)
class Address:
    host: str
    port: int
    names: Sequence[str]
    """Further names that clients reach it by."""
    trust_platform: bool
    max_body_bytes: int

    @property
    def in_url(self) -> str:
        return f"[{self.host}]" if ":" in self.host else self.host


def serve_http(board: Board, options: Options, address: Address, ready: Callable[[str], None]) -> None:
    """Serve until a signal comes. Raises `ConfigError`, before listening, if that would not be safe."""
    enable_relay()
    token = _token()
    open_to_all = not (token or address.trust_platform)
    if open_to_all and not cycles.is_loopback(address.host):
        raise ConfigError(f"Other machines could use the tools on {address.host}. {NEEDS_TOKEN}")
    for name, entry in board.calls.catalog.sources.entries.items():
        if cycles.points_at(entry, address.host, address.port):
            leave_out(board, name)
    if open_to_all and (writes := [tool.name for tool in board.list_tools() if not tool.read_only]):
        some = ", ".join(writes[:3]) + (f" and {len(writes) - 3} more" if len(writes) > 3 else "")
        raise ConfigError(
            f"Any program on this machine could call tools that may change things ({some}). {NEEDS_TOKEN} "
            "If the tools only read, name them under `read_only` in their entry."
        )
    options = replace(options, many_hosts=True, reads_only=open_to_all)

    async def serve(stop: asyncio.Event) -> None:
        gateway = Gateway(board, options)
        sessions = StreamableHTTPSessionManager(
            gateway, stateless=options.stateless, max_request_body_size=address.max_body_bytes
        )
        door = _Door(gateway, sessions, token, address)
        config = uvicorn.Config(
            door,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            http=Connection,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=LAST_BYTES_SECONDS,
        )
        server = uvicorn.Server(config)
        async with sessions.run():
            serving = asyncio.create_task(server.serve([listener]))
            ready(f"http://{address.in_url}:{listener.getsockname()[1]}/mcp")
            await first_of(serving, stop)
            # It listens meanwhile, since a call may be waiting for an answer to its question.
            await gateway.drain(options.grace_seconds)
            await door.last_answers()
            AppStatus.should_exit = server.should_exit = True  # The first ends the sessions' event streams.
            await serving

    with _listen(address) as listener:
        run_until_stopped(serve)


class _Door:
    """The ASGI application: checks each request, and hands it to the SDK."""

    def __init__(self, gateway: Gateway, sessions: StreamableHTTPSessionManager, token: bytes, address: Address):
        self._gateway, self._sessions, self._token = gateway, sessions, token
        self._posts = 0
        local = cycles.is_loopback(address.host)
        names = [*address.names, "localhost", "127.0.0.1", "[::1]", address.in_url]
        hosts = [form for name in names for form in (name, f"{name}:*")]
        self._security = TransportSecurityMiddleware(
            TransportSecuritySettings(
                allowed_hosts=hosts,
                allowed_origins=[f"{scheme}://{host}" for host in hosts for scheme in ("http", "https")],
                # A platform chooses the name. A page that borrows one still shows itself by its Origin.
                validate_host=local or bool(address.names),
            )
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if response := await self._own_answer(Request(scope)):
            return await response(scope, receive, send)
        is_post = scope["method"] == "POST"
        self._posts += is_post
        try:
            await self._sessions.handle_request(scope, receive, send)
        finally:
            self._posts -= is_post

    async def last_answers(self) -> None:
        """Wait a moment for the answers of finished calls to be written."""
        for _ in range(LAST_BYTES_SECONDS * 50):
            if not self._posts:
                return
            await asyncio.sleep(0.02)

    async def _own_answer(self, request: Request) -> Response | None:
        path = request.scope["path"].rstrip("/")
        if path == "/health":  # Probes have no token, and use any name.
            closing = self._gateway.closing
            return JSONResponse({"status": "stopping" if closing else "ok"}, 503 if closing else 200)
        if refusal := await self._security.validate_request(request):
            return refusal
        if path != "/mcp":
            return PlainTextResponse("The MCP server is at /mcp.", 404)
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if not self._token or (
            scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode("latin-1"), self._token)
        ):
            return None
        advice = "Send the gateway's PEGBOARD_TOKEN as `Authorization: Bearer ...`."
        return PlainTextResponse(advice, 401, {"WWW-Authenticate": "Bearer"})


def _token() -> bytes:
    token = os.environ.get("PEGBOARD_TOKEN", "").strip()  # A secret made with `echo` ends in a line break.
    if not (token.isascii() and token.isprintable()):
        raise ConfigError("PEGBOARD_TOKEN has a character that a header cannot carry. Use ASCII letters and digits.")
    remember(token)
    return token.encode()


def _listen(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server((address.host, address.port), family=family, backlog=2048)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "No such host"
        raise ConfigError(
            f"Cannot listen on {address.in_url}:{address.port}: {reason}. Choose another --port or --host."
        ) from None
    # asyncio sets this only on sockets that it made. Without it, each answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
