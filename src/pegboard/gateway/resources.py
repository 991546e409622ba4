"""The servers' resources and prompts, as hosts see them."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial

import mcp_types as types
from mcp.shared.exceptions import MCPError

from pegboard.errors import ConfigError, ServerError
from pegboard.gateway.board_view import LISTING_SECONDS, BoardView
from pegboard.gateway.host_request import HostRequest
from pegboard.gateway.hosts import Context
from pegboard.gateway.input_relay import InputRelay
from pegboard.servers import Server
from pegboard.servers.loop import detach
from pegboard.tools import Json
from pegboard.tools.names import HOST_NAME_LIMIT, assign_names

MAX_LINKS = 10_000
LEGACY_RESOURCE_NOT_FOUND = -32002


class Resources:
    """Handles the requests for resources, prompts and completions, by sending each to the server that it belongs to.

    A resource keeps its URI. A prompt gets its server's name as a prefix, as a tool does.
    """

    def __init__(self, view: BoardView, relay: InputRelay, *, prefix: bool) -> None:
        self._view, self._relay, self._prefix = view, relay, prefix
        self._prompts: dict[str, Json] = {}
        self._link_owners: dict[str, str] = {}

    def remember_links(self, server: str, content: list[Json]) -> None:
        """Record the resources that a tool's result links to, since they may be in no server's list."""
        for block in content:
            if block["type"] == "resource_link":
                self._link_owners[block["uri"]] = server
                if len(self._link_owners) > MAX_LINKS:
                    del self._link_owners[next(iter(self._link_owners))]

    def forget_prompts(self) -> None:
        """Drop the prompts that were listed, because the user may no longer have them."""
        self._prompts = {}

    async def owner(self, uri: str) -> str:
        """Return the name of the server that has this resource, or raise `MCPError`."""
        directory = self._view.directory
        linked = self._link_owners.get(uri) or (uri.startswith("ui://") and self._view.tool_list.app_server(uri))
        if linked and directory.may_read_resources(linked):
            return linked
        try:
            return await directory.aresource_owner(uri)
        except ConfigError as error:
            raise MCPError(types.INVALID_PARAMS, str(error), {"uri": uri}) from None

    async def list_resources(self, ctx: Context, _: object) -> types.ListResourcesResult:
        """Handle `resources/list`, with the resources of every server."""
        found = await self._collect("resources", lambda each: each.list_resources(stored=True))
        return types.ListResourcesResult.model_validate({"resources": found})

    async def list_templates(self, ctx: Context, _: object) -> types.ListResourceTemplatesResult:
        """Handle `resources/templates/list`, with the templates of every server."""
        found = await self._collect("resources", lambda each: each.list_resource_templates(stored=True))
        return types.ListResourceTemplatesResult.model_validate({"resourceTemplates": found})

    async def read_resource(self, ctx: Context, params: types.ReadResourceRequestParams) -> Json:
        """Handle `resources/read`."""
        uri, server = params.uri, await self.owner(params.uri)

        async def read(request: HostRequest) -> Json:
            try:
                owner = request.toolset.directory.server(server)
                contents = await owner.read_resource(uri, listener=request.listener())
            except ServerError as error:
                raise _to_mcp_error(error, request, {"uri": uri}) from None
            return {"resultType": "complete", "contents": contents, "ttlMs": 0, "cacheScope": "private"}

        return await self._relay.run(ctx, server, read)

    async def list_prompts(self, ctx: Context, _: object) -> types.ListPromptsResult:
        """Handle `prompts/list`, with the prompts of every server."""
        await self._refresh_prompts()
        named = [prompt | {"name": name} for name, prompt in self._prompts.items()]
        return types.ListPromptsResult.model_validate({"prompts": named})

    async def get_prompt(self, ctx: Context, params: types.GetPromptRequestParams) -> Json:
        """Handle `prompts/get`."""
        prompt = await self._find_prompt(params.name)

        async def get(request: HostRequest) -> Json:
            server = request.toolset.directory.server(prompt["server"])
            try:
                found = await server.get_prompt(prompt["name"], params.arguments, listener=request.listener())
            except ServerError as error:
                raise _to_mcp_error(error, request) from None
            return {"resultType": "complete", **found}

        return await self._relay.run(ctx, prompt["server"], get)

    async def complete(self, ctx: Context, params: types.CompleteRequestParams) -> types.CompleteResult:
        """Handle `completion/complete`, for an argument of a prompt or of a resource template."""
        if isinstance(params.ref, types.PromptReference):
            prompt = await self._find_prompt(params.ref.name)
            server, ref = prompt["server"], {"type": "ref/prompt", "name": prompt["name"]}
        else:
            server, ref = await self.owner(params.ref.uri), {"type": "ref/resource", "uri": params.ref.uri}
        other_arguments = params.context.arguments if params.context else None
        try:
            found = await self._view.directory.server(server).complete(
                ref, params.argument.model_dump(), other_arguments
            )
        except ServerError as error:
            raise MCPError(types.INTERNAL_ERROR, str(error)) from None
        return types.CompleteResult.model_validate({"completion": found})

    async def _collect(self, kind: str, fetch: Callable[[Server], Awaitable[list[Json]]]) -> list[Json]:
        """Return the resources or prompts of every server that has that kind.

        A server that is still starting at the deadline is left out. Hosts are notified once it answers.
        """

        def announce(server: Server, fetching: asyncio.Task[list[Json]]) -> None:
            if fetching.result():
                server.on_list_changed(kind)

        directory = self._view.directory
        deadline = time.monotonic() + LISTING_SECONDS
        await self._view.wait_for_servers()
        fetches = {
            directory.server(name): detach(directory.afetch_items(name, kind, fetch))
            for name in directory.offering(kind)
        }
        if fetches:
            await asyncio.wait(fetches.values(), timeout=max(deadline - time.monotonic(), 1))
        found = []
        for server, fetching in fetches.items():
            if server.starting and not fetching.done():
                fetching.add_done_callback(partial(announce, server))
            else:
                found += await fetching
        return found

    async def _refresh_prompts(self, *, stored: bool = True) -> None:
        directory = None
        while directory is not self._view.directory:  # Again, if the user's access changes meanwhile.
            directory = self._view.directory
            found = await self._collect("prompts", lambda each: each.list_prompts(stored=stored))
        name_counts = Counter(prompt["name"] for prompt in found)

        def preferred_name(prompt: Json) -> tuple[str | None, str]:
            needs_prefix = self._prefix or name_counts[prompt["name"]] > 1
            return prompt["server"] if needs_prefix else None, prompt["name"]

        names = assign_names([preferred_name(prompt) for prompt in found], HOST_NAME_LIMIT)
        self._prompts = dict(zip(names, found, strict=True))

    async def _find_prompt(self, name: str) -> Json:
        """Return the prompt with this name, or the only one whose server knows it by this name."""
        for stored in (True, False):  # Servers are started to be asked only if no stored list has it.
            if name not in self._prompts:
                await self._refresh_prompts(stored=stored)
            if name in self._prompts:
                return self._prompts[name]
            matches = [prompt for prompt in self._prompts.values() if prompt["name"] == name]
            if len(matches) == 1:
                return matches[0]
        raise MCPError(types.INVALID_PARAMS, f"There is no prompt named {name!r}. List the prompts for their names.")


def _to_mcp_error(error: ServerError, request: HostRequest, data: Json | None = None) -> MCPError:
    """Convert a server's failure to an error for the host, keeping the server's own code where it gave one."""
    code = request.relay.error["code"] if request.relay.error else types.INTERNAL_ERROR
    if code == LEGACY_RESOURCE_NOT_FOUND and request.host.is_modern:
        code = types.INVALID_PARAMS
    # Passed on, these two codes would make the host think that its connection to the gateway had failed.
    is_connection_error = code in (types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT)
    return MCPError(types.INTERNAL_ERROR if is_connection_error else code, str(error), data)
