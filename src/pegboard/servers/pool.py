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
from pegboard.config.references import uses_user_variables
from pegboard.errors import ConfigError
from pegboard.servers import loop
from pegboard.servers.connection_limiter import ConnectionLimiter
from pegboard.servers.known_catalog import FirstListing
from pegboard.servers.request import RequestFailed
from pegboard.servers.server import Server
from pegboard.servers.source import EntrySource, ToolkitSource

if TYPE_CHECKING:
    from pegboard.servers.rate_limit import RateLimit

MAX_REMEMBERED = 2_000
"""Past this many servers, the least recently used closed ones are forgotten. Their catalogs stay on disk."""

_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()
_limiters: "weakref.WeakSet[ConnectionLimiter]" = weakref.WeakSet()


class Pool:
    """The servers of one board: one for each entry and user. It is safe to use from any thread.

    Its connections end when it is closed or garbage-collected, and when the process exits. `on_change` is called on the
    private loop whenever a server's tools change.
    """

    def __init__(self, on_change: Callable[[], None] = lambda: None) -> None:
        self._on_change = on_change
        self.make_server: Callable[..., Server] = Server
        """Builds an entry's server, from `Server`'s arguments. The command line replaces it, to reach kept servers."""
        # Open connections refer to the pool only weakly, so that a board which is dropped can be collected.
        self._on_catalog_changed = partial(_notify, weakref.ref(self))
        self._servers: OrderedDict[Hashable, Server] = OrderedDict()
        self._rate_limits: dict[Hashable, RateLimit] = {}
        self._first_listings: dict[Hashable, FirstListing] = {}
        self._reset()
        _pools.add(self)

    def server(
        self,
        entry: ServerEntry,
        user: str | None = None,
        variables: Mapping[str, str] | None = None,
        roots: tuple[str, ...] = (),
    ) -> Server:
        """Return the server that runs `entry` for this user, without starting it.

        `roots` are those of a gateway's host. If the entry takes them, each set of roots gets its own server, because
        older protocol revisions tie roots to a connection.
        """
        if entry.shared:
            user = variables = None
        if not entry.host_roots or entry.shared or entry.roots:
            roots = ()
        key = (entry.fingerprint, user, frozenset(variables.items()) if variables else None, roots)
        with self.lock:
            if server := self._find(key):
                return server
            source = EntrySource(entry, user, variables, roots)
            if source.config_error:  # Not remembered, so that setting the missing variable later takes effect.
                return Server(source, self._limiter, self._on_catalog_changed)
            # Look again by the resolved entry, so that a change in a variable it does not use keeps the connection.
            if not (server := self._find(source.identity)):
                server = self._remember(source.identity, self._new_server(entry, source))
                if roots:
                    server.share_write_lock(self.server(entry, user, variables))
            return self._remember(key, server)

    def update(self, entries: Mapping[str, ServerEntry]) -> None:
        """Retire the servers that these entries, with their variables as they are now, would not start in the same way.

        The others keep running, with any new timeouts and limits.
        """
        with self.lock:
            # Only a resolved entry's key is kept, since what the other keys resolve to may have changed.
            kept: OrderedDict[Hashable, Server] = OrderedDict()
            for server, key in {server: key for key, server in self._servers.items()}.items():
                if not isinstance(old := server.source, EntrySource):
                    kept[key] = server
                    continue
                entry = entries.get(old.name)
                new = entry and EntrySource(entry, old.user, old.variables, old.host_roots)
                if new and new.identity == old.identity:
                    old.use(new.entry)
                    kept[old.identity] = server
                else:
                    server.retire()
            self._servers = kept

    def toolkit(self, spec: str, load: Callable[[], object], stamp: str) -> Server:
        """Return a toolkit's in-process server, which all users share.

        `load` builds it, in a worker thread, at its first start. `stamp` changes when its cached catalog is out of
        date.
        """
        key = ("toolkit", spec)
        if server := self._find(key):
            return server
        return self._remember(key, Server(ToolkitSource(spec, load, stamp), self._limiter, self._on_catalog_changed))

    def close(self) -> None:
        """End every connection, and wait until no process is left. The pool may be used again."""
        _close([self._limiter], wait=not loop.is_current())

    def _new_server(self, entry: ServerEntry, source: EntrySource) -> Server:
        first = None
        if not (uses_user_variables(entry) or entry.oauth):  # Otherwise each user's listing is private.
            key = (entry.fingerprint, source.stamp)
            first = self._first_listings[key] = self._first_listings.get(key) or FirstListing(*key)
        quota = partial(_take_quota, self._rate_limits, source)
        return self.make_server(source, self._limiter, self._on_catalog_changed, quota, first)

    def _reset(self) -> None:
        self.lock = threading.RLock()
        """Hold this while choosing an entry and asking for its server, so that no `update` comes in between."""
        for first in self._first_listings.values():
            first.under_way = None
        self._rate_limits.clear()
        self._limiter = ConnectionLimiter()
        _limiters.add(self._limiter)
        for server in self._servers.values():
            server.reset(self._limiter)
        self._finalizer = weakref.finalize(self, _close, [self._limiter], wait=False)
        self._finalizer.atexit = False

    def _find(self, key: Hashable) -> Server | None:
        with self.lock:
            if server := self._servers.get(key):
                self._servers.move_to_end(key)
            return server

    def _remember(self, key: Hashable, server: Server) -> Server:
        with self.lock:
            if len(self._servers) >= MAX_REMEMBERED:
                closed = (old for old, other in self._servers.items() if not other.is_open)
                self._servers.pop(next(closed, None), None)
            return self._servers.setdefault(key, server)


async def _take_quota(rate_limits: "dict[Hashable, RateLimit]", source: EntrySource, max_wait: float) -> None:
    entry = source.entry
    if not entry.rate_limit:
        return
    if (key := (entry.name, entry.rate_limit)) not in rate_limits:
        from pegboard.servers.rate_limit import RateLimit

        try:
            rate_limits[key] = RateLimit(entry)
        except ConfigError as error:
            raise RequestFailed(None, str(error)) from None
    await rate_limits[key].take(max_wait)


def _notify(pool: "weakref.ref[Pool]") -> None:
    if alive := pool():
        alive._on_change()


def _close(limiters: list[ConnectionLimiter], *, wait: bool) -> None:
    async def close() -> None:
        await asyncio.gather(*(limiter.close() for limiter in limiters))

    if loop.has_started():
        closing = loop.submit(close())
        if wait:
            closing.result()


def _after_fork() -> None:
    _limiters.clear()
    for pool in _pools:  # The open connections still belong to the parent process.
        pool._finalizer.detach()
        pool._reset()


atexit.register(lambda: _close(list(_limiters), wait=True))
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
