"""The gateway over streamable HTTP: deciding who may connect, listening, and an orderly shutdown."""

import asyncio
import os
import re
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import uvicorn
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from sse_starlette.sse import AppStatus

from pegboard.board import Board, ServerDirectory
from pegboard.config.watch import WatchedFile
from pegboard.errors import ConfigError
from pegboard.gateway import cycles
from pegboard.gateway.access import read_access
from pegboard.gateway.audit import AuditLog, HttpRefusals
from pegboard.gateway.discovery import Discovery
from pegboard.gateway.http_app import App
from pegboard.gateway.http_connections import ReleasingH11Protocol
from pegboard.gateway.identity import Authenticator
from pegboard.gateway.issuer import Issuer
from pegboard.gateway.options import Options
from pegboard.gateway.server import Gateway
from pegboard.gateway.signals import run_until_stopped, wait_for_stop
from pegboard.gateway.users import Users
from pegboard.redaction.secrets import remember
from pegboard.servers.relay import enable_relay
from pegboard.store.tokens import PREFIX

# At shutdown, how long the responses of finished calls may take to be written.
FLUSH_SECONDS = 3
# Longer than clients and proxies keep an idle connection, so that none sends a call just as the gateway closes it.
KEEP_ALIVE_SECONDS = 650
NEEDS_TOKEN = (
    "Set PEGBOARD_TOKEN to a long random secret, which clients send as `Authorization: Bearer ...`, "
    "or give each person a token with `pegboard tokens add USER`. "
    "If the platform in front checks every caller, pass --trust-platform."
)


@dataclass(frozen=True, kw_only=True)
class Address:
    """Where an HTTP gateway listens, and which requests it lets in."""

    host: str
    port: int
    names: Sequence[str]
    """Host names that clients may use, besides `host` and the loopback names."""
    trust_platform: bool
    """A proxy or platform in front authenticates every caller, so no token is required."""
    max_body_bytes: int

    @property
    def url_host(self) -> str:
        """The host as it is written in a URL, with brackets around an IPv6 address."""
        return f"[{self.host}]" if ":" in self.host else self.host


@dataclass(frozen=True, kw_only=True)
class Team:
    """Whose JWTs an HTTP gateway takes besides its own tokens, and the file that says what each group may use."""

    issuer: str | None = None
    audience: str = ""
    login_scopes: Sequence[str] = ()
    access: Path | None = None


_NO_TEAM = Team()


def serve_http(
    board: Board, options: Options, address: Address, ready: Callable[[str], None], team: Team = _NO_TEAM
) -> None:
    """Serve the board until SIGTERM or Ctrl-C. `ready` is called with the URL once connections are accepted.

    Raises `ConfigError`, before listening, if other machines could connect without a token, or if programs on this
    machine could write without one.
    """
    enable_relay()
    token, store = _read_token(), board.durable_store()
    issuer = None if team.issuer is None else Issuer(team.issuer, team.audience)
    access = WatchedFile(team.access.absolute(), read_access) if team.access else None
    # Revoked tokens count, or revoking the last one would open the gateway at its next start.
    needs_token = bool(
        token or issuer or access or (not address.trust_platform and store.tokens.list(with_revoked=True))
    )
    open_to_all = not (needs_token or address.trust_platform)
    if open_to_all and not cycles.is_loopback(address.host):
        raise ConfigError(f"Other machines could use the tools on {address.host}. {NEEDS_TOKEN}")
    directory = ServerDirectory(board)
    for name, entry in directory.entries.items():
        if cycles.points_at(entry, address.host, address.port):
            cycles.leave_out(directory, name)
    if open_to_all:
        _check_no_writes(board)
    options = replace(options, many_hosts=True, reads_only=open_to_all)
    board.tracer.further_exporters.append(audit_log := AuditLog())

    async def serve(stop: asyncio.Event) -> None:
        gateway = Gateway(board, options)
        sessions = StreamableHTTPSessionManager(
            gateway, stateless=options.stateless, max_request_body_size=address.max_body_bytes
        )
        app = App(
            board,
            gateway,
            sessions,
            _host_check(address, team.audience),
            Authenticator(store, token, issuer, needs_token=needs_token, open_to_all=open_to_all),
            Discovery(issuer, team.login_scopes),
            Users(board, gateway, access),
            HttpRefusals(board.tracer, audit_log),
        )
        if issuer:
            issuer.refresh()  # So that a wrong address is reported now, and not at the first login.
        if token or not needs_token:
            _ = gateway.own_service  # This lists the servers ahead of the first request.
        config = uvicorn.Config(
            app,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            http=ReleasingH11Protocol,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=FLUSH_SECONDS,
        )
        server = uvicorn.Server(config)
        async with sessions.run():
            serving = asyncio.create_task(server.serve([listener]))
            rechecking = asyncio.create_task(app.recheck_forever())
            ready(f"http://{address.url_host}:{listener.getsockname()[1]}/mcp")
            await wait_for_stop(serving, stop)
            # Keep listening while calls drain, because one may be waiting for its host to answer a question.
            await gateway.drain(options.grace_seconds)
            await _wait_for_responses(app)
            AppStatus.should_exit = True  # Ends the sessions' event streams, which Uvicorn would wait for.
            server.should_exit = True
            await serving
            rechecking.cancel()

    with _listen(address) as listener:
        run_until_stopped(serve)


