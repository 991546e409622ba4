"""The journal's table. Each write is recorded before it is sent, and again when it returns."""

import hashlib
import json
import secrets
import time
import zlib
from collections.abc import Callable, Iterable
from typing import Any

import sqlalchemy as sa

from pegboard.redaction.secrets import redact_json
from pegboard.store.database import DAY, Database
from pegboard.store.records import JournalEntry
from pegboard.store.row_limit import RowLimit
from pegboard.store.schema import checkpoints, journal, threads
from pegboard.tools.result import ToolResult
from pegboard.tools.tool import Json

KEEP_DAYS = 30
"""How long to keep entries that have no stored thread.

The others stay as long as their thread, which may replay them.
"""
KEEP_IN_MEMORY = 10_000
_BATCH_SIZE = 1000

_GET = sa.select(journal.c.result, journal.c.known).where(journal.c.key == sa.bindparam("wanted"))
_DIGESTS = [sa.bindparam(name, type_=sa.Text) for name in ("digest", "redacted_digest")]
# Results are not selected, since a thread may have made the same call a thousand times.
_IDENTICAL = sa.select(journal.c.key, journal.c.known).where(
    journal.c.thread == sa.bindparam("thread"),
    journal.c.settled == sa.false(),
    journal.c.user.is_not_distinct_from(sa.bindparam("user")),
    journal.c.digest.in_(_DIGESTS) | journal.c.redacted_digest.in_(_DIGESTS),
)
_LOCK = sa.select(sa.func.pg_advisory_xact_lock(sa.bindparam("number", type_=sa.BigInteger)))
_FINISH = journal.update().where(journal.c.key == sa.bindparam("wanted"))


class Journal:
    """`store.journal`: which writes were sent, and what became of them, so that none is repeated unnoticed."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._insert = database.insert(journal).on_conflict_do_nothing()
        # Writes with an unknown outcome are kept, since repeating one would need a warning.
        self._limit = RowLimit(database, journal.c.created, KEEP_IN_MEMORY, journal.c.known)

    def begin(
        self,
        key: str,
        *,
        user: str | None,
        thread: str | None,
        tool: str,
        arguments: Json,
        knows: Callable[[str], bool] | None = None,
    ) -> bool:
        """Record on disk that a write is about to be sent, and return whether the caller may send it.

        It may not if the key is recorded already. If `knows` is given, it is called with the key of each identical
        unsettled write. A key that it does not know was just sent by another process, so the caller may not send this
        one.
        """
        self._prune_if_due()
        identity, attempt = _identity(user, thread, tool, arguments), secrets.token_hex(8)
        row = {**identity, "key": key, "attempt": attempt, "tool": tool, "created": time.time()}

        def record(connection: sa.Connection) -> bool:
            if knows:
                # Make the check and the insert atomic. SQLite has only one writer anyway.
                if self._database.location.is_postgres:
                    connection.execute(_LOCK, {"number": zlib.crc32(ascii(thread).encode())})
                if any(other != key and not knows(other) for other in connection.scalars(_IDENTICAL, identity).all()):
                    return False
            if connection.execute(self._insert, {**row, "known": False, "settled": False}).rowcount:
                return True
            # The row may be our own, if this transaction is a retry whose first commit did arrive.
            return bool(connection.scalar(sa.select(journal.c.attempt == attempt).where(journal.c.key == key)))

        return self._database.write(record)

    def finish(self, key: str, result: ToolResult, *, known: bool) -> None:
        """Record a write's result. `known` is False if the result does not tell whether the write took effect."""
        values = {"wanted": key, "result": result.to_wire(), "known": known}
        self._database.write(lambda connection: connection.execute(_FINISH, values))

    def forget(self, key: str) -> None:
        """Delete the entry of a write that was never sent."""
        self._database.change(journal.delete().where(journal.c.key == key))

    def get(self, key: str) -> JournalEntry | None:
        """Return the entry with this key, or None if there is none."""
        row = self._database.read(lambda connection: connection.execute(_GET, {"wanted": key}).first())
        if row is None:
            return None
        return JournalEntry(None if row.result is None else ToolResult.from_wire(row.result), row.known)

    def same(self, *, user: str | None, thread: str, tool: str, arguments: Json) -> dict[str, bool]:
        """Find the thread's unsettled writes with this tool and these arguments.

        Returns a dict from each write's key to whether its outcome is known.
        """
        return dict(self._database.rows(_IDENTICAL, _identity(user, thread, tool, arguments)))

    def settle(self, keys: Iterable[str]) -> None:
        """Mark these writes as settled, so that `same` no longer returns them. `get` still finds them."""
        keys = list(keys)
        for start in range(0, len(keys), _BATCH_SIZE):
            chosen = journal.c.key.in_(keys[start : start + _BATCH_SIZE])
            self._database.change(journal.update().where(chosen, ~journal.c.settled).values(settled=True))

    def _prune_if_due(self) -> None:
        self._limit.note_row()
        if not self._database.location.in_memory and self._database.claim_maintenance("journal"):
            self._database.change(
                journal.delete().where(
                    journal.c.created < time.time() - KEEP_DAYS * DAY,
                    ~sa.exists().where(threads.c.id == journal.c.thread),
                    ~sa.exists().where(checkpoints.c.thread == journal.c.thread),
                )
            )


def _identity(user: str | None, thread: str | None, tool: str, arguments: Json) -> Json:
    """Return the columns by which identical calls are found. The arguments are stored only as digests.

    There is one digest with secrets and one without, because a call that is read back from a checkpoint has lost its
    secrets, and two processes may not know the same ones.
    """

    def digest(value: Any) -> str:
        return hashlib.sha256(json.dumps([thread, tool, value], sort_keys=True, default=str).encode()).hexdigest()

    # To JSON, and so to a server, 5.0 is 5.
    plain = json.loads(json.dumps(arguments, default=str), parse_float=_whole_if_possible)
    redacted = redact_json(plain, user)
    return {"user": user, "thread": thread, "digest": digest(plain), "redacted_digest": digest(redacted)}


def _whole_if_possible(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number
