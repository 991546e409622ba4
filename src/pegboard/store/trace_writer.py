"""Write runs and spans, and prune old ones. The caller has already limited their size and removed secrets."""

import os
import socket
import time
from collections import Counter, defaultdict
from collections.abc import Sequence

import sqlalchemy as sa

from pegboard.store.database import DAY, Database
from pegboard.store.run_search import trigrams_of, words_of
from pegboard.store.schema import RUN_PARTS, attachments, evaluations, run_trigrams, runs, scores, spans
from pegboard.tools.tool import Json

_ROW_BYTES = 400
"""About what a row takes beside its text, indexes included."""
_BATCH_SIZE = 500
_ATTACHMENTS_SHARE = 1 / 4
"""Attachments have this share of the size limit besides, so that a few large results cannot push out many runs."""

_MARK_RESUMED = (
    runs.update()
    .where(runs.c.thread == sa.bindparam("same_thread"), runs.c.started < sa.bindparam("next_started"))
    # The cast makes SQLite use the index on threads, not that on status, which is slow when many runs are waiting.
    .where(sa.cast(runs.c.status, sa.Text) == "waiting", runs.c.id != sa.bindparam("next_id"))
    .values(status="resumed", changed=sa.bindparam("now"))
)
_MARK_ABANDONED = (
    runs.update()
    .where(runs.c.id == sa.bindparam("previous"), (runs.c.status == "waiting") | (runs.c.status == "resumed"))
    .values(status="abandoned", changed=sa.bindparam("now"))
)
_LAST_HEARD = sa.bindparam("last_heard", type_=sa.Double)
_END_EARLIER_SPANS = (
    spans.update()
    .where(spans.c.run_id == sa.bindparam("run"), spans.c.status == "running")
    .where(spans.c.started < sa.bindparam("resumed"))
    .values(status="interrupted", ended=sa.case((spans.c.started > _LAST_HEARD, spans.c.started), else_=_LAST_HEARD))
)
_STORED = sa.select(*runs.c["id", "question", "words", "seen"]).where(
    runs.c.id.in_(sa.bindparam("ids", expanding=True))
)


