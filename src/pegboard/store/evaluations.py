"""Evaluations and their scores: `pegboard eval` writes them, and the pages show them."""

import builtins
import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

import sqlalchemy as sa

from pegboard.store.database import Database
from pegboard.store.records import Totals, new_thread_id
from pegboard.store.schema import evaluations, scores
from pegboard.tools.tool import Json

_WITHOUT_CASES = [column for column in evaluations.c if column.name != "cases"]


def percent(share: float) -> str:
    """Format a share. It is rounded down, so that it never seems to reach a pass mark that it missed."""
    return f"{math.floor(round(share * 1000, 6)) / 10:g}%"


@dataclass(frozen=True)
class Score:
    """How one model did on one repeat of one case. Those three are positions, counted from 0."""

    model: int
    case: int
    repeat: int
    run_id: str
    passed: bool
    reasons: list[str]
    input_tokens: int
    output_tokens: int
    cost: float | None
    partial: bool
    seconds: float


@dataclass(frozen=True)
class ModelResult:
    """One model's scores, added up."""

    name: str
    total: int
    """The number of cases times the number of repeats. A run that has no score has not passed."""
    error: str | None
    """What stopped the model before it had been asked everything."""
    scored: int = 0
    passed: int = 0
    seconds: float = 0
    used: Totals = field(default_factory=Totals)
    """Tokens and cost. Its `uncounted` is the number of runs with a request whose usage is unknown."""

    @property
    def share(self) -> float:
        """The share of the runs that passed, from 0 to 1."""
        return self.passed / self.total


@dataclass(frozen=True)
class EvaluationRecord:
    """One use of `pegboard eval`."""

    id: str
    file: str
    started: float
    ended: float | None
    """None while it runs, and if it was killed."""
    case_count: int
    repeat: int
    min_pass: float
    models: list[ModelResult]


class Evaluations:
    """`store.evaluations`. `trace_writer.py` deletes the old ones."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def start(self, file: str, models: Sequence[str], cases: Sequence[Json], *, repeat: int, min_pass: float) -> str:
        """Record a new evaluation, and return its id. Each case has an `id` and a `question`."""
        id = new_thread_id()
        plan = {"models": models, "cases": cases, "case_count": len(cases), "repeat": repeat, "min_pass": min_pass}
        insert = self._database.insert(evaluations).values(id=id, file=file, started=time.time(), **plan)
        self._database.change(insert.on_conflict_do_nothing())
        return id

    def add(self, id: str, score: Score) -> None:
        """Record one score."""
        self._database.change(self._database.upsert(scores).values(evaluation=id, **asdict(score)))

    def end(self, id: str, errors: Sequence[str | None]) -> None:
        """Record that an evaluation is over. `errors` has, for each model, what stopped it or None."""
        self._database.change(
            evaluations.update().where(evaluations.c.id == id).values(ended=time.time(), errors=errors)
        )

    def list(self, *, limit: int = 50, offset: int = 0) -> list[EvaluationRecord]:
        """Return the evaluations, newest first."""
        return self._read(sa.select(*_WITHOUT_CASES).order_by(evaluations.c.started.desc()).limit(limit).offset(offset))

    def get(self, id: str) -> EvaluationRecord | None:
        """Return an evaluation, or None if there is no such one."""
        return next(iter(self._read(sa.select(*_WITHOUT_CASES).where(evaluations.c.id == id))), None)

    def cases(self, id: str) -> builtins.list[Json]:
        """Return the `id` and the start of the `question` of each case, in the file's order."""
        rows = self._database.rows(sa.select(evaluations.c.cases).where(evaluations.c.id == id))
        return rows[0].cases if rows else []

    def failed_cases(self, id: str) -> builtins.list[int]:
        """Return the positions of the cases that any run failed."""
        query = sa.select(scores.c.case).where(scores.c.evaluation == id, ~scores.c.passed).distinct()
        return sorted(row.case for row in self._database.rows(query))

    def scores(self, id: str, cases: Sequence[int]) -> builtins.list[Score]:
        """Return the scores of the cases at these positions."""
        query = sa.select(*(column for column in scores.c if column.name != "evaluation"))
        query = query.where(scores.c.evaluation == id, scores.c.case.in_(cases)).order_by(scores.c.repeat)
        return [Score(**row._mapping) for row in self._database.rows(query)]

    def _read(self, query: sa.Executable) -> builtins.list[EvaluationRecord]:
        rows = self._database.rows(query)
        count, total = sa.func.count(), sa.func.sum
        sums = sa.select(
            *scores.c["evaluation", "model"],
            count,
            count.filter(scores.c.passed),
            total(scores.c.seconds),
            *(sa.cast(total(column), sa.BigInteger) for column in scores.c["input_tokens", "output_tokens"]),
            total(scores.c.cost),
            count.filter(scores.c.partial),
        )
        sums = sums.where(scores.c.evaluation.in_([row.id for row in rows])).group_by("evaluation", "model")
        figures = {}
        for id, model, scored, passed, seconds, sent, received, cost, partial in self._database.rows(sums):
            used = Totals(scored, input_tokens=sent, output_tokens=received, cost=cost, uncounted=partial)
            figures[id, model] = scored, passed, seconds, used
        records = []
        for row in rows:
            errors = row.errors or [None] * len(row.models)
            models = [
                ModelResult(name, row.case_count * row.repeat, errors[index], *figures.get((row.id, index), ()))
                for index, name in enumerate(row.models)
            ]
            records.append(
                EvaluationRecord(
                    row.id, row.file, row.started, row.ended, row.case_count, row.repeat, row.min_pass, models
                )
            )
        return records
