"""Where a server comes from: an entry, or a toolkit in this process."""

import asyncio
import importlib
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pegboard.config import dotenv
from pegboard.config.entry import ServerEntry
from pegboard.config.environment import matches
from pegboard.config.folders import logins_folder
from pegboard.config.variables import HEADER_PREFIX
from pegboard.errors import ConfigError
from pegboard.servers.catalog import CatalogCache, any_folder_cache, stamp_of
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
    any_folder_cache: CatalogCache | None = None
    """Where its catalog is also kept, for the same entry in a folder that has none yet."""
    process: Process | None = None
    """The latest process of a stdio server."""
    config_error: str | None = None
    """A mistake in the entry, such as an unset variable, that keeps the server from starting at all."""
    lacks_user_value = False
    """Whether the `config_error` is only that a `${user:...}` has no value."""
    user: str | None = None
    host_roots: tuple[str, ...] = ()
    """The roots of the gateway hosts that it serves, if it is theirs alone."""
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

    @property
    def may_have_login(self) -> bool:
        """False if `has_login` is sure to be. This needs no import of the MCP SDK."""
        return False

    async def has_login(self) -> bool:
        """Whether its user has OAuth tokens for the server."""
        return False

    def roots_for(self, listener: Listener) -> Sequence[str] | None:
        """Return the roots to offer the server for this call, or None to leave them as they are."""
        return None


class EntrySource(Source):
    """A stdio or HTTP server from a config entry, with its variables filled in for one user."""

    def __init__(
        self, entry: ServerEntry, user: str | None, variables: Mapping[str, str] | None, roots: tuple[str, ...] = ()
    ) -> None:
        self.per_user = user is not None or bool(roots)
        self.name, self.user, self.shared = entry.name, user, entry.shared
        self.variables, self.host_roots = variables, roots
        self._roots: tuple[str, ...] = ()
        self.identity: Hashable = None
        """Equal for two sources if one connection will do for both. None if there is a `config_error`."""
        try:
            self.use(entry.resolve(variables, user))
        except ConfigError as error:
            self.use(entry)
            self.config_error = str(error)
            self.lacks_user_value = HEADER_PREFIX in self.config_error and not entry.shared
            if HEADER_PREFIX in self.config_error and entry.shared:
                self.config_error = (
                    f'Server {entry.name!r} uses ${{user:...}}, but "shared" gives everyone one connection, which can '
                    "have no user's values. Take out one of the two."
                )
            return
        lent_keys = frozenset(item for item in dotenv.supplied.items() if matches(item[0], entry.inherit_env))
        given_roots = roots if entry.host_roots else ()
        sharing = (self.shared, entry.keep_alive)
        self.identity = (self.entry.fingerprint, self.entry.oauth, lent_keys, sharing, user, given_roots)
        self.stamp = stamp_of(self.entry)
        self.cache = CatalogCache([entry.fingerprint, user], self.stamp)
        if entry.command and not self.per_user:
            self.any_folder_cache = any_folder_cache(entry, self.entry)
        self._roots = roots or tuple(Path(root).as_uri() for root in self.entry.roots)
        if entry.transport != "stdio":
            self.max_back_off = 5  # Another try costs one request, not a process.

    def use(self, entry: ServerEntry) -> None:
        """Take an entry's timeouts and limits, which can change with no restart."""
        self.entry, self.parallel = entry, entry.parallel
        self.timeout, self.startup_timeout = entry.timeout_seconds, entry.startup_timeout_seconds

    @property
    def may_have_login(self) -> bool:
        return self.entry.url is not None and logins_folder().exists()

    async def has_login(self) -> bool:
        if not self.may_have_login:
            return False
        await _import_in_thread("http")
        from pegboard.servers.oauth_client import Credentials

        try:
            return await Credentials(self.entry, self.user).load()
        except Exception:
            return True  # The server is then started, which reports what is wrong.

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
