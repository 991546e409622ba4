"""Work handed to the private loop."""

import asyncio
import inspect
import threading

import pytest

from pegboard.servers import loop


def test_a_job_gives_its_value_or_raises_its_error():
    async def divide(by):
        return 6 / by

    ended = threading.Semaphore(0)
    good, bad = (loop.Job(divide(by), ended.release) for by in (2, 0))
    assert ended.acquire(timeout=10)
    assert ended.acquire(timeout=10)
    assert good.result() == 3
    with pytest.raises(ZeroDivisionError):
        bad.result()


def test_a_job_cancelled_before_it_begins_never_runs_and_leaves_nothing():
    ran = []

    async def write():
        ran.append(True)

    async def begin_and_cancel(work):
        before = set(loop._tasks)
        loop.Job(work, lambda: None).cancel()
        for _ in range(5):
            await asyncio.sleep(0)
        return {task for task in loop._tasks - before if task.done()}

    work = write()
    assert not loop.submit(begin_and_cancel(work)).result(10)
    assert not ran
    assert inspect.getcoroutinestate(work) == inspect.CORO_CLOSED
