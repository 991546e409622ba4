"""Conversations: whose they are, and which are paused. Their messages are in checkpoints."""

import builtins
import time

import sqlalchemy as sa

from pegboard.errors import ThreadError
from pegboard.redaction.secrets import redact
from pegboard.store.database import Database, owned_by
from pegboard.store.records import ANYONE, Thread, Whose
from pegboard.store.schema import checkpoints, journal, leases, messages, results, runs, spans, threads, writes
from pegboard.tools.tool import Json

MAX_ID_LENGTH = 255
TITLE_LENGTH = 200


class Threads:
    def __init__(self, database: Database) -> None:
        self._database = database
        insert = database.insert(threads)
        if database.location.is_postgres:  # Its clock is the one that all machines share.
            insert = insert.values(created=database.now, updated=database.now)
        title = sa.case((threads.c.title == sa.literal_column("''"), insert.excluded.title), else_=threads.c.title)
        self._claim = insert.on_conflict_do_update(
            index_elements=["id"],
            set_={"updated": insert.excluded.updated, "title": title},
            where=threads.c.user.is_not_distinct_from(insert.excluded.user),
        )

    def claim(self, id: str, *, user: str | None, title: str | None = None) -> None:
        """Create the thread for this user, or mark it as used now. It keeps its first title."""
        if len(str(id)) > MAX_ID_LENGTH:
            raise ThreadError(f"The thread id {str(id)[:20]!r}... is too long. Use {MAX_ID_LENGTH} characters at most.")
        title = " ".join(redact(title or "", user)[: TITLE_LENGTH * 10].split())[:TITLE_LENGTH]
        row = {"id": id, "user": user, "title": title}
        times = {} if self._database.location.is_postgres else dict.fromkeys(["created", "updated"], time.time())
        if not self._database.write(lambda connection: connection.execute(self._claim, row | times).rowcount):
            raise ThreadError(f"Thread {id!r} belongs to another user. Run it as that user, or start a new thread.")

    def get(self, id: str) -> Thread | None:
        return next(iter(self._find(threads.c.id == str(id))), None)

    def list(self, user: Whose = ANYONE, *, limit: int | None = None, offset: int = 0) -> list[Thread]:
        """The most recently used first."""
        return self._find(owned_by(threads, user), limit, offset)

    def latest(self, user: str | None = None) -> Thread | None:
        return next(iter(self.list(user, limit=1)), None)

    def set_waiting(self, id: str, requests: builtins.list[Json] | None) -> None:
        """Note the requests for approval on which a claimed thread is paused, or with None that it no longer is."""
        update = threads.update().where(threads.c.id == str(id)).values(waiting=requests or None)
        self._database.change(update if requests else update.where(threads.c.waiting.is_not(None)))

    def waiting(self, user: Whose = ANYONE) -> builtins.list[Thread]:
        return self._find(threads.c.waiting.is_not(None) & owned_by(threads, user))

    def delete(self, id: str) -> bool:
        """Delete a thread with its checkpoints, journal, results and runs. False if there was nothing to delete."""
        id = str(id)
        return (
            self._database.change(
                leases.delete().where(leases.c.thread == id),  # Or a turn that is running would save the thread again.
                threads.delete().where(threads.c.id == id),
                spans.delete().where(spans.c.run_id.in_(sa.select(runs.c.id).where(runs.c.thread == id))),
                *(
                    table.delete().where(table.c.thread == id)
                    for table in (checkpoints, messages, writes, journal, results, runs)
                ),
            )
            > 0
        )

    def _find(self, where: sa.ColumnElement[bool], limit: int | None = None, offset: int = 0) -> builtins.list[Thread]:
        query = threads.select().where(where).order_by(threads.c.updated.desc()).limit(limit).offset(offset)
        return [Thread(*row) for row in self._database.rows(query)]
