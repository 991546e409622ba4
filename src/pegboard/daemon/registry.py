"""The servers that the background process holds: which one a command gets, and when each one ends."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any

from pegboard.config.files import read_entries
from pegboard.config.watch import WatchedFile
from pegboard.daemon import logs
from pegboard.daemon.peer import Peer
from pegboard.daemon.spec import Spec, identity
from pegboard.errors import ConfigError
from pegboard.servers import Listener, Pool, Reply, Server
from pegboard.servers.loop import detach
from pegboard.servers.process import Process
from pegboard.servers.request import NO_LISTENER
from pegboard.servers.source import EntrySource
from pegboard.tools import Json

PROCESSES_LOGGED = 3
"""A server's log goes back this many processes, so that it still shows a crash after the restart."""

current_command: ContextVar[Peer] = ContextVar("current_command")
"""The command whose whole call the background process is running."""


class _SharedServer(Server):
    async def call(self, *args: Any, listener: Listener = NO_LISTENER, **options: Any) -> Reply:
        """Call a tool for one of many commands, which must get neither another's roots nor its questions."""
        listener = replace(listener, roots=listener.roots or (), host=current_command.get(listener.host))
        return await super().call(*args, listener=listener, **options)


class Kept:
    """One supervised server, and the commands that are using it."""

    def __init__(self, spec: Spec, *, probe: bool) -> None:
        self.spec = spec
        self.users: set[Peer] = set()
        self.on_catalog_changed: set[Callable[[], None]] = set()
        self.outdated = False
        """Whether its entry has changed. No further command gets it, and it ends when those that have it leave."""
        self._probe = probe
        self._pool = Pool(self._announce_catalog)
        self._pool.make_server = self._make_server
        self.server = self._pool.server(spec.entry_to_start())
        self.server.list_watchers.add(self)
        self._left_at = time.monotonic()
        self._processes: deque[Process] = deque(maxlen=PROCESSES_LOGGED)
        self._ending: asyncio.Task[None] | None = None
        self._file: WatchedFile[object] | None = None
        if spec.entry.source and Path(spec.entry.source).is_file():
            with suppress(ConfigError):
                self._file = WatchedFile(Path(spec.entry.source), self._identity_in)

    @property
    def available(self) -> bool:
        """Whether a new command may use it."""
        return not (self.outdated or self._ending)

    @property
    def unwanted(self) -> bool:
        """Whether no command is using it, and it is outdated, could not start, or has been idle for long enough."""
        is_idle = time.monotonic() - self._left_at > self.spec.idle_seconds
        return not self.users and (self.outdated or is_idle or self.server.state == "failed")

    @property
    def log(self) -> str:
        """What its latest processes wrote to stderr, and why it failed if it did."""
        self.note_process()
        parts = [
            process.log if process.running else f"{process.log}\n[The server {process.exit_description}.]".lstrip()
            for process in self._processes
        ]
        error = self.server.error and self.server.error.partition(" Its stderr ended with:")[0]
        return "\n".join(filter(None, [*parts, error and f"[{error}]"]))

    def note_process(self) -> None:
        """Remember the current process for `log`, before a restart replaces it."""
        if (process := self.server.source.process) and process not in self._processes:
            self._processes.append(process)

    def use_limits(self, limits: Json) -> None:
        """Take a command's timeouts and limits, which need no restart."""
        self._source.use(replace(self._source.entry, **limits))

    def on_list_changed(self, kind: str) -> None:
        """Tell the commands that the server's "resources" or "prompts" have changed."""
        for user in self.users:
            user.notify("list_changed", kind=kind)

    def leave(self, user: Peer) -> None:
        """Note that a command has finished with the server. The idle time counts from here."""
        self.users.discard(user)
        self._left_at = time.monotonic()
        self.note_process()

    async def follow_file(self) -> None:
        """Mark the server as outdated if its entry has been changed, disabled or removed."""
        if self._file and self._file.stale:
            before = self._file.value
            await asyncio.to_thread(self._file.refresh)
            self.outdated |= self._file.value != before

    def end(self) -> asyncio.Task[None]:
        """Begin to close the server and the connections of its users, and return the task that does it."""
        self._ending = self._ending or detach(self._end())
        return self._ending

    async def _end(self) -> None:
        await self.server.close()
        logs.save(self.spec.entry.name, self.log)
        # Calls that were cut off are answered first, so that no command sends its call to a new server.
        with suppress(TimeoutError):
            async with asyncio.timeout(2):
                while any(user.answering for user in self.users):
                    await asyncio.sleep(0.01)
        for user in self.users:
            user.close()
        await self.server.close()  # A request that came meanwhile may have started it again.

    def _make_server(self, source: EntrySource, limiter: Any, on_change: Any, quota: Any, first: object) -> Server:
        # Nothing is stored from here. Commands store the catalog, under the entry as it is written.
        self._source, source.cache, source.any_folder_cache = source, None, None
        server = _SharedServer(source, limiter, on_change, quota)
        source.probe = self._probe
        return server

    def _identity_in(self, path: Path) -> object:
        entry = read_entries(path).get(self.spec.entry.name)
        return entry and (identity(entry), entry.keep_alive)

    def _announce_catalog(self) -> None:
        for callback in self.on_catalog_changed:
            callback()


class Registry:
    """All the kept servers, including those that are still ending. Use it on the private loop only."""

    def __init__(self) -> None:
        self.servers: list[Kept] = []

    async def acquire(self, spec: Spec, user: Peer, *, probe: bool) -> tuple[Kept, bool]:
        """Give a command the server for its spec, not yet started. Also say whether it replaces one that held state."""
        state_lost = False
        while not (kept := next((k for k in self.servers if k.available and spec.is_served_by(k.spec)), None)):
            earlier = [k for k in self.servers if (k.spec.slot, k.spec.entry.source) == (spec.slot, spec.entry.source)]
            for old in earlier:
                state_lost |= old.available and old.server.holds_state
                old.outdated = True
            # The old process ends before the new one starts, since both may need one port or one browser profile.
            if unused := [old for old in earlier if not old.users]:
                await self.end(unused)
            else:
                self.servers.append(Kept(spec, probe=probe))
        kept.users.add(user)
        return kept, state_lost

    async def end(self, servers: Iterable[Kept]) -> None:
        """End these servers, and wait until their processes have gone."""
        ending = {kept.end(): kept for kept in servers}
        if ending:
            await asyncio.wait(ending)
        self.servers = [kept for kept in self.servers if kept not in ending.values()]

    async def sweep(self) -> None:
        """Follow the servers' config files, and end the servers that are no longer wanted."""
        await asyncio.gather(*(kept.follow_file() for kept in self.servers))
        await self.end([kept for kept in self.servers if kept.unwanted or (not kept.available and not kept.users)])
