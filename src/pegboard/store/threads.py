"""The list of conversations, with their owners and pending approvals. Their messages are in checkpoints."""

import builtins
import time

import sqlalchemy as sa

from pegboard.errors import ThreadError
from pegboard.redaction.secrets import redact
from pegboard.store.database import Database, owned_by
from pegboard.store.records import ANYONE, Thread, UserFilter
from pegboard.store.row_limit import RowLimit
from pegboard.store.schema import (
    RUN_PARTS,
    checkpoints,
    journal,
    leases,
    messages,
    requests,
    results,
    runs,
    threads,
    writes,
)
from pegboard.tools.tool import Json

MAX_ID_LENGTH = 255
TITLE_LENGTH = 200
KEEP_IN_MEMORY = 10_000
"""How many threads a store in memory keeps, besides those that have messages in it or wait for approval."""
_HAS_MESSAGES = sa.exists().where(checkpoints.c.thread == threads.c.id)


class Threads:
    """`store.threads`: list, find and delete conversations."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._limit = RowLimit(database, threads.c.updated, KEEP_IN_MEMORY, ~_HAS_MESSAGES, threads.c.waiting.is_(None))
        insert = database.insert(threads)
        if database.location.is_postgres:  # Use the database's clock, which all machines share.
            insert = insert.values(created=database.now, updated=database.now)
        title = sa.case((threads.c.title == sa.literal_column("''"), insert.excluded.title), else_=threads.c.title)
        self._claim = insert.on_conflict_do_update(
            index_elements=["id"],
            set_={"updated": insert.excluded.updated, "title": title},
            where=threads.c.user.is_not_distinct_from(insert.excluded.user),
        )

    def claim(self, id: str, *, user: str | None, title: str | None = None) -> None:
        """Create the thread for this user, or mark it as used now.

        The thread keeps its first title. Raises `ThreadError` if it belongs to another user.
        """
        if len(str(id)) > MAX_ID_LENGTH:
            raise ThreadError(f"The thread id {str(id)[:20]!r}... is too long. Use {MAX_ID_LENGTH} characters at most.")
        title = " ".join(redact(title or "", user)[: TITLE_LENGTH * 10].split())[:TITLE_LENGTH]
        row = {"id": id, "user": user, "title": title}
        times = {} if self._database.location.is_postgres else dict.fromkeys(["created", "updated"], time.time())
        if not self._database.write(lambda connection: connection.execute(self._claim, row | times).rowcount):
            raise ThreadError(f"Thread {id!r} belongs to another user. Run it as that user, or start a new thread.")
        self._limit.note_row()

    def get(self, id: str) -> Thread | None:
        """Return the thread with this id, whoever owns it, or None if there is none."""
        return next(iter(self._find(threads.c.id == str(id))), None)

    def list(self, user: UserFilter = ANYONE, *, limit: int | None = None, offset: int = 0) -> list[Thread]:
        """Return a user's threads, or by default everyone's, the most recently used first."""
        return self._find(owned_by(threads, user), limit, offset)

    def latest(self, user: str | None = None, *, resumable: bool = False) -> Thread | None:
        """Return the user's most recently used thread, if any. By default, look at the threads that have no user.

        With `resumable`, skip the threads whose messages are kept elsewhere, such as a `Toolset`'s.
        """
        where = owned_by(threads, user)
        if resumable:
            where &= _HAS_MESSAGES | threads.c.waiting.is_not(None)
        return next(iter(self._find(where, limit=1)), None)

    def set_waiting(self, id: str, requests: builtins.list[Json] | None) -> None:
        """Record the approval requests that an existing thread is paused on. Pass None when it is no longer paused."""
        update = threads.update().where(threads.c.id == str(id)).values(waiting=requests or None)
        self._database.change(update if requests else update.where(threads.c.waiting.is_not(None)))

    def waiting(self, user: UserFilter = ANYONE) -> builtins.list[Thread]:
        """Return the threads that are paused for an approval, the most recently used first."""
        return self._find(threads.c.waiting.is_not(None) & owned_by(threads, user))

    def delete(self, id: str) -> bool:
        """Delete a thread with its checkpoints, journal, results and runs. Return whether there was anything."""
        id = str(id)
        its_runs = sa.select(runs.c.id).where(runs.c.thread == id)
        return (
            self._database.change(
                # Without its lease, a turn that is still running cannot save the thread again.
                leases.delete().where(leases.c.thread == id),
                threads.delete().where(threads.c.id == id),
                *(table.delete().where(table.c.run_id.in_(its_runs)) for table in RUN_PARTS),
                *(
                    table.delete().where(table.c.thread == id)
                    for table in (checkpoints, messages, writes, journal, requests, results, runs)
                ),
            )
            > 0
        )

    def _find(self, where: sa.ColumnElement[bool], limit: int | None = None, offset: int = 0) -> builtins.list[Thread]:
        query = sa.select(threads, _HAS_MESSAGES).where(where).order_by(threads.c.updated.desc())
        return [Thread(*row) for row in self._database.rows(query.limit(limit).offset(offset))]
