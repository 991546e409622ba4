"""Which runs a listing or a total covers, as SQL."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from pegboard.store import run_search
from pegboard.store.records import ANYONE, UserFilter
from pegboard.store.schema import IS_FAILED_CALL, runs, spans

Condition = sa.ColumnElement[bool]


@dataclass(frozen=True, kw_only=True)
class RunFilter:
    """The filters that `Traces.list` describes. A run must pass them all."""

    search: str | None = None
    status: str | None = None
    thread: str | None = None
    user: UserFilter = ANYONE
    model: str | None = None
    tool: str | None = None
    failed_call: bool = False
    since: float | None = None
    until: float | None = None
    changed_after: float | None = None

    def on_columns(self, table: sa.FromClause) -> list[Condition]:
        """Return the conditions that an index of the runs can serve in order of time. `table` holds rows of runs."""
        conditions = [] if self.user is ANYONE else [table.c.user == self.user]
        for column, value in [(table.c.status, self.status), (table.c.thread, self.thread)]:
            if value is not None:
                conditions.append(column == value)
        if self.since is not None:
            conditions.append(table.c.started >= self.since)
        if self.until is not None:
            conditions.append(table.c.started < self.until)
        if self.changed_after is not None:
            # As a subquery, so that the index of changes is used and not the one that gives the order.
            changed = runs.alias()
            conditions.append(table.c.id.in_(sa.select(changed.c.id).where(changed.c.changed > self.changed_after)))
        return conditions

    def on_contents(self, table: sa.FromClause) -> list[Condition]:
        """Return the other conditions, which are on a run's words and spans."""
        has_words = [table.c.words.contains(word, autoescape=True) for word in self._words]
        has_spans = [
            sa.exists().where(spans.c.run_id == table.c.id, each).correlate(table) for each in self._on_spans()
        ]
        return [*has_words, *has_spans]

    def candidates(self, *, is_postgres: bool) -> sa.FromClause:
        """Return rows of runs that include all which pass `on_contents`, found through an index."""
        ids: Any
        if self._words:
            ids = run_search.may_contain(self._words, is_postgres=is_postgres)
        elif on_spans := self._on_spans():
            ids = sa.select(spans.c.run_id).where(on_spans[0]).correlate(None)
        else:
            return runs
        # The offset keeps the planner from merging this with the outer query, and then reading all runs in order.
        return runs.select().where(runs.c.id.in_(ids)).offset(0).subquery()

    @property
    def _words(self) -> list[str]:
        return list(dict.fromkeys((self.search or "").casefold().split()))

    def _on_spans(self) -> list[Condition]:
        """Return conditions that some span of the run must each meet."""
        conditions: list[Condition] = []
        if self.tool is not None:  # With both filters, it is this tool's call that must have failed.
            conditions.append((spans.c.tool == self.tool) & (IS_FAILED_CALL if self.failed_call else sa.true()))
        elif self.failed_call:
            conditions.append(IS_FAILED_CALL)
        if self.model is not None:  # With and without a provider prefix, since a model's own name may have a colon.
            conditions.append(spans.c.model.in_([self.model, self.model.partition(":")[2]]))
        return conditions
