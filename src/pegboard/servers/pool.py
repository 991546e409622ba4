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
        # Open connections refer to the pool only weakly, so that a board which is dropped can be collected.
        self._on_catalog_changed = partial(_notify, weakref.ref(self))
        self._servers: OrderedDict[Hashable, Server] = OrderedDict()
        self._rate_limits: dict[Hashable, RateLimit] = {}
        self._reset()
        _pools.add(self)

    def server(self, entry: ServerEntry, user: str | None = None, variables: Mapping[str, str] | None = None) -> Server:
        """Return the server that runs `entry` for this user, without starting it."""
        if entry.shared:
            user = variables = None
        key = (entry.fingerprint, user, frozenset(variables.items()) if variables else None)
        if server := self._find(key):
            return server
        source = EntrySource(entry, user, variables)
        if source.config_error:  # Not remembered, so that setting the missing variable later takes effect.
            return Server(source, self._limiter, self._on_catalog_changed)
        # Look again by the resolved entry, so that a change in a variable that it does not use keeps the connection.
        resolved_key = (source.entry.fingerprint, user)
        server = self._find(resolved_key) or self._remember(resolved_key, self._new_server(source))
        return self._remember(key, server)

    def server_for_roots(self, entry: ServerEntry, roots: tuple[str, ...]) -> Server:
        """Return the server that runs `entry` for the gateway hosts that have these roots.

        Each set of roots gets its own server, because older protocol revisions tie roots to a connection.
        """
        default = self.server(entry)
        if not entry.host_roots or entry.shared or entry.roots or default.source.config_error:
            return default
        if server := self._find(key := ("roots", entry.fingerprint, roots)):
            return server
        server = self._new_server(EntrySource(entry, None, None, roots))
        server.share_write_lock(default)
        return self._remember(key, server)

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

    def _new_server(self, source: EntrySource) -> Server:
        quota = partial(_take_quota, self._rate_limits, source.entry) if source.entry.rate_limit else None
        return Server(source, self._limiter, self._on_catalog_changed, quota)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._rate_limits.clear()
        self._limiter = ConnectionLimiter()
        _limiters.add(self._limiter)
        for server in self._servers.values():
            server.reset(self._limiter)
        self._finalizer = weakref.finalize(self, _close, [self._limiter], wait=False)
        self._finalizer.atexit = False

    def _find(self, key: Hashable) -> Server | None:
        with self._lock:
            if server := self._servers.get(key):
                self._servers.move_to_end(key)
            return server

    def _remember(self, key: Hashable, server: Server) -> Server:
        with self._lock:
            if len(self._servers) >= MAX_REMEMBERED:
                closed = (old for old, other in self._servers.items() if other not in self._limiter.open)
                self._servers.pop(next(closed, None), None)
            return self._servers.setdefault(key, server)


async def _take_quota(rate_limits: "dict[Hashable, RateLimit]", entry: ServerEntry, max_wait: float) -> None:
    from pegboard.servers.rate_limit import RateLimit

    if entry.name not in rate_limits:
        try:
            rate_limits[entry.name] = RateLimit(entry)
        except ConfigError as error:
            raise RequestFailed(None, str(error)) from None
    await rate_limits[entry.name].take(max_wait)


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
