"""The tools that a board gives a model for using the board itself. `meta_tool_handlers` runs them."""

from collections.abc import Mapping
from dataclasses import replace

from pegboard.board import run_code
from pegboard.board.call import Call
from pegboard.tools import Json, Tool
from pegboard.tools.coercion import decoded_arguments


def _tool(name: str, description: str, required: Json, optional: Json, *, read_only: bool = True) -> Tool:
    schema = {"type": "object", "properties": required | optional, "required": list(required)}
    return Tool(name=name, remote_name=name, description=description, input_schema=schema, read_only=read_only)


_TEXT = {"type": "string"}
_ARGUMENTS = {"arguments": {"type": "object", "additionalProperties": True}}

SEARCH_TOOLS = _tool(
    "search_tools",
    "Find more tools. Say what you need to do in a few words; you get the signatures of the best matches. "
    "Give one tool's exact name to get its whole description and schema.",
    {"query": _TEXT},
    {"limit": {"type": "integer", "minimum": 1, "maximum": 20, "default": 5}},
)
CALL_TOOL = _tool(
    "call_tool",
    "Call a tool that was suggested or found, by its exact name, with the arguments of its signature.",
    {"name": _TEXT},
    _ARGUMENTS,
    read_only=False,
)
CALL_READ_TOOL = _tool(
    "call_read_tool",
    "Call a tool that search_tools marked read-only. Use this rather than call_tool whenever you can.",
    {"name": _TEXT},
    _ARGUMENTS,
)
RUN_CODE = _tool("run_code", run_code.DESCRIPTION, {"code": _TEXT}, {})
READ_RESULT = _tool(
    "read_result",
    "Read a result that was too large to show, by its id: the parts that match a query, or a page from an offset.",
    {"id": _TEXT},
    {"query": _TEXT, "offset": {"type": "integer", "minimum": 0}},
)
READ_RESOURCE = _tool(
    "read_resource",
    "Read a server's resource by its URI. With no URI, list the resources.",
    {},
    {"server": _TEXT, "uri": _TEXT},
)

GENERIC = {CALL_TOOL.name, CALL_READ_TOOL.name}
"""The names of the tools that call another tool."""
RESERVED = {tool.name for tool in (SEARCH_TOOLS, CALL_TOOL, CALL_READ_TOOL, READ_RESULT)}
"""The names that no function may take, because results and hints refer to them."""


def unwrap(call: Call) -> Call:
    """The call that a `call_tool` stands for, so that policy and traces see that. A malformed one is left as it is."""
    while call.name in GENERIC and (target := target_of(call.arguments)):
        reads_only = call.reads_only or call.name == CALL_READ_TOOL.name
        call = replace(call, name=target[0], arguments=target[1], reads_only=reads_only, is_wrapped=True)
    return call


def target_of(given: object) -> tuple[str, Json] | None:
    """The name and the arguments that a call of `call_tool` stands for, or None if it is malformed."""
    beside = dict(given) if isinstance(given := decoded_arguments(given), Mapping) else {}
    name, arguments = beside.pop("name", None), beside.pop("arguments", None)
    # Models also put the arguments in a string, or beside the name. Without them, a tool would run on its defaults.
    arguments = decoded_arguments(arguments) or beside
    return (name, arguments) if name and isinstance(name, str) and isinstance(arguments, dict) else None
