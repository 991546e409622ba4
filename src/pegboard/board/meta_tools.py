"""The tools that a board gives a model for using the board itself."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from pegboard.board import cancellation, resources, run_code, run_code_fork
from pegboard.board.addresses import addresses_sent_in, host_of
from pegboard.board.call import Call
from pegboard.board.sync_async import Caller
from pegboard.board.transcript import SCRIPT, Exchange
from pegboard.errors import ArgumentError, ConfigError
from pegboard.tools import Json, Tool, ToolResult
from pegboard.tools.coercion import decoded_arguments

if TYPE_CHECKING:
    from pegboard.board.call_path import CallPath


def _tool(name: str, description: str, required: Json, optional: Json, *, read_only: bool = True) -> Tool:
    schema = {"type": "object", "properties": required | optional, "required": list(required)}
    return Tool(name=name, remote_name=name, description=description, input_schema=schema, read_only=read_only)


_TEXT = {"type": "string"}
_ARGUMENTS = {"arguments": {"type": "object", "additionalProperties": True}}

SEARCH_TOOLS = _tool(
    "search_tools",
    "Find more tools. Say what you need to do in a few words; you get the signatures of the best matches.",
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
RESERVED = {tool.name for tool in (SEARCH_TOOLS, CALL_TOOL, CALL_READ_TOOL, READ_RESULT)}
"""Results and hints speak of these, so no function may take their names. The others give way to a function."""


@dataclass(frozen=True)
class Builtin:
    tool: Tool
    run: Callable[["CallPath", Call, Json, Caller], Awaitable[ToolResult]]


def find(path: "CallPath", name: str) -> Builtin | None:
    if name in path.catalog.known.pegs or (name == RUN_CODE.name and path.run_code is False):
        return None
    return _BUILTINS.get(name)


def unwrap(call: Call) -> Call:
    """The real call inside `call_tool`, so that policy and traces see it. A malformed one is left to fail."""
    while call.name in GENERIC and (target := target_of(call.arguments)):
        reads_only = call.reads_only or call.name == CALL_READ_TOOL.name
        call = replace(call, name=target[0], arguments=target[1], reads_only=reads_only)
    return call


def target_of(given: object) -> tuple[str, Json] | None:
    """The name and the arguments that a call of `call_tool` stands for, or None if it is malformed."""
    beside = dict(given) if isinstance(given := decoded_arguments(given), Mapping) else {}
    name, arguments = beside.pop("name", None), beside.pop("arguments", None)
    # Models also put the arguments in a string, or beside the name. Without them, a tool would run on its defaults.
    arguments = decoded_arguments(arguments) or beside
    return (name, arguments) if name and isinstance(name, str) and isinstance(arguments, dict) else None


async def _malformed(path: "CallPath", call: Call, arguments: Json, caller: Caller) -> ToolResult:
    raise ArgumentError(f'{call.name} takes {{"name": "the_tool", "arguments": {{...}}}}.')


async def _search_tools(path: "CallPath", call: Call, arguments: Json, caller: Caller) -> ToolResult:
    for server in path.catalog.late:
        if server.name.casefold() in arguments["query"].casefold():
            await caller.on_board_loop(server.start())
    listing = await path.catalog.complete(caller, patient=False)
    hits = await caller.block(listing.search, arguments["query"], arguments.get("limit", 5), wait=False)
    found = listing.describe(hits, mark_reads=call.origin == "host")
    return ToolResult.of(found or "No tool matches. Try other words.")


async def _read_result(path: "CallPath", call: Call, arguments: Json, caller: Caller) -> ToolResult:
    def read() -> ToolResult:
        from pegboard.search import excerpts

        id, budget = arguments["id"], path.results.budget(call)
        stored = path.results.get(id, call, path.catalog.user)
        if call.origin == "script" and arguments.keys() == {"id"}:
            return replace(stored, is_error=False)
        query, offset = arguments.get("query"), arguments.get("offset", 0)
        return ToolResult.of(excerpts.read(stored.model_text, id, query=query, offset=offset, budget_tokens=budget))

    return await caller.block(read)


async def _read_resource(path: "CallPath", call: Call, arguments: Json, caller: Caller) -> ToolResult:
    server, uri = arguments.get("server"), arguments.get("uri")
    try:
        if uri:
            await _check_address(path, call, uri, server, caller)
            return await resources.read_resource(path.catalog, uri, server, caller)
        found = await resources.list_resources(path.catalog, server, caller)
    except ConfigError as error:
        raise ArgumentError(str(error)) from error
    return ToolResult.of("\n".join(map(resources.describe, found)) or "There are no resources.")


async def _check_address(path: "CallPath", call: Call, uri: str, server: str | None, caller: Caller) -> None:
    """A server may fetch a URI that is a web address. A host that it lists itself is no choice of the model's."""
    if not (call.exposure and (addresses := addresses_sent_in(uri))) or path.policy.names(READ_RESOURCE):
        return
    if hosts := (await caller.block(call.exposure)).hosts_at_risk(READ_RESOURCE.name, addresses):
        listed = await resources.list_resources(path.catalog, server, caller)
        if unlisted := set(hosts) - {host_of(item.get("uri") or item["uriTemplate"]) for item in listed}:
            raise ArgumentError(
                f"{READ_RESOURCE.name} was not run: its address at {', '.join(sorted(unlisted))} came from neither the "
                "user nor a result, and could carry this conversation's private data out. The user can give the "
                f"address or its host, or pass --allow {READ_RESOURCE.name}."
            )


async def _run_code(path: "CallPath", call: Call, arguments: Json, caller: Caller) -> ToolResult:
    listing = await path.catalog.complete(caller, patient=False)
    tools = {tool.name: tool for tool in (*listing.tools, READ_RESULT)}
    exposure = await caller.block(call.exposure) if call.exposure else None
    private: set[str] = set()
    inner = Call("", origin="script", reads_only=True, durable=call.durable, roots=call.roots, host=call.host)
    inner.exposure = (lambda: exposure) if exposure else None

    def call_tool(name: str, arguments: Json) -> ToolResult:
        cancellation.check()
        result = caller.from_thread(partial(path.take, replace(inner, name=name, arguments=arguments)))
        if exposure:
            private.update(exposure.add(Exchange(name, arguments, result.model_text, result.is_error)))
        return result

    def run() -> ToolResult:
        result = run_code_fork.run_script(arguments["code"], tools, call_tool)
        if exposure is None:
            return result
        return replace(result, meta={SCRIPT: {"private": sorted(private), "composed": exposure.composes(result.text)}})

    ended = cancellation.Stop()
    try:
        with cancellation.obeying(ended):
            return await caller.block_apart(run)
    finally:
        ended.set()  # After a cancel the script's thread lives on.


_BUILTINS = {
    builtin.tool.name: builtin
    for builtin in (
        Builtin(SEARCH_TOOLS, _search_tools),
        Builtin(CALL_TOOL, _malformed),
        Builtin(CALL_READ_TOOL, _malformed),
        Builtin(RUN_CODE, _run_code),
        Builtin(READ_RESULT, _read_result),
        Builtin(READ_RESOURCE, _read_resource),
    )
}
