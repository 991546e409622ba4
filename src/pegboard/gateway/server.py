"""The MCP server itself: the handshake, the tools, and when to take no more calls."""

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
from pegboard.board.meta_tools import RUN_CODE, unwrap
from pegboard.gateway import cycles
from pegboard.gateway.board_view import HANDSHAKE_SECONDS, LISTING_SECONDS, BoardView, Options
from pegboard.gateway.host_request import HostRequest
from pegboard.gateway.hosts import Context, Host
from pegboard.gateway.input_relay import EVERY_SERVER, InputRelay
from pegboard.gateway.notifications import Notifications
from pegboard.gateway.resources import Resources
from pegboard.servers.loop import detach
from pegboard.tools import Json, ToolResult
from pegboard.tools.coercion import decoded_arguments

CALLS = ("tools/call", "resources/read", "prompts/get")
CUT_OFF = (
    "The gateway shut down before this request had ended. "
    "The outcome is unknown: it may have taken effect, so check before repeating it."
)
FIRST_REVISION_WITH = {"audio": "2025-03-26", "resource_link": "2025-06-18"}


class Gateway(Server[Any]):
    """Build and run it on the board's loop."""

    def __init__(self, board: Board, options: Options) -> None:
        self.options = options
        self.closing = False
        self._in_flight: set[anyio.CancelScope] = set()
        self._indexed: object = None
        self._front = BoardView(board, options)
        self._rounds = InputRelay(board.calls, options)
        self._shelves = shelves = Resources(self._front, self._rounds, prefix=options.prefix)
        self._notices = notices = Notifications(self._front, shelves)
        super().__init__("pegboard", version=__version__, get_tool_input_schema=self._input_schema)
        self.middleware = [self._admit]  # In place of the SDK's spans: the call path makes its own.
        page = types.PaginatedRequestParams
        handlers: dict[str, tuple[Any, Any]] = {
            "tools/list": (page, self._list_tools),
            "tools/call": (types.CallToolRequestParams, self._call_tool),
            "resources/list": (page, shelves.list_resources),
            "resources/templates/list": (page, shelves.list_templates),
            "resources/read": (types.ReadResourceRequestParams, shelves.read_resource),
            "prompts/list": (page, shelves.list_prompts),
            "prompts/get": (types.GetPromptRequestParams, shelves.get_prompt),
            "completion/complete": (types.CompleteRequestParams, shelves.complete),
            "logging/setLevel": (types.SetLevelRequestParams, _set_log_level),
            "subscriptions/listen": (types.SubscriptionsListenRequestParams, notices.listen),
        }
        if not options.stateless:
            handlers["resources/subscribe"] = types.SubscribeRequestParams, notices.subscribe
            handlers["resources/unsubscribe"] = types.UnsubscribeRequestParams, notices.unsubscribe
        for method, (params, handler) in handlers.items():
            self.add_request_handler(method, params, handler)
        self.add_notification_handler("notifications/initialized", types.NotificationParams, notices.greet)
        self.add_notification_handler("notifications/roots/list_changed", types.NotificationParams, _forget_roots)

    def get_capabilities(self, *_: Any, protocol_version: str | None = None, **__: Any) -> types.ServerCapabilities:
        told = not self.options.stateless
        mark = {cycles.CAPABILITY: {"boards": self._front.boards}}
        return super().get_capabilities(NotificationOptions(told, told, told), mark, protocol_version=protocol_version)

    async def drain(self, seconds: float) -> None:
        """Take no more calls, and wait for those under way. Any that outlast the wait are answered with an error."""
        self.closing = True
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._in_flight or not all(parked.task.done() for parked in self._rounds.parked.values()):
                    await asyncio.sleep(0.02)
        for call in self._in_flight:
            call.cancel()
        self._rounds.drop_parked()
        self._notices.streams.close()

    async def _admit(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        if ctx.method in ("initialize", "server/discover"):
            await self._front.settle(HANDSHAKE_SECONDS)
            self.instructions = self._front.menu.instructions or None
        if ctx.method not in CALLS:
            return await call_next(ctx)
        if ctx.method == "tools/call" and ctx.params and "arguments" in ctx.params:
            # Some hosts pass on a model's arguments still encoded, which the SDK would refuse.
            ctx = replace(ctx, params={**ctx.params, "arguments": decoded_arguments(ctx.params["arguments"])})
        if reason := self._reason_to_refuse(ctx.params or {}):
            return _failure(reason, ctx)
        with anyio.CancelScope() as call:
            self._in_flight.add(call)
            try:
                return await call_next(ctx)
            finally:
                self._in_flight.remove(call)
        return _failure(CUT_OFF, ctx)

    def _reason_to_refuse(self, params: Mapping[str, Any]) -> str | None:
        if str(params.get("requestState")) in self._rounds.parked:  # It is under way already.
            return None
        if self.closing:
            return "The request was not run: the gateway is shutting down. Try again."
        if len(self._in_flight) + len(self._rounds.parked) >= (limit := self.options.max_calls):
            return f"The request was not run: the gateway is at its limit (--max-calls {limit}). Try again."
        return None

    def _input_schema(self, name: str) -> Json | None:
        tool = self._front.menu.tools.get(name)
        return tool.input_schema if tool else None

    async def _list_tools(self, ctx: Context, _: object) -> types.ListToolsResult:
        await self._front.settle(LISTING_SECONDS)
        menu = self._front.menu
        if menu.searching and self._indexed is not menu:  # So that the index is ready by the first search.
            self._indexed = menu
            detach(self._front.board.asuggest("tools"))
        return types.ListToolsResult(tools=menu.definitions)

    async def _call_tool(self, ctx: Context, params: types.CallToolRequestParams) -> Json:
        call = self._real_call(params)
        if self._front.catalog.known.find(call.name) is None and call.name not in self._front.menu.tools:
            await self._front.settle(LISTING_SECONDS)
            call = self._real_call(params)
        tool = self._front.board.find_tool(call.name)
        if tool and not tool.read_only and self.options.reads_only:
            refusal = f"{tool.name} was not run: it may change things, and this gateway has no PEGBOARD_TOKEN."
            return _failure(refusal, ctx)
        server = tool.server if tool else EVERY_SERVER if call.name == RUN_CODE.name else None

        async def run(visit: HostRequest) -> Json:
            result = await visit.calls.arun(visit.on_behalf(call))
            if tool and tool.server:
                self._shelves.note_links(tool.server, result.content)
            return _for_host(result, ctx)

        return await self._rounds.carry(ctx, server, run)

    def _real_call(self, params: types.CallToolRequestParams) -> Call:
        name = self._front.menu.board_name(params.name)
        return unwrap(Call(name, params.arguments or {}, origin="host", reads_only=self.options.reads_only))


async def _set_log_level(ctx: Context, params: types.SetLevelRequestParams) -> Json:
    Host.of(ctx).log_level = params.level
    return {}


async def _forget_roots(ctx: Context, _: object) -> None:
    await Host.of(ctx).forget_roots()


def _failure(reason: str, ctx: Context) -> Json:
    """An error result, which a model gets to read. Only a tool call has those."""
    if ctx.method != "tools/call":
        raise MCPError(types.INTERNAL_ERROR, reason)
    return _for_host(ToolResult.error(reason), ctx)


def _for_host(result: ToolResult, ctx: Context) -> Json:
    """A result in the forms that the host's revision has."""
    wire = result.to_wire()
    if Host.of(ctx).modern:
        return wire | {"resultType": "complete"}
    wire["content"] = [
        block if ctx.protocol_version >= FIRST_REVISION_WITH.get(block["type"], "") else _in_words(ToolResult([block]))
        for block in wire["content"]
    ]
    if result.data is not None and not wire["content"]:
        wire["content"] = [_in_words(result)]
    if not isinstance(result.data, dict | None):
        wire["structuredContent"] = {"result": result.data}
    return wire


def _in_words(result: ToolResult) -> Json:
    return {"type": "text", "text": result.text}
