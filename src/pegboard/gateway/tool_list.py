"""What a host is shown of a board at one moment: tools, under names that it can use, and instructions."""

from collections import Counter
from dataclasses import replace

import mcp_types as types
from mcp_types.methods import serialize_server_result
from mcp_types.version import LATEST_HANDSHAKE_VERSION
from pydantic import ValidationError

from pegboard.board import Offer
from pegboard.board.meta_tools import CALL_READ_TOOL, CALL_TOOL, READ_RESULT, RESERVED, RUN_CODE, SEARCH_TOOLS
from pegboard.tools import Tool
from pegboard.tools.formats import export
from pegboard.tools.names import assign_names

NAME_LIMIT = 48
"""Providers take 64 characters, and hosts put `mcp__pegboard__` or less in front."""

SEARCH_HINT = (
    "Most tools here are not listed. Find them with search_tools. Call those marked [read-only] with call_read_tool, "
    "and the others with call_tool. They come from: {servers}."
)
_CALL_TOOL = replace(
    CALL_TOOL,
    description="Call a tool that search_tools found and that may change things, with the arguments of its signature.",
)


class ToolList:
    def __init__(self, offer: Offer, *, all_tools: bool, prefix: bool, reads_only: bool) -> None:
        self.listing = listing = offer.listing
        self.searching = offer.searching and not all_tools
        if self.searching:
            shown = [SEARCH_TOOLS, CALL_READ_TOOL, _CALL_TOOL, RUN_CODE, READ_RESULT]
            counts = Counter(tool.server for tool in listing.tools)
            servers = ", ".join(f"{server} ({count})" for server, count in counts.items())
            self.instructions = SEARCH_HINT.format(servers=servers)
        else:
            shown = [*(tool for tool in listing.tools if tool.read_only or not reads_only), READ_RESULT]
            self.instructions = listing.instructions(listing.catalogs)
        self.tools = dict(zip(self._names(shown, prefix), shown, strict=True))
        self.definitions = [_definition(name, tool) for name, tool in self.tools.items()]

    def board_name(self, name: str) -> str:
        return self.tools[name].name if name in self.tools else name

    def _names(self, tools: list[Tool], prefix: bool) -> list[str]:
        def wish(tool: Tool) -> tuple[str | None, str]:
            peg = self.listing.find(tool.remote_name)
            if not prefix and peg and peg.tool is tool and tool.remote_name not in RESERVED:
                return None, tool.remote_name
            return (None, tool.name) if len(tool.name) <= NAME_LIMIT else (tool.server, tool.remote_name)

        return assign_names([wish(tool) for tool in tools], NAME_LIMIT)


def _definition(name: str, tool: Tool) -> types.Tool:
    """A tool as its server gave it, or in its portable form if a host would refuse the whole list for it."""
    # Clients reject a result that lacks what the output schema promises, as the preview of a large one does.
    portable = {key: value for key, value in export(tool, "mcp").items() if key != "outputSchema"} | {"name": name}
    properties = tool.input_schema.get("properties", {})
    if isinstance(properties, dict) and all(isinstance(schema, dict) for schema in properties.values()):
        original = portable | {"inputSchema": tool.input_schema}
    else:
        original = portable
    plain = {key: portable[key] for key in ("name", "description", "inputSchema")}
    for form in (original, portable):
        try:
            serialize_server_result("tools/list", LATEST_HANDSHAKE_VERSION, {"tools": [form]})
            return types.Tool.model_validate(form)
        except ValidationError:
            continue
    return types.Tool.model_validate(plain | {"annotations": {"readOnlyHint": tool.read_only}})
