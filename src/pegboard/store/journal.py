"""The record of each write: before it leaves, and when it returns."""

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
from pegboard.store.schema import checkpoints, journal, threads
from pegboard.tools.result import ToolResult
from pegboard.tools.tool import Json

KEEP_DAYS = 30
"""For entries that belong to no stored thread. The others stay as long as their thread, which may replay them."""
KEEP_IN_MEMORY = 10_000
_KEYS_AT_ONCE = 1000

_GET = sa.select(journal.c.result, journal.c.known).where(journal.c.key == sa.bindparam("wanted"))
_DIGESTS = [sa.bindparam(name, type_=sa.Text) for name in ("digest", "redacted_digest")]
# Without their results: a thread may press the same button a thousand times.
_SAME = sa.select(journal.c.key, journal.c.known).where(
    journal.c.thread == sa.bindparam("thread"),
    journal.c.settled == sa.false(),
    journal.c.user.is_not_distinct_from(sa.bindparam("user")),
    journal.c.digest.in_(_DIGESTS) | journal.c.redacted_digest.in_(_DIGESTS),
)
_LOCK = sa.select(sa.func.pg_advisory_xact_lock(sa.bindparam("number", type_=sa.BigInteger)))
_FINISH = journal.update().where(journal.c.key == sa.bindparam("wanted"))


class Journal:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._insert = database.insert(journal).on_conflict_do_nothing()
        self._begun = 0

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
        """Record, durably, a write that is about to leave. False if the key is there already: do not send it.

        With `knows`, False too if `same` has a key that the caller does not know: another process has just sent it.
        """
        self._tidy()
        likeness, attempt = _likeness(user, thread, tool, arguments), secrets.token_hex(8)
        row = {**likeness, "key": key, "attempt": attempt, "tool": tool, "created": time.time()}

        def record(connection: sa.Connection) -> bool:
            if knows:
                if self._database.location.is_postgres:  # SQLite has one writer at a time.
                    connection.execute(_LOCK, {"number": zlib.crc32(ascii(thread).encode())})
                if any(other != key and not knows(other) for other in connection.scalars(_SAME, likeness).all()):
                    return False
            if connection.execute(self._insert, {**row, "known": False, "settled": False}).rowcount:
                return True
            # The row is this call's own if a commit arrived and only its answer was lost.
            return bool(connection.scalar(sa.select(journal.c.attempt == attempt).where(journal.c.key == key)))

        return self._database.write(record)

    def finish(self, key: str, result: ToolResult, *, known: bool) -> None:
        values = {"wanted": key, "result": result.to_wire(), "known": known}
        self._database.write(lambda connection: connection.execute(_FINISH, values))

    def forget(self, key: str) -> None:
        """Drop a write that never left."""
        self._database.change(journal.delete().where(journal.c.key == key))

    def get(self, key: str) -> JournalEntry | None:
        row = self._database.read(lambda connection: connection.execute(_GET, {"wanted": key}).first())
        if row is None:
            return None
        return JournalEntry(None if row.result is None else ToolResult.from_wire(row.result), row.known)

    def same(self, *, user: str | None, thread: str, tool: str, arguments: Json) -> dict[str, bool]:
        """The keys of the thread's unsettled writes with this tool and these arguments, and whether each is known."""
        return dict(self._database.rows(_SAME, _likeness(user, thread, tool, arguments)))

    def settle(self, keys: Iterable[str]) -> None:
        """Leave these writes out of `same` from now on. `get` still finds them."""
        keys = list(keys)
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            chosen = journal.c.key.in_(keys[start : start + _KEYS_AT_ONCE])
            self._database.change(journal.update().where(chosen, ~journal.c.settled).values(settled=True))

    def _tidy(self) -> None:
        self._begun += 1
        if self._database.location.in_memory:
            if self._begun % (KEEP_IN_MEMORY // 10) == 0:
                # A write whose outcome nobody knows is the one thing here that is worth its memory.
                old = sa.select(journal.c.key).order_by(journal.c.created.desc()).offset(KEEP_IN_MEMORY)
                self._database.change(journal.delete().where(journal.c.key.in_(old), journal.c.known))
        elif self._database.is_due("journal"):
            self._database.change(
                journal.delete().where(
                    journal.c.created < time.time() - KEEP_DAYS * DAY,
                    ~sa.exists().where(threads.c.id == journal.c.thread),
                    ~sa.exists().where(checkpoints.c.thread == journal.c.thread),
                )
            )


def _likeness(user: str | None, thread: str | None, tool: str, arguments: Json) -> Json:
    """Whose call it is, and its digest as it is and with secrets removed. The arguments themselves are never stored.

    A call that is read back from a checkpoint has lost its secrets, and two processes may not know the same ones.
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
