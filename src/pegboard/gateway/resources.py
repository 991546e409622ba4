"""Servers' resources and prompts. A resource keeps its URI; a prompt is named as a tool is."""

import asyncio
import time
from collections import Counter
from functools import partial

import mcp_types as types
from mcp.shared.exceptions import MCPError

from pegboard.board import resources
from pegboard.board.sync_async import run_async
from pegboard.errors import ConfigError, ServerError
from pegboard.gateway.board_view import LISTING_SECONDS, BoardView
from pegboard.gateway.host_request import HostRequest
from pegboard.gateway.hosts import Context
from pegboard.gateway.input_relay import InputRelay
from pegboard.gateway.tool_list import NAME_LIMIT
from pegboard.servers import Server
from pegboard.servers.loop import detach
from pegboard.tools import Json
from pegboard.tools.names import assign_names

MAX_LINKS = 10_000
LEGACY_NOT_FOUND = -32002


class Resources:
    def __init__(self, front: BoardView, rounds: InputRelay, *, prefix: bool) -> None:
        self._front, self._rounds, self._prefix = front, rounds, prefix
        self._prompts: dict[str, Json] = {}
        self._links: dict[str, str] = {}

    def note_links(self, server: str, content: list[Json]) -> None:
        """A result may link to a resource that no list has, and only its own server can read that."""
        for block in content:
            if block["type"] == "resource_link":
                self._links[block["uri"]] = server
                if len(self._links) > MAX_LINKS:
                    del self._links[next(iter(self._links))]

    async def owner(self, uri: str) -> str:
        try:
            return self._links.get(uri) or await run_async(partial(resources.owner, self._front.catalog, uri))
        except ConfigError as error:
            raise MCPError(types.INVALID_PARAMS, str(error), {"uri": uri}) from None

    async def list_resources(self, ctx: Context, _: object) -> types.ListResourcesResult:
        found = await self._collect("resources", Server.list_resources)
        return types.ListResourcesResult.model_validate({"resources": found})

    async def list_templates(self, ctx: Context, _: object) -> types.ListResourceTemplatesResult:
        found = await self._collect("resources", Server.list_resource_templates)
        return types.ListResourceTemplatesResult.model_validate({"resourceTemplates": found})

    async def read_resource(self, ctx: Context, params: types.ReadResourceRequestParams) -> Json:
        uri, server = params.uri, await self.owner(params.uri)

        async def read(visit: HostRequest) -> Json:
            try:
                contents = await visit.calls.catalog.server(server).read_resource(uri, listener=visit.listener)
            except ServerError as error:
                raise _refusal(error, visit, {"uri": uri}) from None
            return {"resultType": "complete", "contents": contents, "ttlMs": 0, "cacheScope": "private"}

        return await self._rounds.carry(ctx, server, read)

    async def list_prompts(self, ctx: Context, _: object) -> types.ListPromptsResult:
        await self._name_prompts()
        named = [prompt | {"name": name} for name, prompt in self._prompts.items()]
        return types.ListPromptsResult.model_validate({"prompts": named})

    async def get_prompt(self, ctx: Context, params: types.GetPromptRequestParams) -> Json:
        prompt = await self._prompt(params.name)

        async def get(visit: HostRequest) -> Json:
            server = visit.calls.catalog.server(prompt["server"])
            try:
                found = await server.get_prompt(prompt["name"], params.arguments, listener=visit.listener)
            except ServerError as error:
                raise _refusal(error, visit) from None
            return {"resultType": "complete", **found}

        return await self._rounds.carry(ctx, prompt["server"], get)

    async def complete(self, ctx: Context, params: types.CompleteRequestParams) -> types.CompleteResult:
        if isinstance(params.ref, types.PromptReference):
            prompt = await self._prompt(params.ref.name)
            server, ref = prompt["server"], {"type": "ref/prompt", "name": prompt["name"]}
        else:
            server, ref = await self.owner(params.ref.uri), {"type": "ref/resource", "uri": params.ref.uri}
        filled = params.context.arguments if params.context else None
        try:
            found = await self._front.catalog.server(server).complete(ref, params.argument.model_dump(), filled)
        except ServerError as error:
            raise MCPError(types.INTERNAL_ERROR, str(error)) from None
        return types.CompleteResult.model_validate({"completion": found})

    async def _collect(self, kind: str, fetch: resources.Fetch) -> list[Json]:
        """Every server's items. Hosts ask as they connect, so those of one that is slow to start come as a change."""

        def announce(server: Server, fetching: asyncio.Task[list[Json]]) -> None:
            if fetching.result():
                server.on_list_changed(kind)

        catalog, deadline = self._front.catalog, time.monotonic() + LISTING_SECONDS
        await self._front.settle(LISTING_SECONDS)
        servers = map(catalog.server, catalog.known.offering(kind))
        fetches = {server: detach(resources.items_of(server, kind, fetch)) for server in servers}
        if fetches:
            await asyncio.wait(fetches.values(), timeout=max(deadline - time.monotonic(), 1))
        found = []
        for server, fetching in fetches.items():
            if server.starting and not fetching.done():
                fetching.add_done_callback(partial(announce, server))
            else:
                found += await fetching
        return found

    async def _name_prompts(self) -> None:
        found = await self._collect("prompts", Server.list_prompts)
        owners = Counter(prompt["name"] for prompt in found)
        wishes = [(p["server"] if self._prefix or owners[p["name"]] > 1 else None, p["name"]) for p in found]
        self._prompts = dict(zip(assign_names(wishes, NAME_LIMIT), found, strict=True))

    async def _prompt(self, name: str) -> Json:
        """The prompt of this name, or the only one whose server knows it by this name."""
        if name not in self._prompts:
            await self._name_prompts()
        if name in self._prompts:
            return self._prompts[name]
        if len(alike := [prompt for prompt in self._prompts.values() if prompt["name"] == name]) == 1:
            return alike[0]
        raise MCPError(types.INVALID_PARAMS, f"There is no prompt named {name!r}. List the prompts for their names.")


def _refusal(error: ServerError, visit: HostRequest, data: Json | None = None) -> MCPError:
    """The failure under the server's own code, where it gave one."""
    code = visit.relay.error["code"] if visit.relay.error else types.INTERNAL_ERROR
    if code == LEGACY_NOT_FOUND and visit.host.modern:
        code = types.INVALID_PARAMS
    # The codes of a lost connection would make the host believe that it has lost its own.
    lost = code in (types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT)
    return MCPError(types.INTERNAL_ERROR if lost else code, str(error), data)
