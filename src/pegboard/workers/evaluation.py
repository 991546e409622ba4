"""Ask a model every case, and score each run."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver

from pegboard.agent.graph import Agent
from pegboard.errors import ConfigError
from pegboard.store.evaluations import Evaluations, Score
from pegboard.store.records import new_run_id
from pegboard.tools import Json
from pegboard.workers.batch import ask, for_each, record_of
from pegboard.workers.cases import Case
from pegboard.workers.jobs import Job, describe_failure
from pegboard.workers.runner import Runner

Verdict = bool | str | list[str] | None
Check = Callable[[Json], Verdict | Awaitable[Verdict]]
"""A user's own test of an answered run's line. It returns why the run is wrong, or nothing, or a plain bool."""


@dataclass
class Evaluation:
    """An evaluation that is under way, and has its record in the store under `id`."""

    id: str
    store: Evaluations
    cases: Sequence[Case]
    repeat: int
    checks: Sequence[Check] = ()
    _lines: dict[tuple[int, int, int], Json] = field(default_factory=dict)

    async def run(self, model: int, agent: Agent, concurrency: int, on_line: Callable[[], object]) -> None:
        """Score the model at this position, whose agent this is. An error that every case would meet is raised."""
        runner = Runner(agent)

        async def score(place: tuple[int, int]) -> None:
            repeat, position = place
            case = self.cases[position]
            result = await _ask_case(case, f"eval-{self.id}-{model}-{position}-{repeat}", runner)
            line = record_of(case.question, {"passed": False, "reasons": [], "repeat": repeat + 1, **result})
            reasons = await self._faults(case, line)
            line |= {"passed": not reasons, "reasons": reasons}
            self._lines[model, position, repeat] = line
            await asyncio.to_thread(self.store.add, self.id, _score(model, position, repeat, line))
            on_line()

        await for_each(product(range(self.repeat), range(len(self.cases))), score, concurrency)

    def lines(self, model: int) -> list[Json]:
        """Return a batch's line for each of a model's runs, with `passed`, `reasons` and `repeat`, in order."""
        return [self._lines[key] for key in sorted(self._lines) if key[0] == model]

    async def _faults(self, case: Case, line: Json) -> list[str]:
        if "error" in line:
            return [line["error"]]
        found = case.faults(line["answer"], [call["name"] for call in line["tool_calls"]])
        for check in self.checks:
            found += await _apply(check, line)
        return found


async def _ask_case(case: Case, thread: str, runner: Runner) -> Json:
    """Ask a case's questions on a new thread. Return the last one's result, with the usage and time of them all."""
    results = []
    for text in (*case.earlier, case.question.text):
        results.append(await ask(Job(thread, text, new_run_id()), runner.run, runner.progress))
        if "error" in results[-1]:
            break
    assert isinstance(runner.agent.checkpointer, BaseCheckpointSaver)
    await runner.agent.checkpointer.adelete_thread(thread)
    usages = [result["usage"] or {"partial": True} for result in results]
    costs = [usage["cost"] for usage in usages if usage.get("cost") is not None]
    usage: Json = {
        **{
            name: sum(each.get(name, 0) for each in usages)
            for name in ("input_tokens", "output_tokens", "cached_tokens")
        },
        "cost": round(sum(costs), 10) if costs else None,
        "partial": any(each["partial"] for each in usages),
    }
    return results[-1] | {"usage": usage, "seconds": round(sum(result["seconds"] for result in results), 3)}


async def _apply(check: Check, line: Json) -> list[str]:
    """Return the reasons that a user's check gives. A check that raises fails the run."""
    name = getattr(check, "__name__", "check")
    given = {key: value for key, value in line.items() if key not in ("passed", "reasons")}
    try:
        # On a thread, so that a slow check does not add to the time of other runs.
        verdict: Any = await asyncio.to_thread(check, given)
        verdict = await verdict if inspect.isawaitable(verdict) else verdict
    except Exception as error:
        return [f"The check {name} raised {describe_failure(error)}"]
    if verdict is None or isinstance(verdict, bool):
        return [f"It failed the check {name}."] * (verdict is False)
    reasons = [verdict] if isinstance(verdict, str) else verdict
    if not (isinstance(reasons, list) and all(isinstance(reason, str) for reason in reasons)):
        raise ConfigError(f"The check {name} returned {verdict!r}. Return a reason, a list of them, None or a bool.")
    return [reason for reason in reasons if reason]


def _score(model: int, case: int, repeat: int, line: Json) -> Score:
    usage = {name: line["usage"][name] for name in ("input_tokens", "output_tokens", "cost", "partial")}
    verdict = line["run_id"], line["passed"], line["reasons"]
    return Score(model, case, repeat, *verdict, seconds=line["seconds"], **usage)