class TraceWriter:
    """Saves traces, and keeps them within a limit on their age and on their total size."""

    def __init__(self, database: Database, *, days: float, megabytes: float) -> None:
        self._database = database
        self._seconds, self._bytes = days * DAY, megabytes * 2**20
        self._written = 0
        self._save_span, self._save_attachment = database.upsert(spans), database.upsert(attachments)
        insert = database.insert(run_trigrams)
        self._save_trigrams = insert.on_conflict_do_update(
            index_elements=["run_id"], set_={"trigrams": insert.excluded.trigrams}
        )
        insert = database.insert(runs)
        # A run may go on under its id in another process. It keeps its start, and its question if it has no new one.
        new = insert.excluded
        values: Json = {column.name: new[column.name] for column in runs.c if column.name not in ("id", "started")}
        values["size"] = runs.c.size + new.size
        values["question"] = sa.case((new.question == "", runs.c.question), else_=new.question)
        self._save_run = insert.on_conflict_do_update(index_elements=["id"], set_=values)

    def save(self, run_rows: Sequence[Json], span_rows: Sequence[Json], attachment_rows: Sequence[Json] = ()) -> None:
        """Add or replace spans, along with the runs that they belong to.

        Two keys are not columns. A span's `words` lists texts by which a search should find its run. A run that has
        taken its thread further has `previous_run`: the id of the run before its question, or None.
        """
        sizes: Counter[str] = Counter()
        texts = defaultdict[str, list[str | None]](list)
        for span in span_rows:
            texts[span["run_id"]] += span.get("words", ())
            if span["ended"] is not None:
                # A root span also accounts for the run's row and its trigrams, which take several times as much.
                copies = 1 if span["parent_id"] else 4
                sizes[span["run_id"]] += copies * (_ROW_BYTES + len(span["detail"].encode(errors="replace")))
        process = {"host": socket.gethostname(), "pid": os.getpid()}

        def record(connection: sa.Connection) -> None:
            now = time.time()  # Taken under the write lock, so that `changed` rises in the order of commits.
            stored = {row.id: row for row in connection.execute(_STORED, {"ids": [run["id"] for run in run_rows]})}
            rows, trigrams = [], []
            for run in run_rows:
                id = run["id"]
                old_question, old_words = (stored[id].question, stored[id].words) if id in stored else ("", "")
                own = [
                    run["question"] or old_question,
                    *(run[key] for key in ("id", "answer", "error", "user", "thread")),
                ]
                words = words_of(own, texts[id], old_words)
                rows.append({**run, **process, "size": sizes[id], "words": words, "changed": now, "seen": now})
                if words != old_words:
                    trigrams.append({"run_id": id, "trigrams": trigrams_of(words)})
            # When a killed run goes on, the spans that it left open end where it was last heard from.
            resumed = [
                {"run": run["id"], "resumed": run["started"], "last_heard": stored[run["id"]].seen}
                for run in run_rows
                if run["id"] in stored
            ]
            turns = [run for run in run_rows if run["thread"] and "previous_run" in run]
            later = [
                {"same_thread": run["thread"], "next_started": run["started"], "next_id": run["id"], "now": now}
                for run in turns
            ]
            left = [{"previous": run["previous_run"], "now": now} for run in turns if run["previous_run"]]
            for statement, values in [
                (_END_EARLIER_SPANS, resumed),
                (self._save_run, rows),
                (self._save_trigrams, trigrams),
                (self._save_span, span_rows),
                (self._save_attachment, attachment_rows),
                (_MARK_RESUMED, later),
                (_MARK_ABANDONED, left),
            ]:
                if values:
                    connection.execute(statement, values)

        self._database.write(record, synced=False)
        self._written += sizes.total() + sum(each["size"] for each in attachment_rows)

    def keep_alive(self, run_ids: Sequence[str]) -> None:
        """Record a heartbeat for runs that this process is still working on, so that they do not count as dead."""
        unfinished = sa.cast(runs.c.status, sa.Text).in_(["running", "interrupted"])
        now = time.time()
        changed = sa.case((runs.c.status == "running", runs.c.changed), else_=now)
        update = runs.update().where(runs.c.id.in_(run_ids), unfinished)
        update = update.values(seen=now, changed=changed, status="running", ended=None)
        self._database.write(lambda connection: connection.execute(update), synced=False)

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
        for start in range(0, len(ids), _BATCH_SIZE):
            batch = ids[start : start + _BATCH_SIZE]
            parts = [table.delete().where(table.c.run_id.in_(batch)) for table in RUN_PARTS]
            self._database.change(*parts, runs.delete().where(runs.c.id.in_(batch)))
        self._prune_attachments()
        self._prune_evaluations()

    def _prune_evaluations(self) -> None:
        # One with no end may still be running, however short the age limit is.
        last_active = sa.func.coalesce(evaluations.c.ended, evaluations.c.started + 7 * DAY)
        is_old = last_active < time.time() - self._seconds
        for (id,) in self._database.rows(sa.select(evaluations.c.id).where(is_old)):
            self._database.change(
                scores.delete().where(scores.c.evaluation == id), evaluations.delete().where(evaluations.c.id == id)
            )

    def _prune_attachments(self) -> None:
        running_total = sa.func.sum(attachments.c.size).over(order_by=attachments.c.created.desc())
        sized = sa.select(attachments.c.created, running_total.label("total")).subquery()
        newest_to_go = sa.select(sa.func.max(sized.c.created)).where(sized.c.total > self._bytes * _ATTACHMENTS_SHARE)
        if (cutoff := self._database.rows(newest_to_go)[0][0]) is not None:
            self._database.change(attachments.delete().where(attachments.c.created <= cutoff))
