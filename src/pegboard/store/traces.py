"""Read runs and their spans, for `pegboard runs` and the pages. `trace_writer.py` writes them."""

import builtins
import contextlib
import json
import os
import socket
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import date
from typing import Any

import sqlalchemy as sa

from pegboard.errors import ConfigError, StoreError
from pegboard.store.database import Database, owned_by
from pegboard.store.prices import cost_of
from pegboard.store.records import ANYONE, RunRecord, SpanRecord, ToolUse, Totals, UserFilter
from pegboard.store.run_filter import Condition, RunFilter
from pegboard.store.schema import runs, spans

STATUSES = ("running", "ok", "error", "stopped", "waiting", "resumed", "abandoned", "cancelled", "interrupted")
GROUPINGS = ("day", "model", "user", "thread")
HEARTBEAT_TIMEOUT_SECONDS = 60
"""A run whose process has not been heard from for this long is taken to be dead."""

_RUN_FIELDS = (
    *("id", "status", "question", "answer", "error", "thread", "user", "model", "trace_id"),
    *("started", "ended", "changed", "limit", "waiting_for"),
)
_SPAN_SUMMARY = [column for column in spans.c if column.name not in ("detail", "name", "id", "parent_id", "ended")]
_BATCH_SIZE = 500
_RECENT_RUNS = 500
"""A filter on words or spans tries this many of the newest runs first, which is quicker if most runs pass it."""


