"""The gateway's MCP server: the handshake, listing and calling tools, and the limits on calls in flight."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import anyio
import mcp_types as types
from mcp.server import NotificationOptions, Server
from mcp.server.context import CallNext, HandlerResult
from mcp.shared.exceptions import MCPError

from pegboard import __version__
from pegboard.board import Board, Call
from pegboard.gateway import cycles
from pegboard.gateway.board_view import HANDSHAKE_SECONDS, LISTING_SECONDS, BoardView
from pegboard.gateway.host_request import HostRequest
from pegboard.gateway.hosts import Context, Host
from pegboard.gateway.input_relay import EVERY_SERVER, InputRelay
from pegboard.gateway.notifications import Notifications
from pegboard.gateway.options import Options
from pegboard.gateway.resources import Resources
from pegboard.gateway.tool_list import ToolList
from pegboard.servers.loop import detach
from pegboard.tools import Json, ToolResult
from pegboard.tools.coercion import decoded_arguments

# The requests that count against `max_calls`, and that a shutdown waits for.
CALL_METHODS = ("tools/call", "resources/read", "prompts/get")
CUT_OFF = (
    "The gateway shut down before this request had ended. "
    "The outcome is unknown: it may have taken effect, so check before repeating it."
)
# The kinds of content that early revisions lack. A revision is a date, so revisions can be compared as text.
FIRST_REVISION_WITH = {"audio": "2025-03-26", "resource_link": "2025-06-18"}


class Gateway(Server[Any]):
    """An MCP server for a whole board, independent of the transport. Build it and run it on the board's loop."""

    def __init__(self, board: Board, options: Options) -> None:
        self.options = options
        self.closing = False
        self._in_flight: set[anyio.CancelScope] = set()
        self._indexed: ToolList | None = None
        self._view = BoardView(board, options)
        self._relay = InputRelay(self._view.toolset, options)
        self._resources = resources = Resources(self._view, self._relay, prefix=options.prefix)
        self._notifications = notifications = Notifications(self._view, resources)
        super().__init__("pegboard", version=__version__, get_tool_input_schema=self._input_schema)
        # This replaces the SDK's default middleware, whose spans would duplicate those of the board's call path.
        self.middleware = [self._admit]
        page = types.PaginatedRequestParams
        handlers: dict[str, tuple[Any, Any]] = {
            "tools/list": (page, self._list_tools),
            "tools/call": (types.CallToolRequestParams, self._call_tool),
            "resources/list": (page, resources.list_resources),
            "resources/templates/list": (page, resources.list_templates),
            "resources/read": (types.ReadResourceRequestParams, resources.read_resource),
            "prompts/list": (page, resources.list_prompts),
            "prompts/get": (types.GetPromptRequestParams, resources.get_prompt),
            "completion/complete": (types.CompleteRequestParams, resources.complete),
            "logging/setLevel": (types.SetLevelRequestParams, _set_log_level),
            "subscriptions/listen": (types.SubscriptionsListenRequestParams, notifications.listen),
        }
        if not options.stateless:
            handlers["resources/subscribe"] = types.SubscribeRequestParams, notifications.subscribe
            handlers["resources/unsubscribe"] = types.UnsubscribeRequestParams, notifications.unsubscribe
        for method, (params, handler) in handlers.items():
            self.add_request_handler(method, params, handler)
        self.add_notification_handler("notifications/initialized", types.NotificationParams, notifications.open_session)
        self.add_notification_handler("notifications/roots/list_changed", types.NotificationParams, _forget_roots)

    def get_capabilities(self, *_: Any, protocol_version: str | None = None, **__: Any) -> types.ServerCapabilities:
        """Return what the handshake declares, including the board ids by which other gateways detect a cycle."""
        notifies = not self.options.stateless
        changes = NotificationOptions(prompts_changed=notifies, resources_changed=notifies, tools_changed=notifies)
        experimental = {cycles.CAPABILITY: {"boards": self._view.board_ids()}}
        return super().get_capabilities(changes, experimental, protocol_version=protocol_version)

    async def drain(self, seconds: float) -> None:
        """Refuse new calls, and wait up to `seconds` for those in flight. Any that remain get an error."""
        self.closing = True
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._in_flight or any(not parked.task.done() for parked in self._relay.parked.values()):
                    await asyncio.sleep(0.02)
        for scope in self._in_flight:
            scope.cancel()
        self._relay.cancel_parked()
        self._notifications.streams.close()

    async def _admit(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        """Server middleware: let a handshake wait for the servers, and count or refuse each call."""
        if ctx.method in ("initialize", "server/discover"):
            await self._view.wait_for_servers(HANDSHAKE_SECONDS)
            self.instructions = self._view.tool_list.instructions or None
        if ctx.method not in CALL_METHODS:
            return await call_next(ctx)
        if ctx.method == "tools/call" and ctx.params and "arguments" in ctx.params:
            # Some hosts pass on a model's arguments as a JSON string, which the SDK would refuse.
            ctx = replace(ctx, params={**ctx.params, "arguments": decoded_arguments(ctx.params["arguments"])})
        if reason := self._reason_to_refuse(ctx.params or {}):
            return _failure(reason, ctx)
        with anyio.CancelScope() as scope:
            self._in_flight.add(scope)
            try:
                return await call_next(ctx)
            finally:
                self._in_flight.remove(scope)
        return _failure(CUT_OFF, ctx)  # Reached only if `drain` cancelled the scope.

    def _reason_to_refuse(self, params: Mapping[str, Any]) -> str | None:
        if str(params.get("requestState")) in self._relay.parked:
            return None  # This request brings the answer for a call that was admitted earlier.
        if self.closing:
            return "The request was not run: the gateway is shutting down. Try again."
        if len(self._in_flight) + len(self._relay.parked) >= (limit := self.options.max_calls):
            return f"The request was not run: the gateway is at its limit (--max-calls {limit}). Try again."
        return None

    def _input_schema(self, name: str) -> Json | None:
        tool = self._view.tool_list.tools.get(name)
        return tool.input_schema if tool else None

    async def _list_tools(self, ctx: Context, _: object) -> types.ListToolsResult:
        await self._view.wait_for_servers(LISTING_SECONDS)
        tool_list = self._view.tool_list
        if tool_list.searching and self._indexed is not tool_list:
            self._indexed = tool_list
            detach(self._view.toolset.prepare_search())
        return types.ListToolsResult(tools=tool_list.definitions)

    async def _call_tool(self, ctx: Context, params: types.CallToolRequestParams) -> Json:
        call = self._make_call(params)
        is_known = self._view.directory.find_tool(call.name) is not None or call.name in self._view.tool_list.tools
        if not is_known:  # Its server may still be starting.
            await self._view.wait_for_servers(LISTING_SECONDS)
            call = self._make_call(params)
        tool = self._view.directory.find_tool(call.name)
        if tool and not tool.read_only and self.options.reads_only:
            refusal = f"{tool.name} was not run: it may change things, and this gateway has no PEGBOARD_TOKEN."
            return _failure(refusal, ctx)
        server = tool.server if tool else None
        if tool is None and self._view.toolset.is_script(call):
            server = EVERY_SERVER

        async def handle(request: HostRequest) -> Json:
            result = await request.run(call)
            if tool and tool.server:
                self._resources.remember_links(tool.server, result.content)
            return _to_host_result(result, ctx)

        return await self._relay.run(ctx, server, handle)

    def _make_call(self, params: types.CallToolRequestParams) -> Call:
        name = self._view.tool_list.board_name(params.name)
        return self._view.toolset.make_call(name, params.arguments or {})


async def _set_log_level(ctx: Context, params: types.SetLevelRequestParams) -> Json:
    Host.of(ctx).log_level = params.level
    return {}


async def _forget_roots(ctx: Context, _: object) -> None:
    await Host.of(ctx).forget_roots()


def _failure(reason: str, ctx: Context) -> Json:
    """Return an error result for a tool call, which the model can read. Other requests have none, so raise for them."""
    if ctx.method != "tools/call":
        raise MCPError(types.INTERNAL_ERROR, reason)
    return _to_host_result(ToolResult.error(reason), ctx)


def _to_host_result(result: ToolResult, ctx: Context) -> Json:
    """Convert a result to wire form. Content that the host's revision does not have is described as text."""
    wire = result.to_wire()
    if Host.of(ctx).is_modern:
        return wire | {"resultType": "complete"}

    def is_supported(block: Json) -> bool:
        return ctx.protocol_version >= FIRST_REVISION_WITH.get(block["type"], "")

    wire["content"] = [block if is_supported(block) else _text_block(ToolResult([block])) for block in wire["content"]]
    if result.data is not None and not wire["content"]:
        wire["content"] = [_text_block(result)]
    if not isinstance(result.data, dict | None):  # In legacy revisions, structured content must be an object.
        wire["structuredContent"] = {"result": result.data}
    return wire


def _text_block(result: ToolResult) -> Json:
    return {"type": "text", "text": result.text}
