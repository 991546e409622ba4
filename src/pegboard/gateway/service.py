"""What the gateway serves to one user: tools, resources, prompts and notifications."""

from dataclasses import replace

import mcp_types as types
from mcp.shared.exceptions import MCPError

from pegboard.board import Board, Call
from pegboard.gateway import audit
from pegboard.gateway.approval import Approvals
from pegboard.gateway.board_view import BoardView
from pegboard.gateway.host_request import HostRequest
from pegboard.gateway.hosts import Context, Host
from pegboard.gateway.input_relay import EVERY_SERVER, InputRelay
from pegboard.gateway.notifications import Notifications
from pegboard.gateway.options import Options
from pegboard.gateway.resources import Resources
from pegboard.gateway.tool_list import ToolList
from pegboard.servers.loop import detach
from pegboard.tools import Json, ToolResult

# The kinds of content that early revisions lack. A revision is a date, so revisions can be compared as text.
FIRST_REVISION_WITH = {"audio": "2025-03-26", "resource_link": "2025-06-18"}


class Service:
    """Handles the requests of one user's hosts. Build it and use it on the board's loop.

    Whatever the gateway keeps between requests is kept here, so that no other user's request can reach it.
    """

    def __init__(self, board: Board, options: Options) -> None:
        self._options = options
        self._indexed: ToolList | None = None
        self._approvals = Approvals() if options.ask else None
        self.view = BoardView(board, options)
        self.relay = InputRelay(self.view.toolset, options)
        self.resources = Resources(self.view, self.relay, prefix=options.prefix)
        self.notifications = Notifications(self.view, self.resources)

    def use(self, board: Board) -> None:
        """Serve another view for the same user from now on, and notify the hosts. Calls in flight go on."""
        self.view.use(board)
        self.relay.use(self.view.toolset)
        self.resources.forget_prompts()
        self.notifications.publish_all()

    def refuse(self, reason: str, ctx: Context) -> Json:
        """Record that a request is not passed on, and answer it with the reason."""
        audit.mark_refused(self.view.board, ctx, reason)
        return failure(reason, ctx)

    def input_schema(self, name: str) -> Json | None:
        """Return the input schema of a listed tool, or None."""
        tool = self.view.tool_list.tools.get(name)
        return tool.input_schema if tool else None

    async def list_tools(self, ctx: Context, _: object) -> types.ListToolsResult:
        """Handle `tools/list`."""
        await self.view.wait_for_servers()
        tool_list = self.view.tool_list_for(Host.of(ctx))
        if tool_list.searching and self._indexed is not tool_list:
            self._indexed = tool_list
            detach(self.view.toolset.prepare_search())
        return types.ListToolsResult(tools=tool_list.definitions)

    async def call_tool(self, ctx: Context, params: types.CallToolRequestParams) -> Json:
        """Handle `tools/call`."""
        call = self._make_call(ctx, params)
        is_known = self.view.directory.find_tool(call.name) is not None or call.name in self.view.tool_list.tools
        if not is_known:  # Its server may still be starting.
            await self.view.wait_for_servers()
            call = self._make_call(ctx, params)
        tool = self.view.directory.find_tool(call.name)
        if tool and not tool.read_only and self._options.reads_only:
            refusal = f"{tool.name} was not run: it may change things, and this gateway has no PEGBOARD_TOKEN."
            return self.refuse(refusal, ctx)
        server = tool.server if tool else None
        if tool is None and self.view.toolset.is_script(call):
            server = EVERY_SERVER

        async def handle(request: HostRequest) -> Json:
            result = await (self._approvals.run(request, call) if self._approvals else request.run(call))
            if tool and tool.server:
                self.resources.remember_links(tool.server, result.content)
            return _to_host_result(result, ctx)

        return await self.relay.run(ctx, server, handle)

    def _make_call(self, ctx: Context, params: types.CallToolRequestParams) -> Call:
        host = Host.of(ctx)
        name = self.view.tool_list_for(host).board_name(params.name)
        call = self.view.toolset.make_call(name, params.arguments or {})
        return replace(call, is_bounded=False) if host.is_board else call


def failure(reason: str, ctx: Context) -> Json:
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
