"""Results too large for a model's context, kept whole under an id."""

import secrets
import time

import sqlalchemy as sa

from pegboard import _recorder
from pegboard.store.database import DAY, Database
from pegboard.store.schema import results, threads
from pegboard.tools.result import ToolResult

KEEP_DAYS = 7
"""How long a result is kept after it was stored, or after its thread was last used if that is later."""
KEEP_IN_MEMORY = 128 * 2**20
"""How many characters of results a store in memory keeps. The newest result is kept whatever its size."""


class Results:
    """`store.results`: large tool results, each readable only by the user that it was stored for."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._sizes: dict[str, int] = {}

    def put(self, result: ToolResult, *, user: str | None, thread: str | None) -> str:
        """Store a result, and return its new id."""
        if self._database.claim_maintenance("results"):
            self._database.change(results.delete().where(_expired()))
        id = _recorder.current.new_result_id() if _recorder.current else f"result_{secrets.token_hex(6)}"
        row = {"id": id, "user": user, "thread": thread, "created": time.time(), "result": result.to_wire()}

        def record(connection: sa.Connection) -> None:
            connection.execute(self._database.insert(results).on_conflict_do_nothing(), row)
            if self._database.location.in_memory:
                self._evict_oldest(connection, id)

        self._database.write(record)
        return id

    def get(self, id: str, *, user: str | None) -> ToolResult | None:
        """Return a stored result, or None if there is none with this id, it has expired, or it is another user's."""
        query = sa.select(results.c.result).where(results.c.id == id, results.c.user == user, ~_expired())
        rows = self._database.rows(query)
        return ToolResult.from_wire(rows[0].result) if rows else None

    def _evict_oldest(self, connection: sa.Connection, newest: str) -> None:
        size = sa.select(sa.func.length(results.c.result)).where(results.c.id == newest)
        self._sizes[newest] = connection.execute(size).scalar_one()
        excess = sum(self._sizes.values()) - KEEP_IN_MEMORY
        while excess > 0 and (oldest := next(iter(self._sizes))) != newest:
            excess -= self._sizes.pop(oldest)
            connection.execute(results.delete().where(results.c.id == oldest))


def _expired() -> sa.ColumnElement[bool]:
    cutoff = time.time() - KEEP_DAYS * DAY
    # A thread that waits for approval is in use however long it waits: the paused call may name a result.
    in_use = (threads.c.updated >= cutoff) | threads.c.waiting.is_not(None)
    return (results.c.created < cutoff) & ~sa.exists().where(threads.c.id == results.c.thread, in_use)