def _host_check(address: Address, audience: str) -> TransportSecurityMiddleware:
    names = [*address.names, "localhost", "127.0.0.1", "[::1]", address.url_host]
    if audience.startswith(("https://", "http://")):
        names.append(audience.split("/")[2])
    hosts = [form for name in names for form in (name, f"{name}:*")]
    return TransportSecurityMiddleware(
        TransportSecuritySettings(
            allowed_hosts=hosts,
            allowed_origins=[f"{scheme}://{host}" for host in hosts for scheme in ("http", "https")],
            # Behind a platform the Host header cannot be known in advance, so it is checked only on loopback or
            # if names were given. A web page that rebinds a name to this address is still caught by its Origin.
            validate_host=cycles.is_loopback(address.host) or bool(address.names),
        )
    )


async def _wait_for_responses(app: App) -> None:
    """Wait a few seconds at most for the responses to finished calls to be written."""
    for _ in range(FLUSH_SECONDS * 50):
        if not app.is_answering:
            return
        await asyncio.sleep(0.02)


def _check_no_writes(board: Board) -> None:
    writes = [tool.name for tool in board.list_tools() if not tool.read_only]
    if writes:
        some = ", ".join(writes[:3]) + (f" and {len(writes) - 3} more" if len(writes) > 3 else "")
        raise ConfigError(
            f"Any program on this machine could call tools that may change things ({some}). {NEEDS_TOKEN} "
            "If the tools only read, name them under `read_only` in their entry."
        )


def _read_token() -> str:
    token = os.environ.get("PEGBOARD_TOKEN", "").strip()  # A secret stored with `echo` ends in a newline.
    if not (token.isascii() and token.isprintable()):
        raise ConfigError("PEGBOARD_TOKEN has a character that a header cannot carry. Use ASCII letters and digits.")
    if re.fullmatch(f"{PREFIX}[0-9a-f]{{64}}", token):  # Clients keep theirs in a variable of the same name.
        raise ConfigError(
            "PEGBOARD_TOKEN holds a token from `pegboard tokens add`, which would then have every tool and could not "
            "be revoked. Unset it for this command, or set it to a secret of the operator's own."
        )
    remember(token)
    return token


def _listen(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server((address.host, address.port), family=family, backlog=2048)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "No such host"
        raise ConfigError(
            f"Cannot listen on {address.url_host}:{address.port}: {reason}. Choose another --port or --host."
        ) from None
    # asyncio sets this only on sockets that it made. Without it, each answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
