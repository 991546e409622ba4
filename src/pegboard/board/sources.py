"""Where a board's tools come from: its servers and toolkits, which all of its users have in common."""

import weakref
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from pegboard import toolkits
from pegboard.board.snapshot import Hidden, Snapshot
from pegboard.config.entry import ServerEntry
from pegboard.errors import ConfigError
from pegboard.servers import Catalog, Pool, Server
from pegboard.tools.functions import Function

if TYPE_CHECKING:
    from pegboard.config.live import LiveConfig


class Sources:
    """A board's server entries, its toolkits and its pool of connections."""

    def __init__(self, entries: Mapping[str, ServerEntry], toolkit_specs: Iterable[str]) -> None:
        self.entries = entries
        self.configured = entries
        """The entries with those that were dropped. This is a new object after each `replace`."""
        self.config: LiveConfig | None = None
        """The files that the entries follow, if any."""
        self._dropped: set[str] = set()
        self.pool = Pool(self.changed)
        self.version = object()
        """Replaced whenever anything that a snapshot is made of changes."""
        self.on_change: Callable[[], object] = lambda: None
        self.toolkits: dict[str, Server] = {}
        for spec in dict.fromkeys(map(toolkits.absolute_spec, toolkit_specs)):
            name = toolkits.name_of(spec)
            if name in entries or name in self.toolkits:
                raise ConfigError(f"Two servers or toolkits are named {name!r}. Rename the server, or leave one out.")
            self.toolkits[name] = self.pool.toolkit(spec, partial(toolkits.load, spec), toolkits.fingerprint(spec))
        self._all_toolkits = self.toolkits
        self._recent: deque[tuple[object, Snapshot]] = deque(maxlen=16)
        self._in_use = weakref.WeakValueDictionary[Hashable, Snapshot]()

    def changed(self) -> None:
        """Note that the tools may have changed, so that each registry makes a new snapshot."""
        self.version = object()
        self.on_change()

    def drop(self, server: str) -> None:
        """Take a server's entry off the board, until the entry is changed."""
        with self.pool.lock:
            if entry := self.entries.get(server):
                self._dropped.add(entry.fingerprint)
                self.replace(self.configured)

    def replace(self, entries: Mapping[str, ServerEntry]) -> None:
        """Use these entries from now on, with their variables as they are now.

        A server that would be started in the same way keeps running. Any other ends once its calls have.
        """
        with self.pool.lock:
            self.configured = dict(entries)
            self.entries = {name: entry for name, entry in entries.items() if entry.fingerprint not in self._dropped}
            self.toolkits = {name: toolkit for name, toolkit in self._all_toolkits.items() if name not in entries}
            self.pool.update(self.entries)
            self.changed()

    def reload(self) -> None:
        """Take whatever has changed in the files that the entries follow. This blocks while a save settles."""
        if self.config:
            self.config.refresh(self.replace)

    def snapshot(
        self,
        functions: list[Function],
        catalogs: dict[str, Catalog],
        entries: Mapping[str, ServerEntry],
        hidden: Hidden,
    ) -> Snapshot:
        """A snapshot of these parts. A recent equal one is reused, and with it all that is cached on its tools."""
        # When many users have catalogs of their own, a change to one must not make all the others start afresh.
        # A snapshot refers to its parts, so their ids are theirs for as long as it lives.
        same_objects = (*map(id, (entries, *functions, *catalogs.values())), *catalogs, frozenset(hidden))
        if snapshot := self._in_use.get(same_objects):
            return snapshot
        parts = (list(map(id, functions)), catalogs, entries, hidden)
        for known, snapshot in list(self._recent):
            if known == parts:
                return snapshot
        snapshot = self._in_use[same_objects] = Snapshot(functions, catalogs, entries, hidden)
        self._recent.appendleft((parts, snapshot))
        return snapshot
