"""Servers' resources and prompts. Lists are in MCP's wire form, each item with its `server`."""

import asyncio
from collections.abc import Awaitable, Callable

from pegboard.board.registry import Registry
from pegboard.board.sync_async import Caller
from pegboard.errors import ConfigError, ServerError
from pegboard.redaction.secrets import get_logger
from pegboard.servers import Server
from pegboard.tools import Json, ToolResult

log = get_logger(__name__)

Fetch = Callable[[Server], Awaitable[list[Json]]]


async def list_resources(registry: Registry, server: str | None, caller: Caller, *, stored: bool = False) -> list[Json]:
    """The resources and resource templates of one server, or of all. With `stored`, a stored list spares a start."""

    async def fetch(server: Server) -> list[Json]:
        return [*await server.list_resources(stored=stored), *await server.list_resource_templates(stored=stored)]

    return await _gather(registry, "resources", server, fetch, caller)


async def list_prompts(registry: Registry, server: str | None, caller: Caller) -> list[Json]:
    """The prompts of one server, or of all."""
    return await _gather(registry, "prompts", server, lambda each: each.list_prompts(), caller)


async def owner(registry: Registry, uri: str, caller: Caller) -> str:
    """The name of the one server that has this resource or template. Raises `ConfigError` for none or several."""

    def matches(item: Json) -> bool:
        from mcp.shared.uri_template import UriTemplate

        if "uri" in item or item["uriTemplate"] == uri:
            return uri in (item.get("uri"), item.get("uriTemplate"))
        try:
            return UriTemplate.parse(item["uriTemplate"]).match(uri) is not None
        except ValueError:
            return False

    offering = await _offering(registry, "resources", caller)
    if len(offering) != 1:
        for stored in (True, False):  # Servers are started to be asked only if the stored lists do not settle it.
            listed = await list_resources(registry, None, caller, stored=stored)
            offering = [item["server"] for item in listed if matches(item)]
            if len(set(offering)) == 1:
                break
    return _only(offering, f"the resource {uri!r}")


async def read_resource(registry: Registry, uri: str, server: str | None, caller: Caller) -> ToolResult:
    """Read a resource from this server, or from the one that has it."""
    server = server or await owner(registry, uri, caller)
    owner_of_uri = registry.server(server)
    if not registry.has_resources(server):
        raise ConfigError(f"No server lists the resource {uri!r}. Check the spelling.")
    contents = await caller.on_board_loop(owner_of_uri.read_resource(uri))
    return ToolResult([{"type": "resource", "resource": content} for content in contents])


async def get_prompt(registry: Registry, name: str, arguments: Json, server: str | None, caller: Caller) -> Json:
    """Fill in a prompt of this server, or of the one that has it."""
    if server is None:
        owners = [item["server"] for item in await list_prompts(registry, None, caller) if item["name"] == name]
        server = _only(owners, f"the prompt {name!r}")
    if not registry.has_prompt(server, name):
        raise ConfigError(f"No server lists the prompt {name!r}. Check the spelling.")
    return await caller.on_board_loop(registry.server(server).get_prompt(name, arguments))


async def items_of(registry: Registry, server: Server, kind: str, fetch: Fetch, *, alone: bool = False) -> list[Json]:
    """What `fetch` gets from one server. A failure is logged and gives nothing, or with `alone` it is raised."""
    if kind == "resources" and not registry.has_resources(server.name):
        return []
    try:
        items = [item | {"server": server.name} for item in await fetch(server)]
    except ServerError as error:
        if alone:
            raise
        log.warning("Some %s are left out. %s", kind, error)
        return []
    return [item for item in items if kind != "prompts" or registry.has_prompt(server.name, item["name"])]


def describe(resource: Json) -> str:
    """One line on a resource or template, for a model."""
    about = resource.get("description") or resource.get("name", "")
    return f"{resource.get('uri') or resource['uriTemplate']} (server {resource['server']}): {about}"


async def _offering(registry: Registry, capability: str, caller: Caller) -> list[str]:
    snapshot = await registry.complete(caller, wait_for_slow=False)
    return snapshot.offering(capability)


async def _gather(registry: Registry, kind: str, only: str | None, fetch: Fetch, caller: Caller) -> list[Json]:
    servers = [registry.server(name) for name in ([only] if only else await _offering(registry, kind, caller))]

    async def everything() -> list[Json]:
        lists = await asyncio.gather(*(items_of(registry, each, kind, fetch, alone=bool(only)) for each in servers))
        return [item for items in lists for item in items]

    return await caller.on_board_loop(everything())


def _only(servers: list[str], what: str) -> str:
    first, *others = dict.fromkeys(servers) or [""]
    if not first:
        raise ConfigError(f"No server lists {what}. Check the spelling, or name the server.")
    if others:
        raise ConfigError(f"Several servers have {what}: {', '.join([first, *others])}. Name one.")
    return first
