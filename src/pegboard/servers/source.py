"""Where a server comes from: an entry, or a toolkit in this process."""

import asyncio
import importlib
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pegboard.config.entry import ServerEntry
from pegboard.errors import ConfigError
from pegboard.servers.catalog import CatalogCache, stamp_of
from pegboard.servers.process import Process
from pegboard.servers.request import Listener

if TYPE_CHECKING:
    from pegboard.servers.transport import ServerTransport

_import_lock = threading.Lock()
_imported: set[str] = set()


class Source:
    """How to reach a server, and the settings that it runs under."""

    name: str
    cache: CatalogCache | None = None
    process: Process | None = None
    """The latest process of a stdio server."""
    config_error: str | None = None
    """A mistake in the entry, such as an unset variable, that keeps the server from starting at all."""
    user: str | None = None
    per_user = False
    """Whether it serves one of many users or gateway hosts, and so counts against the connection limit."""
    timeout: float = 60
    startup_timeout: float = 60
    max_back_off: float = 30
    parallel = False
    """Whether writes to it may overlap."""
    shared = False
    """Whether all users share one connection to it."""
    fixed = False
    """Whether it runs in this process, so that its tools never change and it costs nothing to keep open."""
    probe = True
    """Whether to probe a stdio server for the newest protocol revision before using the older handshake."""

    async def open(self) -> "ServerTransport":
        """Return a new transport to the server, starting its process if it has one."""
        raise NotImplementedError

    def roots_for(self, listener: Listener) -> Sequence[str] | None:
        """Return the roots to offer the server for this call, or None to leave them as they are."""
        return None


class EntrySource(Source):
    """A stdio or HTTP server from a config entry, with its variables filled in for one user."""

    def __init__(
        self, entry: ServerEntry, user: str | None, variables: Mapping[str, str] | None, roots: tuple[str, ...] = ()
    ) -> None:
        self.per_user = user is not None or bool(roots)
        self.name, self.user, self.shared, self.parallel = entry.name, user, entry.shared, entry.parallel
        self.timeout, self.startup_timeout = entry.timeout_seconds, entry.startup_timeout_seconds
        self._roots: tuple[str, ...] = ()
        try:
            self.entry = entry.resolve(variables, user)
        except ConfigError as error:
            self.entry, self.config_error = entry, str(error)
            return
        self.cache = CatalogCache([entry.fingerprint, user], stamp_of(self.entry))
        self._roots = roots or tuple(Path(root).as_uri() for root in self.entry.roots)
        if entry.transport != "stdio":
            self.max_back_off = 5  # Another try costs one request, not a process.

    async def open(self) -> "ServerTransport":
        if self.entry.transport == "stdio":
            self.process = process = await Process.spawn(self.entry)
            await _import_in_thread("stdio")
            from pegboard.servers.stdio import StdioTransport

            return StdioTransport(process, probe=self.probe)
        await _import_in_thread("http")
        from pegboard.servers.http import HttpTransport
        from pegboard.servers.oauth_client import Credentials

        return HttpTransport(self.entry, Credentials(self.entry, self.user))

    def roots_for(self, listener: Listener) -> Sequence[str] | None:
        if self._roots or self.shared:  # A shared connection must not be given one caller's folders.
            return self._roots
        return None if listener.roots is None else tuple(listener.roots)


class ToolkitSource(Source):
    """A built-in toolkit, whose server runs in this process."""

    parallel = shared = fixed = True
    # A toolkit bounds its own requests, and its first call may have data to fetch or index.
    timeout = 600

    def __init__(self, spec: str, build: Callable[[], object], stamp: str) -> None:
        self.name, self._build = spec.partition(":")[0], build
        self.cache = CatalogCache(["toolkit", spec], stamp)

    async def open(self) -> "ServerTransport":
        await _import_in_thread("transport")
        from pegboard.servers.transport import ServerTransport

        return ServerTransport(self.name, await asyncio.to_thread(_with_import_lock, self._build))


async def _import_in_thread(module: str) -> None:
    """Import a module of this package that needs the SDK. A thread does it, so other servers can start meanwhile."""
    if module not in _imported:
        for name in ("mcp", f"{__package__}.session", f"{__package__}.{module}"):
            await asyncio.to_thread(_with_import_lock, partial(importlib.import_module, name))
        _imported.add(module)


def _with_import_lock(imports: Callable[[], object]) -> object:
    with _import_lock:  # Two threads that enter a package's circular imports at different points can break them.
        return imports()
