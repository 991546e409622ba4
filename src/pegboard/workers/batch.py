"""Run a batch's questions concurrently, in this process or on workers."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import TypeVar

from pegboard.agent.events import Outcome
from pegboard.errors import PegboardError
from pegboard.redaction.secrets import redact_json
from pegboard.tools import Json
from pegboard.workers.answers import Answers
from pegboard.workers.jobs import Job, describe_failure, stops_every_job
from pegboard.workers.questions import Question, Questions

T = TypeVar("T")
Run = Callable[[Job], Awaitable[Outcome]]

_NOT_KNOWN = dict.fromkeys(["model", "tool_calls", "usage", "seconds", "run_id", "thread_id"])


async def run_batch(
    questions: Questions,
    answers: Answers,
    run: Run,
    *,
    concurrency: int,
    on_line: Callable[[Json], None],
    progress: Run | None = None,
) -> None:
    """Ask each question that has no answer yet, and add its answer or error to the output.

    `on_line` is called with each record that is added. An error that every question would meet is raised instead.
    """

    async def answer(question: Question) -> None:
        if question.problem:
            result = {"error": question.problem, **_NOT_KNOWN}
        else:
            thread = answers.thread_of(question)
            run_id = hashlib.sha256(thread.encode()).hexdigest()[:16]
            result = await ask(Job(thread, question.text, run_id, opens_thread=True), run, progress)
        answers.add(record := record_of(question, redact_json(result)))
        on_line(record)

    await for_each(questions.unanswered(), answer, concurrency)


async def for_each(items: Iterator[T], work: Callable[[T], Awaitable[None]], concurrency: int) -> None:
    """Await `work` for each item, this many at once.

    After an error no more are begun. It is raised only when those in progress have ended, since one of them may be in
    the middle of a write.
    """
    errors: list[Exception] = []

    # All of the tasks draw from the one iterator.
    async def take_items() -> None:
        try:
            for item in items:
                if errors:
                    return
                await work(item)
        except Exception as error:
            errors.append(error)

    async with asyncio.TaskGroup() as tasks:
        for _ in range(concurrency):
            tasks.create_task(take_items())
    if errors:
        raise errors[0]


async def ask(job: Job, run: Run, progress: Run | None) -> Json:
    """Run a job, and return its answer or error and what it took. An error that every job would meet is raised.

    `progress` says how far a job that failed had got.
    """
    began = time.monotonic()
    outcome: Outcome | None
    try:
        outcome = await run(job)
        result = _result(outcome)
    except Exception as error:
        if stops_every_job(error):
            raise
        outcome = None
        with suppress(PegboardError):  # What failed the job, such as the store, may fail this too.
            outcome = await progress(job) if progress else None
        result = {"error": describe_failure(error)}
    result |= _NOT_KNOWN
    if outcome:
        result |= {"model": outcome.model, "tool_calls": outcome.tool_calls, "usage": asdict(outcome.usage)}
    return result | {"seconds": round(time.monotonic() - began, 3), "run_id": job.run_id, "thread_id": job.thread}


def record_of(question: Question, result: Json) -> Json:
    """Return a line of output: the question, the input's other fields, and the result.

    A field with one of the result's names, such as a column of right answers, gets `input_` before it. Letter case
    is ignored, as it is by many programs that would read the output.
    """
    record = {"id": question.id, "question": question.text}
    taken = {"answer", "error", *result}
    fields = question.fields or {}
    for name, value in fields.items():
        key = name
        while key.lower() in taken or (key != name and key in fields):
            key = f"input_{key}"
        record[key] = value
    return record | result


def _result(outcome: Outcome) -> Json:
    if outcome.limit:
        # Keep only the last paragraph, which names the limit, and drop any partial answer before it.
        return {"error": outcome.answer.rpartition("\n\n")[2]}
    if not outcome.pending:
        return {"answer": outcome.answer}
    calls = ", ".join(
        each["name"] + (" (sent before, outcome unknown)" if each["repeat"] else "") for each in outcome.pending
    )
    how = f"Answer in `pegboard ui`, or with: pegboard ask --queue --thread {outcome.thread_id}"
    return {"error": f"Waiting for approval of {calls}. {how}"}
