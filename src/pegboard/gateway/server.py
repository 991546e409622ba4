"""The gateway's MCP server: the handshake, sending each request to its user's service, and the limits on calls."""

import asyncio
import weakref
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import Any

import anyio
import mcp_types as types
from mcp.server import NotificationOptions, Server
from mcp.server.context import CallNext, HandlerResult
from starlette.types import Scope

from pegboard import __version__
from pegboard.board import Board, ServerDirectory
from pegboard.gateway import audit, cycles
from pegboard.gateway.hosts import Context, Host, connection_of
from pegboard.gateway.input_relay import InputRelay
from pegboard.gateway.options import Options
from pegboard.gateway.root_holds import RootHolds
from pegboard.gateway.service import Service, failure
from pegboard.tools import Json
from pegboard.tools.coercion import decoded_arguments

# The requests that count against `max_calls`, and that a shutdown waits for.
CALL_METHODS = ("tools/call", "resources/read", "prompts/get")
CUT_OFF = (
    "{} before this request had ended. The outcome is unknown: it may have taken effect, so check before repeating it."
)
_SERVICE_KEY = "pegboard.service"
# The SDK asks for a tool's schema without saying for which request, but in the task of that HTTP request.
_http_service: ContextVar[Service | None] = ContextVar("pegboard_service", default=None)


