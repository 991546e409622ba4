"""A job may be run again from any point."""

import asyncio
import threading
import time

import pytest
from langchain_core.messages import AIMessage

from pegboard import Board, create_agent
from pegboard.errors import RateLimitError, StoreError, ThreadBusyError, ThreadError
from pegboard.testing import ScriptedModel, call, say
from pegboard.workers import runner
from pegboard.workers.jobs import Job
from pegboard.workers.runner import Runner

pytestmark = [pytest.mark.slow, pytest.mark.anyio]
JOB = Job("t", "Pay.", "run-1", opens_thread=True)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def board(paid):
    with Board(store="store.db") as board:
        board.add_tool(lambda: paid.append(1) or "Paid.", "pay", description="Pay.")
        yield board


def payer(messages):
    return call("pay") if messages[-1].type == "human" else say("Done.")


def runner_of(board, model=payer, **options):
    return Runner(create_agent(ScriptedModel(model), board, checkpointer=True, **options))


@pytest.mark.parametrize("saves", range(6))
async def test_a_job_that_died_at_any_checkpoint_is_asked_once_and_writes_once(board, paid, saves):
    dying = runner_of(board)
    put, left = dying.agent.checkpointer.put, iter(range(saves))

    def put_or_die(*arguments):
        if next(left, None) is None:
            raise StoreError("Gone.")
        return put(*arguments)

    dying.agent.checkpointer.put = put_or_die
    with pytest.raises(StoreError):
        await dying.run(JOB)

    fresh = runner_of(board)
    outcomes = [await fresh.run(JOB), await fresh.run(JOB)]

    assert [(each.answer, each.run_id) for each in outcomes] == [("Done.", "run-1")] * 2
    assert [message.type for message in (await fresh.agent.asaved("t")).messages] == ["human", "ai", "tool", "ai"]
    assert paid == [1]


async def test_a_second_run_of_a_job_waits_for_the_first_and_gives_its_answer(board, paid):
    """As when a worker is cut off from Temporal and goes on."""
    asked, go_on = threading.Event(), threading.Event()

    def slow(messages):
        asked.set()
        go_on.wait(60)
        return payer(messages)

    first = asyncio.create_task(runner_of(board, slow).run(JOB))
    await asyncio.to_thread(asked.wait, 60)
    second = asyncio.create_task(runner_of(board).run(JOB, is_retry=True))
    await asyncio.wait([second], timeout=0.3)
    go_on.set()

    assert [outcome.answer for outcome in await asyncio.gather(first, second)] == ["Done.", "Done."]
    assert paid == [1]


async def test_a_job_on_a_thread_that_stays_busy_is_refused(board, paid, monkeypatch):
    monkeypatch.setattr(runner, "BUSY_SECONDS", 0)
    lease = board.store.leases.take("t")

    with pytest.raises(ThreadBusyError):
        await runner_of(board).run(JOB)

    lease.release()
    assert paid == []


async def test_a_batch_s_question_that_reached_a_limit_goes_on_once_it_is_raised(board, paid):
    outcomes = [await runner_of(board, max_steps=steps).run(JOB) for steps in (1, 1, 2)]

    assert [(each.limit, each.run_id) for each in outcomes] == [("max_steps", "run-1")] * 2 + [(None, "run-1")]
    assert (outcomes[-1].answer, paid) == ("Done.", [1])


@pytest.mark.parametrize(("reason", "limit"), [("stop", "no_answer"), ("length", "max_tokens")])
async def test_silence_is_no_answer_and_a_batch_s_rerun_asks_again(board, reason, limit):
    jobs = runner_of(board, [AIMessage("", response_metadata={"finish_reason": reason}), say("Done.")])

    assert (await jobs.run(JOB)).limit == limit
    assert (await jobs.run(JOB)).limit is None
    assert [message.text for message in (await jobs.agent.asaved("t")).messages] == ["Pay.", "Done."]


async def test_a_batch_s_question_is_not_asked_again_in_a_thread_that_went_on(board, paid):
    jobs = runner_of(board)
    await jobs.run(JOB)
    await jobs.run(Job("t", "Pay.", "run-2"))

    with pytest.raises(ThreadError, match="gone on to another question"):
        await jobs.run(JOB)

    assert paid == [1, 1]


async def test_a_429_waits_as_long_as_it_is_told_and_repeats_no_write(board, paid, monkeypatch):
    monkeypatch.setattr(runner, "BACKOFF_SECONDS", (0.01,) * 3)
    times = []

    def limited(messages):
        times.append(time.monotonic())
        if len(times) == 2:
            raise RateLimitError("429", retry_after=0.3)
        return payer(messages)

    assert (await runner_of(board, limited).run(JOB)).answer == "Done."
    assert times[2] - times[1] >= 0.3
    assert paid == [1]


@pytest.mark.parametrize(("retry_after", "requests"), [(None, 4), (86_400, 1)])
async def test_a_429_that_will_not_pass_is_an_error(board, monkeypatch, retry_after, requests):
    monkeypatch.setattr(runner, "BACKOFF_SECONDS", (0.01,) * 3)
    seen = []

    def limited(messages):
        seen.append(len(messages))
        raise RateLimitError("429", retry_after)

    with pytest.raises(RateLimitError):
        await runner_of(board, limited).run(JOB)

    assert seen == [seen[0]] * requests
