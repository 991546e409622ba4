"""A board's servers, one for each entry and user."""

import asyncio
import atexit
import os
import sys
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from pegboard.config.entry import ServerEntry
from pegboard.errors import ConfigError
from pegboard.servers import loop
from pegboard.servers.connection_limiter import ConnectionLimiter
from pegboard.servers.request import RequestFailed
from pegboard.servers.server import Server
from pegboard.servers.source import EntrySource, ToolkitSource

if TYPE_CHECKING:
    from pegboard.servers.rate_limit import RateLimit

MAX_REMEMBERED = 2_000
"""Past this many servers, those that have been closed the longest are forgotten. Their catalogs stay on disk."""

_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()
_keepers: "weakref.WeakSet[ConnectionLimiter]" = weakref.WeakSet()


class Pool:
    """Thread-safe. Its connections end when it is closed or collected, and when the process ends."""

    def __init__(self, on_change: Callable[[], None] = lambda: None) -> None:
        self._on_change = on_change
        self._servers: OrderedDict[Hashable, Server] = OrderedDict()
        self._limits: dict[Hashable, RateLimit] = {}
        self._reset()
        _pools.add(self)

    def server(self, entry: ServerEntry, user: str | None = None, variables: Mapping[str, str] | None = None) -> Server:
        """The server that acts for this user. Starts nothing."""
        if entry.shared:
            user = variables = None
        key = (entry.fingerprint, user, frozenset(variables.items()) if variables else None)
        if server := self._find(key):
            return server
        source = EntrySource(entry, user, variables)
        if source.fault:  # Not kept, so that a variable which is set later is seen.
            return Server(source, self._keeper)
        # Variables that the entry does not use must not cost a user their connection.
        identity = (source.entry.fingerprint, user)
        return self._keep(key, self._find(identity) or self._keep(identity, self._limited(source)))

    def server_for_roots(self, entry: ServerEntry, roots: tuple[str, ...]) -> Server:
        """The server that acts for the hosts with these roots, since older revisions tie roots to a connection."""
        usual = self.server(entry)
        if not entry.host_roots or entry.shared or entry.roots or usual.source.fault:
            return usual
        if server := self._find(key := ("roots", entry.fingerprint, roots)):
            return server
        server = self._limited(EntrySource(entry, None, None, roots))
        server.write_in_turn_with(usual)
        return self._keep(key, server)

    def toolkit(self, spec: str, load: Callable[[], object], stamp: str) -> Server:
        """A server in this process, which all users share. `load` runs at its first start, off the loop."""
        key = ("toolkit", spec)
        return self._find(key) or self._keep(key, Server(ToolkitSource(spec, load, stamp), self._keeper))

    def close(self) -> None:
        """End every connection, and wait until no process is left. The pool may be used again."""
        _close([self._keeper], wait=not loop.is_current())

    def _limited(self, source: EntrySource) -> Server:
        quota = partial(_take_quota, self._limits, source.entry) if source.entry.rate_limit else None
        return Server(source, self._keeper, quota)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._limits.clear()
        # Connections hold their keeper and not the pool, so that a board which is dropped can be collected.
        self._keeper = ConnectionLimiter(partial(_tell, weakref.ref(self)))
        _keepers.add(self._keeper)
        for server in self._servers.values():
            server.reset(self._keeper)
        self._finalizer = weakref.finalize(self, _close, [self._keeper], wait=False)
        self._finalizer.atexit = False

    def _find(self, key: Hashable) -> Server | None:
        with self._lock:
            if server := self._servers.get(key):
                self._servers.move_to_end(key)
            return server

    def _keep(self, key: Hashable, server: Server) -> Server:
        with self._lock:
            if len(self._servers) >= MAX_REMEMBERED:
                closed = (old for old, other in self._servers.items() if other not in self._keeper.open)
                self._servers.pop(next(closed, None), None)
            return self._servers.setdefault(key, server)


async def _take_quota(limits: "dict[Hashable, RateLimit]", entry: ServerEntry, patience: float) -> None:
    from pegboard.servers.rate_limit import RateLimit

    if entry.name not in limits:
        try:
            limits[entry.name] = RateLimit(entry)
        except ConfigError as error:
            raise RequestFailed(None, str(error)) from None
    await limits[entry.name].take(patience)


def _tell(pool: "weakref.ref[Pool]") -> None:
    if living := pool():
        living._on_change()


def _close(keepers: list[ConnectionLimiter], *, wait: bool) -> None:
    async def close() -> None:
        await asyncio.gather(*(keeper.close() for keeper in keepers))

    if loop.has_started():
        closing = loop.submit(close())
        if wait:
            closing.result()


def _after_fork() -> None:
    _keepers.clear()
    for pool in _pools:  # The connections stay the parent's.
        pool._finalizer.detach()
        pool._reset()


atexit.register(lambda: _close(list(_keepers), wait=True))
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
