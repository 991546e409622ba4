"""Closing the servers that were started for a host's roots, once every host with those roots has left."""

import asyncio
from collections.abc import Hashable, Iterable

from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from starlette.datastructures import Headers
from starlette.types import Scope

from pegboard.gateway.hosts import Context, connection_of
from pegboard.servers import Server
from pegboard.servers.connection_limiter import idle_seconds

RECONNECT_SECONDS = 5
"""How long a host whose event stream has ended has to open another, before it is taken to have left."""
_SCOPE_KEY = "pegboard.root_holds"


class RootHolds:
    """Which hosts of an HTTP gateway are using which servers. Use it on the board's loop.

    A legacy host has left when its session ends, or its event stream does: the TypeScript SDK's `close()` ends only
    the stream. A modern host has neither, so it has left when it has made no request for the idle time.
    """

    def __init__(self) -> None:
        self._held: dict[Hashable, frozenset[Server]] = {}
        self._timers: dict[Hashable, asyncio.TimerHandle] = {}
        self._streams: dict[str, asyncio.Task[object]] = {}

    @staticmethod
    def of(ctx: Context) -> "RootHolds":
        """Return the holds that `watch` was called on for this HTTP request."""
        assert ctx.request is not None
        holds: RootHolds = ctx.request.scope[_SCOPE_KEY]
        return holds

    def watch(self, scope: Scope) -> None:
        """Note an HTTP request. Call it in the request's task, whose end is the end of an event stream."""
        scope[_SCOPE_KEY] = self
        session = Headers(scope=scope).get(MCP_SESSION_ID_HEADER)
        # A session has one stream at a time, and the SDK refuses a second.
        if scope["method"] == "GET" and session and session not in self._streams and (task := asyncio.current_task()):
            self._streams[session] = task
            self._cancel_timer(session)
            task.add_done_callback(lambda _: self._on_stream_ended(session))

    def hold(self, ctx: Context, servers: Iterable[Server]) -> None:
        """Keep these servers for the request's host, in place of any that it had for other roots."""
        assert ctx.request is not None
        held = frozenset(servers)
        # Hosts with no session cannot be told apart, so all those with the same servers count as one.
        host = ctx.request.headers.get(MCP_SESSION_ID_HEADER) or held
        earlier, self._held[host] = self._held.get(host, frozenset()), held
        self._close_unheld(earlier - held)
        connection = connection_of(ctx)
        if host is held:
            self._leave_after(host, idle_seconds())
            return
        self._cancel_timer(host)
        if _SCOPE_KEY not in connection.state:
            connection.state[_SCOPE_KEY] = True
            connection.exit_stack.callback(self._leave, host)

    def _on_stream_ended(self, session: str) -> None:
        del self._streams[session]
        if session in self._held:
            self._leave_after(session, RECONNECT_SECONDS)

    def _leave_after(self, host: Hashable, seconds: float) -> None:
        self._cancel_timer(host)
        self._timers[host] = asyncio.get_running_loop().call_later(seconds, self._leave, host)

    def _cancel_timer(self, host: Hashable) -> None:
        if timer := self._timers.pop(host, None):
            timer.cancel()

    def _leave(self, host: Hashable) -> None:
        self._cancel_timer(host)
        self._close_unheld(self._held.pop(host, frozenset()))

    def _close_unheld(self, servers: frozenset[Server]) -> None:
        for server in servers:
            if not any(server in held for held in self._held.values()):
                server.close_when_idle()
