"""A board's servers and what is known of their tools, for the command line, the pages and the gateway."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Self

from pegboard.board import resources
from pegboard.board.board import Board, call_path_of
from pegboard.board.sync_async import run_async, run_sync
from pegboard.config.entry import ServerEntry
from pegboard.servers import Catalog, Server
from pegboard.tools import Json, Tool

if TYPE_CHECKING:
    from pegboard.config.live import LiveConfig


class ServerDirectory:
    """Looks up a board's servers and tools. It keeps no state of its own, so make one wherever it is needed.

    Nothing here starts a server, unless its docstring says so.
    """

    def __init__(self, board: Board) -> None:
        path = call_path_of(board)
        self._registry, self._policy = path.registry, path.policy

    def for_roots(self, roots: tuple[str, ...]) -> Self:
        """Return a directory of the same servers, on connections that offer them these root URIs."""
        directory = copy(self)
        directory._registry = self._registry.for_roots(roots)
        return directory

    @property
    def user(self) -> str | None:
        """The user whose servers these are, if the board is a user's view."""
        return self._registry.user

    # Servers

    @property
    def entries(self) -> Mapping[str, ServerEntry]:
        """The configured servers' entries, by name. Toolkits have none."""
        return self._registry.sources.entries

    @property
    def catalogs(self) -> Mapping[str, Catalog]:
        """The catalog of each server or toolkit that has one, whether live or stored, by name."""
        return self._registry.known.catalogs

    def server(self, name: str) -> Server:
        """Return the server or toolkit with this name, or raise `ConfigError`."""
        return self._registry.server(name)

    def servers(self) -> dict[str, Server]:
        """Return every toolkit and server, by name."""
        return self._registry.servers()

    def offering(self, capability: str) -> list[str]:
        """Return the names of the servers that are known to have `"resources"`, or `"prompts"`."""
        return self._registry.known.offering(capability)

    def make_servers_with(self, factory: Callable[..., Server]) -> None:
        """Have `factory` build each entry's server from `Server`'s arguments. Call this before any is looked up."""
        self._registry.sources.pool.make_server = factory

    def drop(self, name: str) -> None:
        """Take a server off the board, for all of its users, until its entry is changed."""
        self._registry.sources.drop(name)

    def on_change(self, callback: Callable[[], object]) -> None:
        """Set the one function that is called, from any thread, when the board's servers or tools may have changed."""
        self._registry.sources.on_change = callback

    # Changing the servers

    @property
    def configured(self) -> Mapping[str, ServerEntry]:
        """The whole board's entries, with any that were dropped. This is a new object after each change."""
        return self._registry.sources.configured

    def follow(self, config: "LiveConfig") -> None:
        """Have each call, each listing and `reload` take the changes in these files first.

        From here on the board has their entries, and one with a toolkit's name takes that toolkit's place.
        """
        self._registry.sources.config = config
        self._registry.sources.replace(config.entries)

    def reload(self) -> None:
        """Take any change in the files that the board follows. This blocks until a save that is under way ends."""
        self._registry.sources.reload()

    async def areload(self) -> None:
        """Take any change in the files that the board follows. This is the async form of `reload`."""
        if (config := self._registry.sources.config) and config.stale:
            await asyncio.to_thread(self.reload)

    @property
    def config_problems(self) -> list[str]:
        """Why the files that the board follows are not all in use as they are now."""
        config = self._registry.sources.config
        return config.problems if config else []

    # Tools

    @property
    def version(self) -> object:
        """A token that is the same object for as long as the known tools and catalogs do not change."""
        return self._registry.known

    @property
    def tools(self) -> tuple[Tool, ...]:
        """The tools that are known so far."""
        return self._registry.known.tools

    def tools_of(self, server: str) -> list[Tool]:
        """Return the known tools of one server or toolkit, without those that are denied or removed."""
        return [tool for tool in self.tools if tool.server == server]

    def unguarded_functions(self) -> list[str]:
        """Return the names of the functions that may write, do not always ask, and are not in the board's `allow`."""
        return [
            name
            for name, each in self._registry.known.by_name.items()
            if each.function and (callable(each.function.ask) or not each.function.ask)
            if not (each.tool.read_only or self._policy.names_tool(each.tool))
        ]

    @property
    def has_approve(self) -> bool:
        """Whether the board has an `approve` function, which may say yes to any write."""
        return self._policy.approve is not None

    def find_tool(self, name: str) -> Tool | None:
        """Return the known tool with this name, or the only one whose server knows it by this name."""
        registered = self._registry.known.find(name)
        return registered.tool if registered else None

    def entry_of(self, name: str) -> ServerEntry | None:
        """Return the entry of the server that has the tool with exactly this name, if a configured server has it."""
        registered = self._registry.known.by_name.get(name)
        return registered.entry if registered else None

    def resolve(self, name: str, *, exact: bool = False) -> Tool:
        """Find a tool and start its server, so that the definition returned is the live one.

        Unless `exact` is set, a name without its server's prefix is accepted where only one tool has it. Raises
        `UnknownToolError`, or `ServerError` if the tool's server cannot be started.
        """
        return run_sync(partial(self._registry.resolve, name, exact=exact)).tool

    async def aresolve(self, name: str, *, exact: bool = False) -> Tool:
        """Find a tool and start its server. This is the async form of `resolve`."""
        return (await run_async(partial(self._registry.resolve, name, exact=exact))).tool

    # Resources and prompts

    def may_read_resources(self, server: str) -> bool:
        """Whether the server is on the board, and no restriction keeps its resources from this view."""
        return server in self.servers() and self._registry.has_resources(server)

    async def aresource_owner(self, uri: str) -> str:
        """Return the name of the server that has this resource or template, which may start servers to ask them.

        Raises `ConfigError` if no server has it, or several do.
        """
        return await run_async(partial(resources.owner, self._registry, uri))

    async def afetch_items(self, name: str, kind: str, fetch: Callable[[Server], Awaitable[list[Json]]]) -> list[Json]:
        """Return the resources or prompts that `fetch` gets from one server, each with a `server` key added.

        Await it on the board's loop. If the server fails, a warning names `kind` and the list is empty.
        """
        return await resources.items_of(self._registry, self.server(name), kind, fetch)
