"""A disk cache of embedding vectors, keyed by their text and shared by all of a user's processes."""

import hashlib
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pegboard.config.folders import make_private
from pegboard.redaction.secrets import get_logger
from pegboard.search.model import MAX_TOKENS, REVISION

HalfFloats = NDArray[np.float16]

MAX_VECTORS = 300_000
_KEYS_PER_QUERY = 900

log = get_logger(__name__)


class VectorCache:
    """Keeps the newest `MAX_VECTORS` vectors in SQLite. If the file cannot be used, the cache acts as if empty."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "search" / "vectors.sqlite"

    def get(self, texts: Sequence[str]) -> dict[str, HalfFloats]:
        """Return the cached vectors of those texts that have one."""
        by_key = {_key(text): text for text in texts}
        keys = list(by_key)
        rows: list[tuple[bytes, bytes]] = []
        with suppress(_Unusable), self._open() as database:
            for start in range(0, len(keys), _KEYS_PER_QUERY):
                batch = keys[start : start + _KEYS_PER_QUERY]
                placeholders = ",".join("?" * len(batch))
                rows += database.execute(f"SELECT key, vector FROM vectors WHERE key IN ({placeholders})", batch)
        return {by_key[key]: np.frombuffer(vector, np.float16) for key, vector in rows}

    def put(self, vectors: Mapping[str, HalfFloats]) -> None:
        """Store vectors by their text, and evict the oldest if there are too many."""
        rows = [(_key(text), vector.tobytes()) for text, vector in vectors.items()]
        with suppress(_Unusable), self._open() as database, database:
            database.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)
            database.execute("DELETE FROM vectors WHERE rowid <= (SELECT max(rowid) FROM vectors) - ?", [MAX_VECTORS])

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            make_private(self._path.parent)
            with closing(sqlite3.connect(self._path, timeout=2)) as database:
                database.execute("PRAGMA synchronous = OFF")
                database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB NOT NULL)")
                yield database
        except (OSError, sqlite3.Error) as error:
            log.info("Cannot use the search cache %s: %s", self._path, error)
            if getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                with suppress(OSError):
                    self._path.unlink()
            raise _Unusable from error


class _Unusable(Exception):
    """The cache's file cannot be opened, read or written."""


def _key(text: str) -> bytes:
    content = f"{REVISION} {MAX_TOKENS} {text}".encode(errors="surrogatepass")
    return hashlib.blake2b(content, digest_size=16).digest()
