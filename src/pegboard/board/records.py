"""Which store a board keeps its records in."""

import threading
from pathlib import Path

from pegboard.store import Store


class Records:
    """The store that the user named; else memory, until something has to outlive the process."""

    def __init__(self, location: str | Path | None) -> None:
        self._lock = threading.Lock()
        self._in_memory = location is None
        self._store = None if location is None else Store(location)

    def existing(self, *, durable: bool = False) -> Store | None:
        """None while there can be nothing to find, so that looking something up opens no database."""
        return self.store(durable=True) if durable else self._store

    def store(self, *, durable: bool = False) -> Store:
        with self._lock:
            if durable and self._in_memory:
                self._store, self._in_memory = Store(None), False
            elif self._store is None:
                self._store = Store(":memory:")
            return self._store

    def close(self) -> None:
        if self._store and not self._in_memory:
            self._store.close()
