"""Running the board's own tools: `search_tools`, `run_code`, `read_result` and `read_resource`."""

from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from pegboard.board import cancellation, matches, resources, run_code_fork
from pegboard.board.addresses import addresses_sent_in, host_of
from pegboard.board.call import Call
from pegboard.board.large_results import LargeResults
from pegboard.board.meta_tools import CALL_READ_TOOL, CALL_TOOL, READ_RESOURCE, READ_RESULT, RUN_CODE, SEARCH_TOOLS
from pegboard.board.policy import Policy
from pegboard.board.registry import Registry
from pegboard.board.sync_async import Caller
from pegboard.board.transcript import SCRIPT, Exchange
from pegboard.errors import ArgumentError, ConfigError
from pegboard.servers import Listener
from pegboard.tools import Json, Tool, ToolResult


class MetaTool(NamedTuple):
    """One of the board's own tools, and the function that answers a call to it."""

    tool: Tool
    run: Callable[[Call, Json, Caller], Awaitable[ToolResult]]


@dataclass(frozen=True)
class MetaToolHandlers:
    """The board's own tools, for one user."""

    registry: Registry
    policy: Policy
    results: LargeResults
    allows_scripts: bool
    run_call: Callable[[Call, Caller], Coroutine[Any, Any, ToolResult]]
    """Sends one of a script's calls down the call path."""

    def find(self, name: str) -> MetaTool | None:
        """The board's own tool of this name, unless one of the user's tools has taken the name."""
        if name in self.registry.known.by_name:
            return None
        match name:
            case SEARCH_TOOLS.name:
                return MetaTool(SEARCH_TOOLS, self._search_tools)
            case READ_RESULT.name:
                return MetaTool(READ_RESULT, self._read_result)
            case READ_RESOURCE.name:
                return MetaTool(READ_RESOURCE, self._read_resource)
            case RUN_CODE.name if self.allows_scripts:
                return MetaTool(RUN_CODE, self._run_code)
            # A well-formed call to either of these two has been unwrapped before it gets here.
            case CALL_TOOL.name:
                return MetaTool(CALL_TOOL, self._malformed)
            case CALL_READ_TOOL.name:
                return MetaTool(CALL_READ_TOOL, self._malformed)
        return None

    async def _malformed(self, call: Call, arguments: Json, caller: Caller) -> ToolResult:
        raise ArgumentError(f'{call.name} takes {{"name": "the_tool", "arguments": {{...}}}}.')

    async def _search_tools(self, call: Call, arguments: Json, caller: Caller) -> ToolResult:
        for server in self.registry.still_starting:
            if server.name.casefold() in arguments["query"].casefold():
                await caller.on_board_loop(server.start())
        snapshot = await self.registry.complete(caller, wait_for_slow=False)
        hits = await caller.block(snapshot.search, arguments["query"], arguments.get("limit", 5), wait=False)
        found = matches.found(arguments["query"], hits, snapshot, mark_reads=call.origin == "host")
        return ToolResult.of(found or "No tool matches. Try other words.")

    async def _read_result(self, call: Call, arguments: Json, caller: Caller) -> ToolResult:
        def read() -> ToolResult:
            from pegboard.search import excerpts

            id, budget = arguments["id"], self.results.budget(call)
            stored = self.results.get(id, call, self.registry.user)
            if call.origin == "script" and arguments.keys() == {"id"}:
                return replace(stored, is_error=False)
            query, offset = arguments.get("query"), arguments.get("offset", 0)
            return ToolResult.of(excerpts.read(stored.model_text, id, query=query, offset=offset, budget_tokens=budget))

        return await caller.block(read)

    async def _read_resource(self, call: Call, arguments: Json, caller: Caller) -> ToolResult:
        server, uri = arguments.get("server"), arguments.get("uri")
        try:
            if uri:
                await self._check_address(call, uri, server, caller)
                return await resources.read_resource(self.registry, uri, server, caller)
            found = await resources.list_resources(self.registry, server, caller)
        except ConfigError as error:
            raise ArgumentError(str(error)) from error
        return ToolResult.of("\n".join(map(resources.describe, found)) or "There are no resources.")

    async def _check_address(self, call: Call, uri: str, server: str | None, caller: Caller) -> None:
        """Refuse a URI that could carry data out. A host that the server itself lists is not the model's choice."""
        if not (call.exposure and (addresses := addresses_sent_in(uri))) or self.policy.names_tool(READ_RESOURCE):
            return
        if hosts := (await caller.block(call.exposure)).hosts_at_risk(READ_RESOURCE.name, addresses):
            listed = await resources.list_resources(self.registry, server, caller)
            if unlisted := set(hosts) - {host_of(item.get("uri") or item["uriTemplate"]) for item in listed}:
                raise ArgumentError(
                    f"{READ_RESOURCE.name} was not run: its address at {', '.join(sorted(unlisted))} came from "
                    "neither the user nor a result, and could carry this conversation's private data out. The user "
                    f"can give the address or its host, or pass --allow {READ_RESOURCE.name}."
                )

    async def _run_code(self, call: Call, arguments: Json, caller: Caller) -> ToolResult:
        snapshot = await self.registry.complete(caller, wait_for_slow=False)
        tools = {tool.name: tool for tool in (*snapshot.tools, READ_RESULT)}
        exposure = await caller.block(call.exposure) if call.exposure else None
        private: set[str] = set()
        listener = Listener(roots=call.listener.roots, host=call.listener.host)
        inner = Call("", origin="script", id=call.id, reads_only=True, recovery=call.recovery, listener=listener)
        inner.thread_id, inner.context, inner.runtime = call.thread_id, call.context, call.runtime
        inner.graph = call.graph
        inner.exposure = (lambda: exposure) if exposure else None

        def call_tool(name: str, arguments: Json) -> ToolResult:
            cancellation.check()
            result = caller.from_thread(partial(self.run_call, replace(inner, name=name, arguments=arguments)))
            if exposure:
                private.update(exposure.add(Exchange(name, arguments, result.model_text, result.is_error)))
            return result

        def run() -> ToolResult:
            result = run_code_fork.run_script(arguments["code"], tools, call_tool)
            if exposure is None:
                return result
            return replace(
                result, meta={SCRIPT: {"private": sorted(private), "composed": exposure.composes(result.text)}}
            )

        ended = cancellation.Stop()
        try:
            with cancellation.obeying(ended):
                return await caller.block_in_own_pool(run)
        finally:
            ended.set()  # After a cancel the script's thread lives on.
