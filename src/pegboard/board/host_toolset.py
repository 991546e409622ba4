"""The board as an MCP host's model sees it, for the gateway."""

from collections import Counter
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Self

from pegboard.board.board import Board, toolset_core
from pegboard.board.call import Call
from pegboard.board.directory import ServerDirectory
from pegboard.board.meta_tools import CALL_READ_TOOL, CALL_TOOL, READ_RESULT, RESERVED, RUN_CODE, SEARCH_TOOLS, unwrap
from pegboard.board.offer import Offer
from pegboard.board.sync_async import run_async
from pegboard.servers import Listener
from pegboard.tools import Json, Tool, ToolResult
from pegboard.tools.interaction import needs_own_name

SEARCH_HINT = (
    "Most tools here are not listed. Find them with search_tools. Call those marked [read-only] with call_read_tool, "
    "and the others with call_tool. They come from: {servers}."
)
# A host approves calls by the tool's name. Reads have a generic tool of their own, so that it can allow just those.
_CALL_WRITE_TOOL = replace(
    CALL_TOOL,
    description="Call a tool that search_tools found and that may change things, with the arguments of its signature.",
)


class HostToolset:
    """The counterpart of `Toolset` for an MCP host. It has the same core, and takes one call at a time.

    The host keeps the conversation and asks its own user about writes, so no call waits for approval here. With
    `all_tools`, a large board is listed whole instead of behind the search tools. With `reads_only`, writes are hidden
    and refused.
    """

    def __init__(self, board: Board, *, all_tools: bool, reads_only: bool) -> None:
        self.directory = ServerDirectory(board)
        self._core = toolset_core(board)
        self._all_tools, self._reads_only = all_tools, reads_only

    def for_roots(self, roots: tuple[str, ...]) -> Self:
        """Return the same tools, on connections that offer these root URIs to their servers."""
        toolset = copy(self)
        toolset.directory, toolset._core = self.directory.for_roots(roots), self._core.for_roots(roots)
        return toolset

    # What the host is shown

    def offer(self, *, to_board: bool = False) -> Offer:
        """Return the tools and instructions to show, from what is known already. This starts no server.

        A host that is itself a board has its own search and stored results, so `to_board` gives just the tools.
        """
        offer = self._core.known_offer()
        allowed = [tool for tool in offer.all_tools if tool.read_only or not self._reads_only]
        if offer.searching and not (self._all_tools or to_board):
            pinned = {tool.name for tool in offer.tools}
            listed = [tool for tool in allowed if tool.name in pinned or needs_own_name(tool)]
            counts = Counter(tool.server for tool in offer.all_tools)
            servers = ", ".join(f"{server} ({count})" for server, count in counts.items())
            tools = (SEARCH_TOOLS, CALL_READ_TOOL, _CALL_WRITE_TOOL, RUN_CODE, READ_RESULT, *listed)
            return replace(offer, tools=tools, instructions=SEARCH_HINT.format(servers=servers))
        tools = tuple(allowed) if to_board else (*allowed, READ_RESULT)
        instructions = offer.snapshot.instructions(offer.snapshot.catalogs)
        return replace(offer, tools=tools, searching=False, instructions=instructions)

    def can_drop_prefix(self, tool: Tool) -> bool:
        """Whether the tool's name on its own server is enough to tell it from every other tool here."""
        return self._core.find_tool(tool.remote_name) is tool and tool.remote_name not in RESERVED

    async def list_missing_servers(self) -> None:
        """Start the servers whose tools are not known yet. Slow or failed ones go on trying in the background."""
        await run_async(self._core.offer)

    async def prepare_search(self) -> None:
        """Start building the search index, so that the first search need not wait for it."""
        await run_async(partial(self._core.search, "tools", 5))

    # Calls

    def make_call(self, name: str, arguments: Json) -> Call:
        """Build a host's call. A call of `call_tool` or `call_read_tool` becomes the call that it stands for."""
        return unwrap(Call(name, arguments, origin="host", reads_only=self._reads_only))

    def is_script(self, call: Call) -> bool:
        """Whether the call runs a script, which may go on to call any server."""
        return call.name == RUN_CODE.name

    async def run(self, call: Call, listener: Listener) -> ToolResult:
        """Run a call, and pass its progress, logs and questions to `listener`. A failure is an error result."""
        return await run_async(partial(self._core.run, replace(call, listener=listener)))
