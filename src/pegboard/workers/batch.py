"""Run a batch's questions concurrently, in this process or on workers."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable

from pegboard.agent.events import Outcome
from pegboard.tools import Json
from pegboard.workers.answers import Answers
from pegboard.workers.jobs import Job, describe_failure, stops_every_job
from pegboard.workers.questions import Question, Questions

Run = Callable[[Job], Awaitable[Outcome]]


async def run_batch(
    questions: Questions, answers: Answers, run: Run, *, concurrency: int, on_line: Callable[[Json], None]
) -> None:
    """Ask each question that has no answer yet, and add its answer or error to the output.

    `on_line` is called with each record that is added. An error that every question would meet is raised instead, but
    only after the runs in progress have ended, since one of them may be in the middle of a write.
    """
    unanswered = questions.unanswered()
    fatal_errors: list[Exception] = []

    # All of the tasks draw from the one iterator.
    async def answer_questions() -> None:
        for question in unanswered:
            if fatal_errors:
                return
            record = {"id": question.id, "question": question.text}
            try:
                record |= await _ask(question, answers.thread_of(question), run)
            except Exception as error:
                fatal_errors.append(error)
                return
            answers.add(record)
            on_line(record)

    try:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(concurrency):
                tasks.create_task(answer_questions())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    if fatal_errors:
        raise fatal_errors[0]


async def _ask(question: Question, thread: str, run: Run) -> Json:
    if question.problem:
        return {"error": question.problem, "run_id": None, "thread_id": None}
    run_id = hashlib.sha256(thread.encode()).hexdigest()[:16]
    try:
        result = _result(await run(Job(thread, question.text, run_id, opens_thread=True)))
    except Exception as error:
        if stops_every_job(error):
            raise
        result = {"error": describe_failure(error)}
    return {**result, "run_id": run_id, "thread_id": thread}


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
