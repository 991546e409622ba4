"""Read runs and their spans, for `pegboard runs` and the pages. `trace_writer.py` writes them."""

import builtins
import contextlib
import json
import os
import socket
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from pegboard.errors import StoreError
from pegboard.store.database import Database, owned_by
from pegboard.store.prices import cost_of
from pegboard.store.records import ANYONE, RunRecord, SpanRecord, ToolUse, UserFilter
from pegboard.store.schema import runs, spans

STATUSES = ("running", "ok", "error", "waiting", "resumed", "cancelled", "interrupted")
HEARTBEAT_TIMEOUT_SECONDS = 60
"""A run whose process has not been heard from for this long is taken to be dead."""

_RUN_COLUMNS = runs.c[
    "id", "status", "question", "answer", "error", "thread", "user", "model", "trace_id", "started", "ended", "changed"
]
_SPAN_SUMMARY = [column for column in spans.c if column.name not in ("detail", "name", "id", "parent_id", "ended")]
_BATCH_SIZE = 500


class Traces:
    """`store.traces`: search and read the recorded runs."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def list(
        self,
        *,
        search: str | None = None,
        status: str | None = None,
        thread: str | None = None,
        user: UserFilter = ANYONE,
        model: str | None = None,
        tool: str | None = None,
        since: float | None = None,
        changed_after: float | None = None,
        before: str | None = None,
        limit: int = 50,
    ) -> list[RunRecord]:
        """Return the matching runs, newest first, without their spans.

        Each word of `search` must be in the question, the answer, the error or the name of a tool that was called.
        For the next page, pass the last run's id as `before`. To follow live, pass the greatest `changed` so far as
        `changed_after`.
        """
        self._mark_dead_runs()
        query = sa.select(*_RUN_COLUMNS).where(owned_by(runs, user))
        for column, value in [("status", status), ("thread", thread)]:
            if value is not None:
                query = query.where(runs.c[column] == value)
        if model is not None:  # Match it with and without a provider prefix, since a model's own name may have a colon.
            query = query.where(runs.c.model.in_([model, model.partition(":")[2]]))
        if tool is not None:
            query = query.where(sa.exists().where(spans.c.run_id == runs.c.id, spans.c.tool == tool))
        for word in (search or "").casefold().split():
            named = sa.func.lower(spans.c.tool, type_=spans.c.tool.type).contains(word, autoescape=True)
            called = runs.c.id.in_(sa.select(spans.c.run_id).where(spans.c.tool.is_not(None), named))
            query = query.where(runs.c.words.contains(word, autoescape=True) | called)
        if since is not None:
            query = query.where(runs.c.started >= since)
        if changed_after is not None:
            # As a subquery, so that the index of changes is used and not the one that gives the order.
            changed = runs.alias()
            query = query.where(runs.c.id.in_(sa.select(changed.c.id).where(changed.c.changed > changed_after)))
        if before is not None:
            last = self._database.rows(sa.select(runs.c.started, runs.c.id).where(runs.c.id == before))
            if not last:
                return []
            query = query.where(sa.tuple_(runs.c.started, runs.c.id) < tuple(last[0]))
        found = self._database.rows(query.order_by(runs.c.started.desc(), runs.c.id.desc()).limit(max(limit, 0)))
        span_rows = defaultdict(list)
        for start in range(0, len(found), _BATCH_SIZE):
            ids = [row.id for row in found[start : start + _BATCH_SIZE]]
            for span in self._database.rows(
                sa.select(*_SPAN_SUMMARY).where(spans.c.run_id.in_(ids)).order_by("started")
            ):
                span_rows[span.run_id].append(span)
        return [_run(row, span_rows[row.id]) for row in found]

    def get(self, id: str, *, user: UserFilter = ANYONE) -> RunRecord | None:
        """Return a run with its spans, by its id or a prefix of it, or None if there is no such run.

        Raises `StoreError` if several ids have that prefix.
        """
        self._mark_dead_runs()
        starts = (runs.c.id >= id) & (runs.c.id < id + "\U0010ffff")
        found = self._database.rows(
            sa.select(*_RUN_COLUMNS).where(starts, owned_by(runs, user)).order_by(runs.c.id).limit(2)
        )
        if not id or not found:
            return None
        row = found[0]
        if len(found) > 1 and row.id != id:
            raise StoreError(
                f"Several runs start with {id!r}, such as {row.id} and {found[1].id}. Give more of the id."
            )
        span_rows = self._database.rows(spans.select().where(spans.c.run_id == row.id).order_by(spans.c.started))
        return replace(_run(row, span_rows), spans=[_span(span, row.status) for span in span_rows])

    def tool_use(self, *, since: float = 0) -> dict[str, ToolUse]:
        """Return statistics on the finished calls that started at or after `since`, by the tool's name."""
        seconds = spans.c.ended - spans.c.started
        errors = sa.func.count().filter(spans.c.status == "error")
        query = (
            sa.select(spans.c.tool, sa.func.count(), errors, sa.func.avg(seconds), sa.func.max(seconds))
            .where(spans.c.tool.is_not(None), spans.c.status.in_(["ok", "error"]), spans.c.started >= since)
            .group_by(spans.c.tool)
        )
        return {tool: ToolUse(*figures) for tool, *figures in self._database.rows(query)}

    def _mark_dead_runs(self) -> None:
        """Mark the runs of dead processes as interrupted, since a killed process cannot do so itself.

        If the process was only suspended, its next heartbeat marks them as running again.
        """
        running = runs.c.status == "running"
        rows = self._database.rows(sa.select(*runs.c["id", "host", "pid", "seen"]).where(running))
        dead: builtins.list[str] = [row.id for row in rows if _is_dead(row)]
        for start in range(0, len(dead), _BATCH_SIZE):
            mark = runs.update().where(running, runs.c.id.in_(dead[start : start + _BATCH_SIZE]))
            with contextlib.suppress(StoreError):  # Runs can still be read from a full disk.
                self._database.change(mark.values(status="interrupted", ended=runs.c.seen, changed=time.time()))


def _is_dead(run: Any) -> bool:
    if run.seen < time.time() - HEARTBEAT_TIMEOUT_SECONDS:
        return True
    if os.name == "posix" and run.host == socket.gethostname():  # On Windows, signal 0 is Ctrl-C.
        try:
            os.kill(run.pid, 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
    return False


def _run(row: Any, span_rows: Sequence[Any]) -> RunRecord:
    requests = [span for span in span_rows if span.input_tokens is not None]
    calls = [span for span in span_rows if span.tool is not None]
    return RunRecord(
        **row._mapping,
        input_tokens=sum(request.input_tokens for request in requests),
        output_tokens=sum(request.output_tokens or 0 for request in requests),
        cached_tokens=sum(request.cached_tokens or 0 for request in requests),
        cost=cost_of(requests),
        tools=[call.tool for call in calls],
        failed_calls=sum(call.status == "error" for call in calls),
    )


def _span(row: Any, run_status: str) -> SpanRecord:
    status = "interrupted" if row.status == "running" and run_status != "running" else row.status
    detail = json.loads(row.detail)
    cost = None if row.input_tokens is None else cost_of([row])
    return SpanRecord(row.id, row.parent_id, row.name, row.kind, status, row.started, row.ended, **detail, cost=cost)
