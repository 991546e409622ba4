"""Where a board's tools come from: its servers and toolkits, which all of its users have in common."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from pegboard import toolkits
from pegboard.board.snapshot import Hidden, Snapshot
from pegboard.config.entry import ServerEntry
from pegboard.errors import ConfigError
from pegboard.servers import Catalog, Pool, Server
from pegboard.tools.functions import Function


class Sources:
    """A board's server entries, its toolkits and its pool of connections."""

    def __init__(self, entries: Mapping[str, ServerEntry], toolkit_specs: Iterable[str]) -> None:
        self.entries = entries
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
        self._recent: deque[tuple[object, Snapshot]] = deque(maxlen=16)

    def changed(self) -> None:
        """Note that the tools may have changed, so that each registry makes a new snapshot."""
        self.version = object()
        self.on_change()

    def drop(self, server: str) -> None:
        """Take a server's entry off the board."""
        self.entries = {name: entry for name, entry in self.entries.items() if name != server}
        self.changed()

    def snapshot(self, functions: list[Function], catalogs: dict[str, Catalog], hidden: Hidden) -> Snapshot:
        """A snapshot of these parts. A recent equal one is reused, and with it all that is cached on its tools."""
        parts = (list(map(id, functions)), catalogs, hidden)
        for known, snapshot in list(self._recent):
            if known == parts:
                return snapshot
        snapshot = Snapshot(functions, catalogs, self.entries, hidden)
        self._recent.appendleft((parts, snapshot))
        return snapshot
