"""One user's tools: listed from stored catalogs where it can be, and looked up starting as few servers as it can."""

import asyncio
from collections import ChainMap
from collections.abc import Awaitable, Coroutine, Iterable, Mapping
from copy import copy
from functools import reduce
from typing import Any, Self, TypeVar

from pegboard import _recorder
from pegboard.board.restriction import Restriction
from pegboard.board.snapshot import Registered, Snapshot
from pegboard.board.sources import Sources
from pegboard.board.sync_async import Caller
from pegboard.errors import ConfigError, ServerError, UnknownToolError
from pegboard.redaction.secrets import hold_named
from pegboard.servers import Server
from pegboard.servers.loop import submit
from pegboard.servers.parallel_start import failure_of, start_all
from pegboard.servers.request import RequestFailed
from pegboard.tools import Tool
from pegboard.tools.functions import Function
from pegboard.tools.names import name_prefix

K = TypeVar("K")
T = TypeVar("T")


class Registry:
    """Maps names to tools for one user: the board's functions, and the tools of that user's servers."""

    def __init__(self, sources: Sources, user: str | None = None, variables: Mapping[str, str] | None = None) -> None:
        self.sources, self.user, self.variables = sources, user, variables
        self._secrets = hold_named(variables or {}, user)  # They are redacted for as long as the view lasts.
        # In a user's registry, None hides a function that the board itself still has.
        self._functions: ChainMap[str, Function | None] = ChainMap()
        self._hidden: ChainMap[tuple[str, str], None] = ChainMap()
        self._roots: tuple[str, ...] = ()
        self.restrictions: tuple[Restriction, ...] = ()
        """The registry has only what every one of these leaves it."""
        self._latest: tuple[object, Snapshot] | None = None

    def for_user(self, user: str, variables: Mapping[str, str] | None) -> Self:
        """A registry for one user. It sees later changes to this one, and its own changes stay its own."""
        view = type(self)(self.sources, user, dict(variables or {}))
        view._functions, view._hidden = self._functions.new_child(), self._hidden.new_child()
        view.restrictions = self.restrictions
        return view

    def restricted(self, restriction: Restriction) -> Self:
        """A registry with fewer tools. It sees later changes to this one, and its own changes stay its own."""
        view = copy(self)
        view._functions, view._hidden = self._functions.new_child(), self._hidden.new_child()
        view.restrictions = (*self.restrictions, restriction)
        return view

    def within(self, other: Self) -> Self:
        """This user's tools as another view has them: with its restrictions, and its functions unless it is a user's.

        Returns this very registry if the other adds nothing.
        """
        shares_functions = other.sources is self.sources and other.user in (None, self.user)
        functions = _merged(self._functions, other._functions) if shares_functions else self._functions
        restrictions = tuple(dict.fromkeys((*self.restrictions, *other.restrictions)))
        if functions is self._functions and restrictions == self.restrictions:
            return self
        view = copy(self)
        view._functions, view.restrictions, view._latest = functions, restrictions, None
        view._hidden = _merged(self._hidden, other._hidden) if shares_functions else self._hidden
        return view

    def for_roots(self, roots: tuple[str, ...]) -> Self:
        """The same tools, on connections that offer these roots."""
        view = copy(self)
        view._roots, view._latest = roots, None
        return view

    def add(self, function: Function) -> None:
        """Add a function, in place of any other of its name."""
        self._functions[function.tool.name] = function
        self.sources.changed()

    def remove(self, tool: Tool) -> None:
        """Remove a function, or hide a server's tool."""
        if tool.server is None:
            self._functions[tool.name] = None
        else:  # Not by its name on the board, which changes when a function takes that.
            self._hidden[tool.server, tool.remote_name] = None
        self.sources.changed()

    def function(self, name: str) -> Function | None:
        """The function of this name, if there is one."""
        return self._functions.get(name)

    def server(self, name: str) -> Server:
        """This user's server or the toolkit of this name, which is not started here. Raises `ConfigError`."""
        if server := self._servers(name).get(name):
            return server
        raise ConfigError(f"There is no server named {name!r}. The board has: {', '.join(self.servers()) or 'none'}.")

    def _servers(self, *names: str) -> dict[str, Server]:
        """Those of these servers that can be used. One that a reload has just removed is left out."""
        with self.sources.pool.lock:
            return {name: self._server(name) for name in names if self._may_use(name)}

    def _server(self, name: str) -> Server:
        if name in self.sources.toolkits:
            server = self.sources.toolkits[name]
        else:
            server = self.sources.pool.server(self.sources.entries[name], self.user, self.variables, self._roots)
        recorder = _recorder.current
        return recorder.server(server, self.sources, self.sources.changed) if recorder else server

    def servers(self) -> dict[str, Server]:
        """Every toolkit and every server of this user, by name."""
        return self._servers(*self.sources.toolkits, *self.sources.entries)

    def has_prompt(self, server: str, name: str) -> bool:
        """Whether the restrictions leave this prompt."""
        return all(each.has_prompt(server, name) for each in self.restrictions)

    def has_resources(self, server: str) -> bool:
        """Whether the restrictions leave this server's resources."""
        return all(each.has_resources(server) for each in self.restrictions)

    @property
    def known(self) -> Snapshot:
        """The tools known so far, without starting anything."""
        return reduce(Snapshot.restricted, self.restrictions, self._unrestricted)

    @property
    def _unrestricted(self) -> Snapshot:
        """The tools of the servers that cannot be used are here too, so that names and the search index are shared."""
        version, latest = (self.sources.version, _recorder.current), self._latest
        if latest is None or latest[0] != version:
            with self.sources.pool.lock:
                entries = self.sources.entries
                servers = {name: self._server(name) for name in (*self.sources.toolkits, *entries)}
            snapshot = self.sources.snapshot(
                [function for function in dict(self._functions).values() if function],
                {name: catalog for name, server in servers.items() if (catalog := server.catalog)},
                entries,
                set(self._hidden),
            )
            self._latest = latest = version, snapshot
        return latest[1]

    @property
    def still_starting(self) -> list[Server]:
        """The servers that were too slow to wait for, and that may yet come up."""
        return [server for server in self._unlisted() if server.overdue and not server.error]

    def is_current(self, registered: Registered) -> bool:
        """Whether a tool's entry is still the one that it was found under, with the same `deny`, `allow` and so on."""
        entry = registered.entry
        return entry is None or (now := self.sources.entries.get(entry.name)) is entry or now == entry

    async def follow_config(self, caller: Caller) -> None:
        """If a file that the board follows has just been saved, wait until the board has taken it."""
        if (config := self.sources.config) and config.stale:
            await caller.block(self.sources.reload)

    async def complete(self, caller: Caller, *, wait_for_slow: bool = True) -> Snapshot:
        """All tools, after starting side by side the servers that were never listed.

        With `wait_for_slow`, every server is awaited unless it has already run out of time once. Without it, a slow
        server is awaited only until another has tools to give, and one that has failed is tried again in the
        background.
        """
        await self.follow_config(caller)
        if not (missing := self._unlisted()):
            return self.known
        others = self._servers(*self.sources.entries).values()
        wait_for_slow |= _recorder.current is not None  # What is recorded must not depend on how fast a server starts.

        def needed(server: Server) -> bool:
            if wait_for_slow:
                return not server.hung
            return not server.error and (server.source.fixed or not any(other.catalog for other in others))

        def gets_a_chance(server: Server) -> bool:
            retried_in_background = server.error and not wait_for_slow
            return not (server.overdue or retried_in_background)

        awaited = [server for server in missing if needed(server) or gets_a_chance(server)]
        for server in missing:
            if server not in awaited and not server.starting:
                submit(failure_of(server.learn_catalog()))
        if awaited:
            await self._wait(start_all(awaited, needed), caller)
        if any(server.retired for server in awaited):
            return await self.complete(caller, wait_for_slow=wait_for_slow)
        return self.known

    async def current(self, caller: Caller) -> Snapshot:
        """As `complete`, after asking the servers that were called whether their tools have changed."""
        if called := [server for server in self.servers().values() if server.unchecked]:
            await self._wait(_try_all(server.catch_up() for server in called), caller)
        return await self.complete(caller)

    async def resolve(self, name: str, caller: Caller, *, exact: bool = False) -> Registered:
        """Find a tool, and start its server so that the definition is the live one.

        With `exact`, the name must be the full one. Otherwise it may lack its `server__` prefix, if only one tool fits.

        Raises `UnknownToolError`, or `ServerError` if the tool's server cannot be started.
        """
        while True:
            await self.follow_config(caller)
            configured = self.sources.configured
            try:
                return await self._resolve(name, caller, exact)
            except (ConfigError, ServerError, UnknownToolError) as error:
                # If the server was replaced meanwhile, the failure says nothing of its successor.
                was_retired = isinstance(error, RequestFailed) and error.outcome == "changed"
                with self.sources.pool.lock:
                    if not was_retired and configured is self.sources.configured:
                        raise

    async def _resolve(self, name: str, caller: Caller, exact: bool) -> Registered:
        registered = self.known.by_name.get(name) or await self._discover(name, caller, exact)
        if registered.tool.server is None or (server := self.server(registered.tool.server)).state == "ready":
            return registered
        await self._wait(server.start(), caller)
        if live := self.known.by_name.get(registered.tool.name):
            return live
        raise UnknownToolError(name, self.known.similar_names(name), f"Server {server.name!r} no longer has it.")

    async def _discover(self, name: str, caller: Caller, exact: bool) -> Registered:
        """Find a tool that is not known yet, by listing the servers that may have it."""
        # The name's prefix says which server to ask first, so that a slow server holds up no call to another.
        prefixed = [server for server in self.sources.entries if name.startswith(name_prefix(server))]
        owners = list(self._servers(*prefixed).values())
        unlisted = [each for each in self._servers(*self.sources.toolkits).values() if each.catalog is None]
        failures = await self._wait(_try_all(server.refresh() for server in owners or unlisted), caller)
        if name in self.known.by_name:
            return self.known.by_name[name]
        if failures:
            raise failures[0]
        snapshot = self.known if owners else await self.complete(caller, wait_for_slow=False)
        may_be_bare_name = not (owners or exact)
        if may_be_bare_name and not snapshot.find(name) and self.still_starting:
            snapshot = await self.complete(caller)
        if registered := snapshot.by_name.get(name) if exact else snapshot.find(name):
            return registered
        down = [f"{server.error}" for server in self.servers().values() if server.catalog is None and server.error]
        raise UnknownToolError(name, snapshot.similar_names(name), " ".join(down[:3]))

    def _unlisted(self) -> list[Server]:
        listed = self._unrestricted.catalogs
        missing = [name for name in (*self.sources.toolkits, *self.sources.entries) if name not in listed]
        return list(self._servers(*missing).values())

    def _may_use(self, server: str) -> bool:
        is_toolkit = server in self.sources.toolkits
        exists = is_toolkit or server in self.sources.entries
        return exists and all(each.may_use(server, is_toolkit=is_toolkit) for each in self.restrictions)

    async def _wait(self, starts: Coroutine[Any, Any, T], caller: Caller) -> T:
        try:
            return await caller.on_board_loop(starts)
        finally:
            # A server whose variable was set late comes with a stored catalog, and so reports no change.
            self._latest = None


def _merged(own: ChainMap[K, T], other: ChainMap[K, T]) -> ChainMap[K, T]:
    """`own`, with the layers that only `other` has put ahead of those that they share."""
    mine, theirs = ({id(layer) for layer in each.maps} for each in (own, other))
    if theirs <= mine:
        return own
    return ChainMap(*(layer for layer in own.maps if id(layer) not in theirs), *other.maps)


async def _try_all(starts: Iterable[Awaitable[object]]) -> list[ServerError]:
    return [error for error in await asyncio.gather(*map(failure_of, starts)) if error]
