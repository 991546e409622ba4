"""Which store a board keeps its records in."""

import threading
from pathlib import Path

from pegboard.store import Store


class StoreChoice:
    """The store that the user named, or else one in memory until something has to outlive the process.

    What was in memory then moves to the default store.
    """

    def __init__(self, location: str | Path | None) -> None:
        self._lock = threading.Lock()
        self._in_memory = location is None
        self._store = None if location is None else Store(location)
        self._memory_store: Store | None = None

    def existing(self, *, durable: bool = False) -> Store | None:
        """As `store`, but None if none has been opened yet, so that a look-up does not open an empty one."""
        return self.store(durable=durable) if durable or self._memory_store else self._store

    def store(self, *, durable: bool = False) -> Store:
        """The store in use. With `durable`, a board that is in memory changes to the default store."""
        with self._lock:
            if durable and self._in_memory:
                self._memory_store, self._store, self._in_memory = self._store, Store(None), False
            elif self._store is None:
                self._store = Store(":memory:")
            if self._memory_store:  # On every use, since a call that was under way may have added to it.
                from pegboard.store.transfer import move_records

                move_records(self._memory_store, self._store)
            return self._store

    def close(self) -> None:
        """Close the store's connections, unless it is in memory and would be lost."""
        if self._store and not self._in_memory:
            self._store.close()
