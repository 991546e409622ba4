"""Write runs and spans, and prune old ones. The caller has already limited their size and removed secrets."""

import os
import socket
import time
from collections import Counter
from collections.abc import Sequence

import sqlalchemy as sa

from pegboard.store.database import DAY, Database
from pegboard.store.schema import runs, spans
from pegboard.tools.tool import Json

_ROW_BYTES = 400
"""About what a row takes beside its text, indexes included."""
_DELETE_BATCH_SIZE = 500

_MARK_RESUMED = (
    runs.update()
    .where(runs.c.thread == sa.bindparam("same_thread"), runs.c.started < sa.bindparam("next_started"))
    # The cast makes SQLite use the index on threads, not that on status, which is slow when many runs are waiting.
    .where(sa.cast(runs.c.status, sa.Text) == "waiting")
    .values(status="resumed", changed=sa.bindparam("now"))
)


class TraceWriter:
    """Saves traces, and keeps them within a limit on their age and on their total size."""

    def __init__(self, database: Database, *, days: float, megabytes: float) -> None:
        self._database = database
        self._seconds, self._bytes = days * DAY, megabytes * 2**20
        self._written = 0
        self._save_span = database.upsert(spans)
        insert = database.insert(runs)
        # A run may go on under its id in another process. It keeps its start, and its question if it has no new one.
        new = insert.excluded
        values: Json = {column.name: new[column.name] for column in runs.c if column.name not in ("id", "started")}
        values["size"] = runs.c.size + new.size
        values["question"] = sa.case((new.question == "", runs.c.question), else_=new.question)
        values["words"] = sa.case(
            (new.question == "", sa.func.lower(runs.c.question, type_=sa.Text) + new.words), else_=new.words
        )
        self._save_run = insert.on_conflict_do_update(index_elements=["id"], set_=values)

    def save(self, run_rows: Sequence[Json], span_rows: Sequence[Json]) -> None:
        """Add or replace spans, along with the runs that they belong to."""
        sizes: Counter[str] = Counter()
        for span in span_rows:
            if span["ended"] is not None:
                # A root span also accounts for the run's row, which holds the same text twice more.
                copies = 1 if span["parent_id"] else 3
                sizes[span["run_id"]] += copies * (_ROW_BYTES + len(span["detail"].encode(errors="replace")))
        process = {"host": socket.gethostname(), "pid": os.getpid()}
        rows = [{**run, **process, "size": sizes[run["id"]], "words": _search_text(run)} for run in run_rows]

        def record(connection: sa.Connection) -> None:
            now = time.time()  # Taken under the write lock, so that `changed` rises in the order of commits.
            stamped = [{**row, "changed": now, "seen": now} for row in rows]
            later = [
                {"same_thread": r["thread"], "next_started": r["started"], "now": now} for r in rows if r["thread"]
            ]
            for statement, values in [(self._save_run, stamped), (self._save_span, span_rows), (_MARK_RESUMED, later)]:
                if values:
                    connection.execute(statement, values)

        self._database.write(record, synced=False)
        self._written += sizes.total()

    def keep_alive(self, run_ids: Sequence[str]) -> None:
        """Record a heartbeat for runs that this process is still working on, so that they do not count as dead."""
        unfinished = sa.cast(runs.c.status, sa.Text).in_(["running", "interrupted"])
        update = runs.update().where(runs.c.id.in_(run_ids), unfinished)
        now = time.time()
        changed = sa.case((runs.c.status == "running", runs.c.changed), else_=now)
        self._database.change(update.values(seen=now, changed=changed, status="running", ended=None))

    def prune_if_due(self) -> None:
        """Prune about once an hour, or sooner after writing a twentieth of the size limit."""
        if self._written > self._bytes / 20 or self._database.claim_maintenance("traces"):
            self._written = 0
            self.prune()

    def prune(self) -> None:
        """Delete the runs that are too old, and then the oldest until the rest fit."""
        running_total = sa.func.sum(runs.c.size).over(order_by=runs.c.started.desc())
        sized = sa.select(
            runs.c.id, runs.c.started, runs.c.seen, runs.c.status, running_total.label("total")
        ).subquery()
        too_big = (sized.c.total > self._bytes) & (sized.c.status != "running")
        query = sa.select(sized.c.id).where((sized.c.seen < time.time() - self._seconds) | too_big)
        ids = [row.id for row in self._database.rows(query.order_by(sized.c.started))]
        # In small transactions, so that the journal and checkpoints never wait long.
        for start in range(0, len(ids), _DELETE_BATCH_SIZE):
            batch = ids[start : start + _DELETE_BATCH_SIZE]
            self._database.change(
                spans.delete().where(spans.c.run_id.in_(batch)), runs.delete().where(runs.c.id.in_(batch))
            )


def _search_text(run: Json) -> str:
    """Return the text that a search matches. It is case-folded here, as neither database folds every script."""
    return "\n".join(filter(None, (run[key] for key in ("id", "question", "answer", "error")))).casefold()