class Gateway(Server[Any]):
    """An MCP server for a whole board, independent of the transport. Build it and run it on the board's loop."""

    def __init__(self, board: Board, options: Options) -> None:
        self.options = options
        self.closing = False
        self._board = board
        self._services = weakref.WeakSet[Service]()
        self._in_flight: dict[anyio.CancelScope, Context] = {}
        self._root_holds = RootHolds()
        self._parking: set[InputRelay] = set()
        loop = asyncio.get_running_loop()
        ServerDirectory(board).on_change(lambda: loop.call_soon_threadsafe(self._on_board_changed))
        super().__init__("pegboard", version=__version__, get_tool_input_schema=self._input_schema)
        # This replaces the SDK's default middleware, whose spans would duplicate those of the board's call path.
        self.middleware = [self._record, self._admit]
        page = types.PaginatedRequestParams
        handlers: dict[str, tuple[Any, str]] = {
            "tools/list": (page, "list_tools"),
            "tools/call": (types.CallToolRequestParams, "call_tool"),
            "resources/list": (page, "resources.list_resources"),
            "resources/templates/list": (page, "resources.list_templates"),
            "resources/read": (types.ReadResourceRequestParams, "resources.read_resource"),
            "prompts/list": (page, "resources.list_prompts"),
            "prompts/get": (types.GetPromptRequestParams, "resources.get_prompt"),
            "completion/complete": (types.CompleteRequestParams, "resources.complete"),
            "subscriptions/listen": (types.SubscriptionsListenRequestParams, "notifications.listen"),
        }
        if not options.stateless:
            handlers["resources/subscribe"] = types.SubscribeRequestParams, "notifications.subscribe"
            handlers["resources/unsubscribe"] = types.UnsubscribeRequestParams, "notifications.unsubscribe"
        for method, (params, name) in handlers.items():
            self.add_request_handler(method, params, self._routed(name))
        self.add_request_handler("logging/setLevel", types.SetLevelRequestParams, _set_log_level)
        empty = types.NotificationParams
        self.add_notification_handler("notifications/initialized", empty, self._routed("notifications.open_session"))
        self.add_notification_handler("notifications/roots/list_changed", empty, _forget_roots)

    @cached_property
    def own_service(self) -> Service:
        """The service for requests that name no user. Making it starts the servers that were never listed."""
        return self.new_service(self._board, self.options)

    def new_service(self, board: Board, options: Options) -> Service:
        """Return a service for a view of the board. It hears of the board's changes for as long as it is kept."""
        self._services.add(service := Service(board, options))
        return service

    def route(self, scope: Scope, service: Service) -> None:
        """Have this service handle an HTTP request. Call it in the request's task."""
        scope[_SERVICE_KEY] = service
        _http_service.set(service)
        self._root_holds.watch(scope)

    def get_capabilities(self, *_: Any, protocol_version: str | None = None, **__: Any) -> types.ServerCapabilities:
        """Return what every handshake declares."""
        notifies = not self.options.stateless
        changes = NotificationOptions(prompts_changed=notifies, resources_changed=notifies, tools_changed=notifies)
        return super().get_capabilities(changes, {}, protocol_version=protocol_version)

    async def drain(self, seconds: float) -> None:
        """Refuse new calls, and wait up to `seconds` for those in flight. Any that remain get an error."""
        self.closing = True
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._in_flight or any(not task.done() for task in self._parked_tasks()):
                    await asyncio.sleep(0.02)
        for scope in self._in_flight:
            scope.cancel()
        for service in self._services:
            service.relay.cancel_parked()
            service.notifications.streams.close()

    def cancel_call(self, http_scope: Scope) -> None:
        """End the call that an HTTP request made, because its token has been revoked."""
        for scope, ctx in self._in_flight.items():
            if ctx.request and ctx.request.scope is http_scope:
                scope.cancel()

    def _service_of(self, ctx: Context) -> Service:
        service: Service = self.own_service if ctx.request is None else ctx.request.scope[_SERVICE_KEY]
        return service

    def _routed(self, name: str) -> Callable[[Context, Any], Awaitable[Any]]:
        """Return a handler that calls the method of this dotted name on each request's service."""
        method_of = attrgetter(name)

        async def handle(ctx: Context, params: Any) -> Any:
            return await method_of(self._service_of(ctx))(ctx, params)

        return handle

    def _input_schema(self, name: str) -> Json | None:
        return (_http_service.get() or self.own_service).input_schema(name)

    def _on_board_changed(self) -> None:
        for service in list(self._services):
            service.notifications.publish_changes()

    async def _record(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        """Server middleware: record the reads and refusals that do not go through the board's call path."""
        with audit.recording(self._service_of(ctx).view.board, ctx):
            return await call_next(ctx)

    async def _admit(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        """Server middleware: complete a handshake for its user, and count or refuse each call."""
        service = connection_of(ctx).state["service"] = self._service_of(ctx)  # A session keeps its service alive.
        if ctx.method in ("initialize", "server/discover"):
            return await _handshake(service, ctx, call_next)
        service.notifications.adopt_session(ctx)
        if ctx.method not in CALL_METHODS:
            return await call_next(ctx)
        if ctx.method == "tools/call" and ctx.params and "arguments" in ctx.params:
            # Some hosts pass on a model's arguments as a JSON string, which the SDK would refuse.
            ctx = replace(ctx, params={**ctx.params, "arguments": decoded_arguments(ctx.params["arguments"])})
        if reason := self._reason_to_refuse(service, ctx.params or {}):
            return service.refuse(reason, ctx)
        with anyio.CancelScope() as scope:
            self._in_flight[scope] = ctx
            try:
                await service.view.directory.areload()
                return await call_next(ctx)
            finally:
                del self._in_flight[scope]
                if service.relay.parked:
                    self._parking.add(service.relay)
        # This is reached only if `drain` or `cancel_call` cancelled the scope.
        return failure(CUT_OFF.format("The gateway shut down" if self.closing else "The token was revoked"), ctx)

    def _reason_to_refuse(self, service: Service, params: Mapping[str, Any]) -> str | None:
        if str(params.get("requestState")) in service.relay.parked:
            return None  # This request brings the answer for a call that was admitted earlier.
        if self.closing:
            return "The request was not run: the gateway is shutting down. Try again."
        if len(self._in_flight) + len(self._parked_tasks()) >= (limit := self.options.max_calls):
            return f"The request was not run: the gateway is at its limit (--max-calls {limit}). Try again."
        return None

    def _parked_tasks(self) -> list[asyncio.Task[Json]]:
        self._parking = {relay for relay in self._parking if relay.parked}
        return [parked.task for relay in self._parking for parked in relay.parked.values()]


async def _handshake(service: Service, ctx: Context, call_next: CallNext) -> HandlerResult:
    """Add this user's instructions to the SDK's answer, and the board ids by which other gateways detect a cycle."""
    # It waits for no server: Codex gives up after a second, and Gemini CLI shows a slow gateway as disconnected.
    answer = await call_next(ctx)
    assert isinstance(answer, dict)
    answer["capabilities"]["experimental"] = {cycles.CAPABILITY: {"boards": service.view.board_ids()}}
    # A legacy host's session does not know it yet, so this `Host` is not the one to keep.
    if instructions := service.view.tool_list_for(Host(ctx)).instructions:
        answer["instructions"] = instructions
    return answer


async def _set_log_level(ctx: Context, params: types.SetLevelRequestParams) -> Json:
    Host.of(ctx).log_level = params.level
    return {}


async def _forget_roots(ctx: Context, _: object) -> None:
    await Host.of(ctx).forget_roots()
