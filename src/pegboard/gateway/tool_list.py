"""The tool list that hosts are shown: names that they can use, and definitions that they accept."""

import mcp_types as types
from mcp_types.methods import serialize_server_result
from mcp_types.version import LATEST_HANDSHAKE_VERSION
from pydantic import ValidationError

from pegboard.board import HostToolset
from pegboard.tools import Tool
from pegboard.tools.formats import export
from pegboard.tools.interaction import app_uri, is_for_apps_only
from pegboard.tools.names import HOST_NAME_LIMIT, assign_names


class ToolList:
    """The tools and instructions that a host is shown at one moment.

    `tools` maps the names that the host sees to the board's tools, and `definitions` holds them in MCP's form.
    """

    def __init__(self, toolset: HostToolset, *, prefix: bool, to_board: bool = False) -> None:
        offer = toolset.offer(to_board=to_board)
        self.searching, self.instructions, self._all_tools = offer.searching, offer.instructions, offer.all_tools

        def preferred_name(tool: Tool) -> tuple[str | None, str]:
            # An app's page calls its tools by the names that its server gave them.
            if (not prefix or is_for_apps_only(tool)) and toolset.can_drop_prefix(tool):
                return None, tool.remote_name
            if len(tool.name) <= HOST_NAME_LIMIT:
                return None, tool.name
            return tool.server, tool.remote_name  # From these two, `assign_names` makes a shorter name.

        names = assign_names([preferred_name(tool) for tool in offer.tools], HOST_NAME_LIMIT)
        self.tools = dict(zip(names, offer.tools, strict=True))
        self.definitions = [_definition(name, tool) for name, tool in self.tools.items()]

    def app_server(self, uri: str) -> str | None:
        """Return the one server whose tools show the app with this URI. It need not list that among its resources."""
        servers = {tool.server for tool in self.tools.values() if app_uri(tool) == uri}
        return servers.pop() if len(servers) == 1 else None

    def differs_from(self, other: "ToolList") -> bool:
        """Whether any host would be shown something else. One that is a board is shown the unlisted tools too."""
        return self.definitions != other.definitions or self._all_tools != other._all_tools

    def board_name(self, name: str) -> str:
        """Translate a name that the host was shown to the tool's name on the board. Any other name is unchanged."""
        return self.tools[name].name if name in self.tools else name


def _definition(name: str, tool: Tool) -> types.Tool:
    """Return the most faithful definition that is valid MCP, since a host refuses the whole list for one bad tool.

    That is the server's own schema, or else the portable schema, or else the portable schema with no optional fields.
    """
    # The output schema is left out. Clients reject a result that does not match it, as a large result's preview cannot.
    portable = {key: value for key, value in export(tool, "mcp").items() if key != "outputSchema"} | {"name": name}
    properties = tool.input_schema.get("properties", {})
    if isinstance(properties, dict) and all(isinstance(schema, dict) for schema in properties.values()):
        original = portable | {"inputSchema": tool.input_schema}
    else:
        original = portable
    for form in (original, portable):
        try:
            serialize_server_result("tools/list", LATEST_HANDSHAKE_VERSION, {"tools": [form]})
            return types.Tool.model_validate(form)
        except ValidationError:
            continue
    minimal = {key: portable[key] for key in ("name", "description", "inputSchema")}
    return types.Tool.model_validate(minimal | {"annotations": {"readOnlyHint": tool.read_only}})
