"""Taking jobs from Temporal."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from datetime import timedelta

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import Worker

from pegboard.agent.approvals import waiting_requests
from pegboard.agent.events import Outcome
from pegboard.agent.graph import Agent
from pegboard.board import Board
from pegboard.errors import ConfigError, PegboardError, RateLimitError, StoreError, ThreadError
from pegboard.redaction.secrets import get_logger, redact_keeping_names
from pegboard.store.checkpoints import StoreSaver
from pegboard.tools import Json
from pegboard.workers.jobs import QUEUED, Job, QueueError, explain
from pegboard.workers.queue import RAISED_AS_THEY_ARE, Queue
from pegboard.workers.runner import Runner
from pegboard.workers.workflow import ACTIVITY, SILENCE, TASK_QUEUE, Turn, fits

log = get_logger(__name__)

_BEAT = SILENCE / 10


def make_worker(
    queue: Queue,
    agent: Agent,
    *,
    concurrency: int = 8,
    grace_seconds: float = 30,
    for_user: Callable[[str], Board] | None = None,
) -> Worker:
    """A Temporal worker that runs the queue's questions on this agent. Use `await worker.run()`, or `async with`.

    `for_user` gives the view for a job's user, with their variables. Runs that are still going `grace_seconds` after a
    shutdown move to another worker.
    """
    if not isinstance(agent.checkpointer, StoreSaver) or agent.checkpointer.store.in_memory:
        raise ConfigError(
            "A worker's runs must outlive it. Pass checkpointer=True, with a store that is not in memory."
        )
    return Worker(
        queue.client,
        task_queue=TASK_QUEUE,
        workflows=[Turn],
        activities=[_Jobs(Runner(agent, for_user)).take],
        max_concurrent_activities=concurrency,
        # With the SDK's 100, a busy worker takes more than it can finish in time, and they all come round again.
        max_concurrent_workflow_tasks=2,
        # A cached workflow is tied to this worker, and would wait for it after its death. Replaying one costs little.
        max_cached_workflows=0,
        max_heartbeat_throttle_interval=_BEAT,
        graceful_shutdown_timeout=timedelta(seconds=grace_seconds),
    )


class _Jobs:
    def __init__(self, runner: Runner) -> None:
        self._runner, self._threads = runner, runner.agent.board.durable_store().threads

    @activity.defn(name=ACTIVITY)
    async def take(self, job: Job) -> Json:
        # The one detail of a heartbeat, which Temporal hands to the next attempt: whether the store has the thread.
        stored = list(activity.info().heartbeat_details)
        beating = asyncio.create_task(_beat(stored))
        try:
            await self._claim(job, stored)
            outcome = await self._runner.run(job, again=activity.info().attempt > 1)
            if outcome.pending:
                await self._show_pause(job, outcome.pending)
            return _for_history(outcome, job.user)
        except Exception as error:
            message = explain(error)
            log.warning("Thread %s failed: %s", job.thread, message, exc_info=not isinstance(error, PegboardError))
            if job.question is None and not isinstance(error, StoreError):
                await self._restore_pause(job)
            # Not chained: Temporal would keep the cause's words, with no secret removed.
            raise ApplicationError(
                message,
                *([error.retry_after] if isinstance(error, RateLimitError) else []),
                type=next((kind.__name__ for kind in RAISED_AS_THEY_ARE if isinstance(error, kind)), None),
                non_retryable=not isinstance(error, StoreError),
                category=ApplicationErrorCategory.BENIGN,  # Or the SDK logs it again, with a traceback.
            ) from None
        finally:
            beating.cancel()

    async def _claim(self, job: Job, stored: list[bool]) -> None:
        """Starting afresh on another store, with no journal, would repeat the run's writes."""
        if stored and not await asyncio.to_thread(self._threads.get, job.thread):
            raise ConfigError(
                f"Thread {job.thread} began on a worker with another store, so it was not run again. "
                "Give every worker the same PEGBOARD_DATABASE_URL."
            )
        if job.question is not None and not stored:
            await asyncio.to_thread(self._threads.claim, job.thread, user=job.user, title=job.question)
            stored.append(True)
            activity.heartbeat(*stored)

    async def _show_pause(self, job: Job, requests: list[Json]) -> None:
        await asyncio.to_thread(self._threads.set_waiting, job.thread, [{**each, QUEUED: True} for each in requests])

    async def _restore_pause(self, job: Job) -> None:
        """A page takes a pause down when it is answered, and an answer that failed leaves the thread paused."""
        with suppress(ThreadError, StoreError):
            saved = await self._runner.agent.asaved(job.thread, self._runner.board_for(job))
            if saved and saved.interrupts:
                await self._show_pause(job, waiting_requests(saved.interrupts))


async def _beat(details: list[bool]) -> None:
    while True:
        await asyncio.sleep(_BEAT.total_seconds())
        activity.heartbeat(*details)


def _for_history(outcome: Outcome, user: str | None) -> Json:
    result = redact_keeping_names(asdict(outcome), user)
    if not fits(result):
        result["tool_calls"] = [{**call, "arguments": {}} for call in result["tool_calls"]]
    if not fits(result):
        raise QueueError(f"The outcome is too large for the queue. Open thread {outcome.thread_id} in `pegboard ui`.")
    return result
