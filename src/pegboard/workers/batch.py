"""Running a file of questions side by side, here or on workers."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable

from pegboard.agent.events import Outcome
from pegboard.tools import Json
from pegboard.workers.answers import Answers
from pegboard.workers.jobs import Job, explain
from pegboard.workers.questions import Question, Questions

Run = Callable[[Job], Awaitable[Outcome]]


async def run_batch(
    questions: Questions, answers: Answers, run: Run, *, concurrency: int, on_line: Callable[[Json], None]
) -> None:
    """Add a line for each question that has no answer. Only a failure to write one stops the rest."""
    waiting = questions.unanswered()

    async def lane() -> None:
        for question in waiting:
            record = {"id": question.id, "question": question.text}
            record |= await _ask(question, answers.thread_of(question), run)
            answers.add(record)
            on_line(record)

    try:
        async with asyncio.TaskGroup() as lanes:
            for _ in range(concurrency):
                lanes.create_task(lane())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


async def _ask(question: Question, thread: str, run: Run) -> Json:
    if question.problem:
        return {"error": question.problem, "run_id": None, "thread_id": None}
    run_id = hashlib.sha256(thread.encode()).hexdigest()[:16]
    try:
        result = _result(await run(Job(thread, question.text, run_id, opens_thread=True)))
    except Exception as error:
        result = {"error": explain(error)}
    return {**result, "run_id": run_id, "thread_id": thread}


def _result(outcome: Outcome) -> Json:
    if not outcome.pending:
        return {"error" if outcome.limit else "answer": outcome.answer}
    calls = ", ".join(
        each["name"] + (" (sent before, outcome unknown)" if each["repeat"] else "") for each in outcome.pending
    )
    how = f"Answer in `pegboard ui`, or with: pegboard ask --queue --thread {outcome.thread_id}"
    return {"error": f"Waiting for approval of {calls}. {how}"}
