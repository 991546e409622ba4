"""Runs and their spans, as `pegboard runs` and the pages read them."""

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
from pegboard.store.records import ANYONE, RunRecord, SpanRecord, ToolUse, Whose
from pegboard.store.schema import runs, spans

STATUSES = ("running", "ok", "error", "waiting", "resumed", "cancelled", "interrupted")
SILENT_SECONDS = 60
"""A run whose process has not been heard from for this long is taken to be dead."""

_RUN = runs.c[
    "id", "status", "question", "answer", "error", "thread", "user", "model", "trace_id", "started", "ended", "changed"
]
_BRIEF = [column for column in spans.c if column.name not in ("detail", "name", "id", "parent_id", "ended")]
_AT_ONCE = 500


class Traces:
    def __init__(self, database: Database) -> None:
        self._database = database

    def list(
        self,
        *,
        search: str | None = None,
        status: str | None = None,
        thread: str | None = None,
        user: Whose = ANYONE,
        model: str | None = None,
        tool: str | None = None,
        since: float | None = None,
        changed_after: float | None = None,
        before: str | None = None,
        limit: int = 50,
    ) -> list[RunRecord]:
        """Runs, newest first, without their spans.

        Each word of `search` must be in the question, the answer, the error or the name of a tool that was called.
        For the next page, pass the last run's id as `before`. To follow live, pass the greatest `changed` so far as
        `changed_after`.
        """
        self._mark_dead_runs()
        query = sa.select(*_RUN).where(owned_by(runs, user))
        for column, value in [("status", status), ("thread", thread)]:
            if value is not None:
                query = query.where(runs.c[column] == value)
        if model is not None:  # With or without its provider. A name may have a colon of its own.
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
        steps = defaultdict(list)
        for start in range(0, len(found), _AT_ONCE):
            ids = [row.id for row in found[start : start + _AT_ONCE]]
            for step in self._database.rows(sa.select(*_BRIEF).where(spans.c.run_id.in_(ids)).order_by("started")):
                steps[step.run_id].append(step)
        return [_run(row, steps[row.id]) for row in found]

    def get(self, id: str, *, user: Whose = ANYONE) -> RunRecord | None:
        """A run with its spans, by its id or the start of it. `StoreError` if several ids start that way."""
        self._mark_dead_runs()
        starts = (runs.c.id >= id) & (runs.c.id < id + "\U0010ffff")
        found = self._database.rows(sa.select(*_RUN).where(starts, owned_by(runs, user)).order_by(runs.c.id).limit(2))
        if not id or not found:
            return None
        row = found[0]
        if len(found) > 1 and row.id != id:
            raise StoreError(
                f"Several runs start with {id!r}, such as {row.id} and {found[1].id}. Give more of the id."
            )
        steps = self._database.rows(spans.select().where(spans.c.run_id == row.id).order_by(spans.c.started))
        return replace(_run(row, steps), spans=[_span(step, row.status) for step in steps])

    def tool_use(self, *, since: float = 0) -> dict[str, ToolUse]:
        """Finished calls, by the name of their tool."""
        seconds = spans.c.ended - spans.c.started
        errors = sa.func.count().filter(spans.c.status == "error")
        query = (
            sa.select(spans.c.tool, sa.func.count(), errors, sa.func.avg(seconds), sa.func.max(seconds))
            .where(spans.c.tool.is_not(None), spans.c.status.in_(["ok", "error"]), spans.c.started >= since)
            .group_by(spans.c.tool)
        )
        return {tool: ToolUse(*figures) for tool, *figures in self._database.rows(query)}

    def _mark_dead_runs(self) -> None:
        """A killed process cannot say so itself. One that was only asleep sets its runs right when it wakes."""
        running = runs.c.status == "running"
        rows = self._database.rows(sa.select(*runs.c["id", "host", "pid", "seen"]).where(running))
        dead: builtins.list[str] = [row.id for row in rows if _is_dead(row)]
        for start in range(0, len(dead), _AT_ONCE):
            mark = runs.update().where(running, runs.c.id.in_(dead[start : start + _AT_ONCE]))
            with contextlib.suppress(StoreError):  # Runs can still be read from a full disk.
                self._database.change(mark.values(status="interrupted", ended=runs.c.seen, changed=time.time()))


def _is_dead(run: Any) -> bool:
    if run.seen < time.time() - SILENT_SECONDS:
        return True
    if os.name == "posix" and run.host == socket.gethostname():  # On Windows, signal 0 is Ctrl-C.
        try:
            os.kill(run.pid, 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
    return False


def _run(row: Any, steps: Sequence[Any]) -> RunRecord:
    requests = [step for step in steps if step.input_tokens is not None]
    calls = [step for step in steps if step.tool is not None]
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
