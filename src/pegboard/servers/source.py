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

_importing = threading.Lock()
_imported: set[str] = set()


class Source:
    """What supervising a server needs to know of it."""

    name: str
    shelf: CatalogCache | None = None
    child: Process | None = None
    fault: str | None = None
    """Why it can never start."""
    user: str | None = None
    guest = False
    """It serves one of many users or hosts, so it counts against the cap."""
    timeout: float = 60
    startup_timeout: float = 60
    longest_back_off: float = 30
    parallel = False
    shared = False
    fixed = False
    """Its tools never change, and it costs nothing to keep open."""
    probe = True
    """Whether to ask a command for the newest revision first."""

    async def open(self) -> "ServerTransport":
        raise NotImplementedError

    def roots_for(self, listener: Listener) -> Sequence[str] | None:
        """The roots to offer for this call, or None to leave them as they are."""
        return None


class EntrySource(Source):
    def __init__(
        self, entry: ServerEntry, user: str | None, variables: Mapping[str, str] | None, roots: tuple[str, ...] = ()
    ) -> None:
        self.guest = user is not None or bool(roots)
        self.name, self.user, self.shared, self.parallel = entry.name, user, entry.shared, entry.parallel
        self.timeout, self.startup_timeout = entry.timeout_seconds, entry.startup_timeout_seconds
        self._roots: tuple[str, ...] = ()
        try:
            self.entry = entry.resolve(variables, user)
        except ConfigError as error:
            self.entry, self.fault = entry, str(error)
            return
        self.shelf = CatalogCache([entry.fingerprint, user], stamp_of(self.entry))
        self._roots = roots or tuple(Path(root).as_uri() for root in self.entry.roots)
        if entry.transport != "stdio":
            self.longest_back_off = 5  # Another try costs one request, not a process.

    async def open(self) -> "ServerTransport":
        if self.entry.transport == "stdio":
            self.child = child = await Process.spawn(self.entry)
            await load("stdio")
            from pegboard.servers.stdio import StdioTransport

            return StdioTransport(child, probe=self.probe)
        await load("http")
        from pegboard.servers.http import HttpTransport
        from pegboard.servers.oauth_client import Credentials

        return HttpTransport(self.entry, Credentials(self.entry, self.user))

    def roots_for(self, listener: Listener) -> Sequence[str] | None:
        if self._roots or self.shared:  # One user's folders are not for a connection that others use.
            return self._roots
        return None if listener.roots is None else tuple(listener.roots)


class ToolkitSource(Source):
    parallel = shared = fixed = True
    # A toolkit bounds its own requests, and its first call may have data to fetch or index.
    timeout = 600

    def __init__(self, spec: str, build: Callable[[], object], stamp: str) -> None:
        self.name, self._build = spec.partition(":")[0], build
        self.shelf = CatalogCache(["toolkit", spec], stamp)

    async def open(self) -> "ServerTransport":
        await load("transport")
        from pegboard.servers.transport import ServerTransport

        return ServerTransport(self.name, await asyncio.to_thread(_alone, self._build))


async def load(module: str) -> None:
    """Import one of our modules that need the SDK, off the loop, which has other servers to start meanwhile."""
    if module not in _imported:
        for name in ("mcp", f"{__package__}.session", f"{__package__}.{module}"):
            await asyncio.to_thread(_alone, partial(importlib.import_module, name))
        _imported.add(module)


def _alone(imports: Callable[[], object]) -> object:
    with _importing:  # Two threads that enter a package's circular imports at different points can break them.
        return imports()