class Traces:
    """`store.traces`: search and read the recorded runs."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def list(self, *, before: str | None = None, limit: int = 50, **filters: Any) -> list[RunRecord]:
        """Return the runs that pass the filters, newest first, without their spans.

        The filters are `status`, `thread`, `user`, `model`, `tool`, `failed_call=True`, the times `since` and `until`,
        and `search`. Each word of `search` must be in the question, the answer, an error, or the name of the user, the
        thread, a model or a tool. For the next page, pass the last run's id as `before`. To follow live, pass the
        greatest `changed` so far as `changed_after`.
        """
        self._mark_dead_runs()
        after = self._database.rows(sa.select(runs.c.started, runs.c.id).where(runs.c.id == before)) if before else None
        if after is not None and not after:
            return []
        found = self._find(RunFilter(**filters), tuple(after[0]) if after else None, max(limit, 0))
        span_rows = defaultdict(list)
        for start in range(0, len(found), _BATCH_SIZE):
            ids = [row.id for row in found[start : start + _BATCH_SIZE]]
            for span in self._database.rows(
                sa.select(*_SPAN_SUMMARY).where(spans.c.run_id.in_(ids)).order_by("started")
            ):
                span_rows[span.run_id].append(span)
        return [_run(row, span_rows[row.id]) for row in found]

    def totals(self, **filters: Any) -> Totals:
        """Return what the runs that pass the filters have used. The filters are those of `list`."""
        return _totals(self._usage(RunFilter(**filters)))

    def totals_by(self, *groupings: str, **filters: Any) -> dict[str, dict[str | None, Totals]]:
        """Return `totals` for each `day`, `model`, `user` or `thread`, under the name of each grouping asked for.

        A day is the local ISO date on which a run started, and the latest comes first. Otherwise the dearest does. A
        request counts for its own model, which in a sub-agent may not be the run's.
        """
        if unknown := set(groupings).difference(GROUPINGS):
            raise ConfigError(f"Runs cannot be grouped by {min(unknown)!r}. Use one of: {', '.join(GROUPINGS)}.")
        rows = self._usage(RunFilter(**filters))
        return {grouping: _grouped(rows, grouping) for grouping in groupings}

    def thread_totals(self, threads: Iterable[str]) -> dict[str | None, Totals]:
        """Return the totals of each of these threads that has runs."""
        return _grouped(self._usage(RunFilter(), runs.c.thread.in_(list(threads))), "thread")

    def names(self, kind: str, *, limit: int = 500) -> builtins.list[str]:
        """Return the names of each `tool`, `model` or `user` in the runs, in order."""
        column = {"tool": spans.c.tool, "model": spans.c.model, "user": runs.c.user}[kind]
        # Each step seeks the next name in an index, where DISTINCT would read all of it.
        least = sa.select(column).where(column.is_not(None)).order_by(column).limit(1)
        found = sa.select(least.scalar_subquery().label("name")).cte(recursive=True)
        following = least.where(column > found.c.name).correlate(found).scalar_subquery()
        found = found.union_all(sa.select(following).where(found.c.name.is_not(None)))
        return [name for (name,) in self._database.rows(sa.select(found).limit(limit)) if name is not None]

    def get(self, id: str, *, user: UserFilter = ANYONE) -> RunRecord | None:
        """Return a run with its spans, by its id or a prefix of it, or None if there is no such run.

        Raises `StoreError` if several ids have that prefix.
        """
        self._mark_dead_runs()
        starts = (runs.c.id >= id) & (runs.c.id < id + "\U0010ffff")
        found = self._database.rows(
            sa.select(*runs.c[_RUN_FIELDS]).where(starts, owned_by(runs, user)).order_by(runs.c.id).limit(2)
        )
        if not id or not found:
            return None
        row = found[0]
        if len(found) > 1 and row.id != id:
            raise StoreError(
                f"Several runs start with {id!r}, such as {row.id} and {found[1].id}. Give more of the id."
            )
        span_rows = self._database.rows(spans.select().where(spans.c.run_id == row.id).order_by(spans.c.started))
        return replace(_run(row, span_rows), spans=[_span(span, row) for span in span_rows])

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

    def _find(self, wanted: RunFilter, after: tuple[Any, ...] | None, limit: int) -> Sequence[Any]:
        """Return the rows of the newest runs that pass, and are older than the start and id in `after`."""

        def newest(table: sa.FromClause, count: int, *conditions: Condition) -> sa.Select[Any]:
            query = sa.select(table).where(*wanted.on_columns(table), *conditions)
            if after:
                query = query.where(sa.tuple_(table.c.started, table.c.id) < after)
            return query.order_by(table.c.started.desc(), table.c.id.desc()).limit(count)

        def passing(table: sa.FromClause) -> Sequence[Any]:
            query = newest(table, limit, *wanted.on_contents(table))
            return self._database.rows(query.with_only_columns(*table.c[_RUN_FIELDS]))

        if not wanted.on_contents(runs):
            return passing(runs)
        recent = newest(runs, _RECENT_RUNS)
        found = passing(recent.subquery())
        has_older = recent.with_only_columns(runs.c.id).limit(1).offset(_RECENT_RUNS)
        if len(found) == limit or not self._database.rows(has_older):
            return found
        return passing(wanted.candidates(is_postgres=self._database.location.is_postgres))

    def _usage(self, wanted: RunFilter, *conditions: Condition) -> Sequence[Any]:
        """Return a row for each model request of the runs that pass, and one for each such run that made none."""
        self._mark_dead_runs()
        table = wanted.candidates(is_postgres=self._database.location.is_postgres)
        request = spans.alias()
        of_run = [table.c.id.label("run_id"), table.c.started.label("run_started"), table.c.status.label("run_status")]
        of_request = [request.c[column.name] for column in _SPAN_SUMMARY if column.name != "run_id"]
        query = sa.select(*of_run, table.c.user, table.c.thread, *of_request).select_from(
            table.outerjoin(request, (request.c.run_id == table.c.id) & (request.c.kind == "model"))
        )
        return self._database.rows(query.where(*wanted.on_columns(table), *wanted.on_contents(table), *conditions))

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
    used = _totals(span_rows, row.status)
    calls = [span for span in span_rows if span.tool is not None]
    return RunRecord(
        **{**row._mapping, "waiting_for": row.waiting_for or []},
        input_tokens=used.input_tokens,
        output_tokens=used.output_tokens,
        cached_tokens=used.cached_tokens,
        cost=None if used.unpriced else used.cost,
        partial=used.uncounted > 0,
        tools=[call.tool for call in calls],
        failed_calls=sum(call.status == "error" for call in calls),
    )


def _span(row: Any, run: Any) -> SpanRecord:
    status, ended = row.status, row.ended
    if status == "running" and run.status != "running":
        status = "interrupted"
        if run.status == "interrupted":  # It went on for as long as its process was heard from.
            ended = max(run.ended, row.started)
    cost = _totals([row], run.status).cost
    detail = json.loads(row.detail)
    return SpanRecord(row.id, row.parent_id, row.name, row.kind, status, row.started, ended, **detail, cost=cost)


def _grouped(rows: Sequence[Any], grouping: str) -> dict[str | None, Totals]:
    groups = defaultdict(list)
    for row in rows:
        key = date.fromtimestamp(row.run_started).isoformat() if grouping == "day" else getattr(row, grouping)
        groups[key].append(row)
    totals = {key: _totals(each) for key, each in groups.items()}
    if grouping == "day":
        return dict(sorted(totals.items(), reverse=True))
    return dict(sorted(totals.items(), key=lambda item: (item[1].cost or 0, item[1].input_tokens), reverse=True))


def _totals(rows: Sequence[Any], run_status: str | None = None) -> Totals:
    """Add up the model requests among rows of spans. With no `run_status`, each row has its own."""
    requests = [row for row in rows if row.kind == "model"]
    counted = [row for row in requests if row.input_tokens is not None]
    under_way = [row for row in requests if row.status == "running" == (run_status or row.run_status)]
    costs = [row.cost for row in counted if row.cost is not None]
    # A request that was stored with no cost is priced now, since the installed prices may be newer.
    by_model = defaultdict(list)
    for row in counted:
        if row.cost is None:
            by_model[row.provider, row.model].append(row)
    priced = [(cost_of(each), len(each)) for each in by_model.values()]
    costs += [cost for cost, _ in priced if cost is not None]
    return Totals(
        runs=len({row.run_id for row in rows}),
        requests=len(requests),
        input_tokens=sum(row.input_tokens for row in counted),
        output_tokens=sum(row.output_tokens or 0 for row in counted),
        cached_tokens=sum(row.cached_tokens or 0 for row in counted),
        cost=sum(costs) if costs else None,
        uncounted=len(requests) - len(counted) - sum(row.input_tokens is None for row in under_way),
        unpriced=sum(count for cost, count in priced if cost is None),
    )
