"""Running a file of questions side by side, here or on workers."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable

from pegboard.agent.events import Outcome
from pegboard.tools import Json
from pegboard.workers.answers import Answers
from pegboard.workers.jobs import Job, explain, stops_every_job
from pegboard.workers.questions import Question, Questions

Run = Callable[[Job], Awaitable[Outcome]]


async def run_batch(
    questions: Questions, answers: Answers, run: Run, *, concurrency: int, on_line: Callable[[Json], None]
) -> None:
    """Add a line for each question that has no answer.

    A failure that every question would meet is raised, once the runs in hand have ended: one may be in mid-write.
    """
    waiting = questions.unanswered()
    stops: list[Exception] = []

    async def lane() -> None:
        for question in waiting:
            if stops:
                return
            record = {"id": question.id, "question": question.text}
            try:
                record |= await _ask(question, answers.thread_of(question), run)
            except Exception as error:
                stops.append(error)
                return
            answers.add(record)
            on_line(record)

    try:
        async with asyncio.TaskGroup() as lanes:
            for _ in range(concurrency):
                lanes.create_task(lane())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    if stops:
        raise stops[0]


async def _ask(question: Question, thread: str, run: Run) -> Json:
    if question.problem:
        return {"error": question.problem, "run_id": None, "thread_id": None}
    run_id = hashlib.sha256(thread.encode()).hexdigest()[:16]
    try:
        result = _result(await run(Job(thread, question.text, run_id, opens_thread=True)))
    except Exception as error:
        if stops_every_job(error):
            raise
        result = {"error": explain(error)}
    return {**result, "run_id": run_id, "thread_id": thread}


def _result(outcome: Outcome) -> Json:
    if outcome.limit:
        return {"error": outcome.answer.rpartition("\n\n")[2]}  # Half an answer would bury the cause.
    if not outcome.pending:
        return {"answer": outcome.answer}
    calls = ", ".join(
        each["name"] + (" (sent before, outcome unknown)" if each["repeat"] else "") for each in outcome.pending
    )
    how = f"Answer in `pegboard ui`, or with: pegboard ask --queue --thread {outcome.thread_id}"
    return {"error": f"Waiting for approval of {calls}. {how}"}
