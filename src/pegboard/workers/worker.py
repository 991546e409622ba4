"""The Temporal worker, which takes jobs from the queue and runs them on an agent."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import timedelta

from pydantic_core import to_jsonable_python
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
from pegboard.workers.jobs import QUEUED, Job, QueueError, describe_failure
from pegboard.workers.queue import PRESERVED_ERRORS, Queue
from pegboard.workers.runner import Runner
from pegboard.workers.workflow import ACTIVITY, HEARTBEAT_TIMEOUT, TASK_QUEUE, Turn, fits_in_payload

log = get_logger(__name__)

_HEARTBEAT_INTERVAL = HEARTBEAT_TIMEOUT / 10


def make_worker(
    queue: Queue,
    agent: Agent,
    *,
    concurrency: int = 8,
    grace_seconds: float = 30,
    for_user: Callable[[str], Board] | None = None,
) -> Worker:
    """Make a Temporal worker that runs the queue's questions on this agent.

    Start it with `await worker.run()` or `async with worker`. The agent needs `checkpointer=True` and a store that is
    not in memory; otherwise this raises `ConfigError`.

    `concurrency` is the most runs at once. `for_user` returns the board's view for a job's user, with their variables.
    Runs that are still going `grace_seconds` after a shutdown move to another worker.
    """
    if not isinstance(agent.checkpointer, StoreSaver) or agent.checkpointer.store.in_memory:
        raise ConfigError(
            "A worker's runs must outlive it. Pass checkpointer=True, with a store that is not in memory."
        )
    return Worker(
        queue.client,
        task_queue=TASK_QUEUE,
        workflows=[Turn],
        activities=[_Activities(Runner(agent, for_user)).run_job],
        max_concurrent_activities=concurrency,
        # With the SDK's default of 100, a busy worker takes more tasks than it can finish before they time out.
        max_concurrent_workflow_tasks=2,
        # A cached workflow is tied to this worker, and would wait for it after its death. Replaying one costs little.
        max_cached_workflows=0,
        max_heartbeat_throttle_interval=_HEARTBEAT_INTERVAL,
        graceful_shutdown_timeout=timedelta(seconds=grace_seconds),
    )


class _Activities:
    def __init__(self, runner: Runner) -> None:
        self._runner, self._threads = runner, runner.agent.board.durable_store().threads

    @activity.defn(name=ACTIVITY)
    async def run_job(self, job: Job) -> Json:
        """Run one attempt at a job. Temporal tries again only if the store failed or the worker was lost."""
        # Temporal hands a heartbeat's details to the next attempt. Ours are [True] once the store has the thread.
        stored = list(activity.info().heartbeat_details)
        heartbeats = asyncio.create_task(_send_heartbeats(stored))
        try:
            await self._claim_thread(job, stored)
            outcome = await self._runner.run(job, is_retry=activity.info().attempt > 1)
            if outcome.pending:
                await self._record_pause(job, outcome.pending)
            return _to_payload(outcome, job.user)
        except Exception as error:
            message = describe_failure(error)
            log.warning("Thread %s failed: %s", job.thread, message, exc_info=not isinstance(error, PegboardError))
            if job.question is None and not isinstance(error, StoreError):
                await self._restore_pause(job)
            # Raised `from None`, because Temporal would keep the cause's message, secrets and all.
            raise ApplicationError(
                message,
                *([error.retry_after] if isinstance(error, RateLimitError) else []),
                type=next((kind.__name__ for kind in PRESERVED_ERRORS if isinstance(error, kind)), None),
                non_retryable=not isinstance(error, StoreError),
                category=ApplicationErrorCategory.BENIGN,  # Stops the SDK logging it a second time.
            ) from None
        finally:
            heartbeats.cancel()

    async def _claim_thread(self, job: Job, stored: list[bool]) -> None:
        """Create the job's thread, or on a retry check that this worker's store has it.

        A worker with another store has no journal of the earlier attempt, and would repeat its writes.
        """
        if stored and not await asyncio.to_thread(self._threads.get, job.thread):
            raise ConfigError(
                f"Thread {job.thread} began on a worker with another store, so it was not run again. "
                "Give every worker the same PEGBOARD_DATABASE_URL."
            )
        if job.question is not None and not stored:
            await asyncio.to_thread(self._threads.claim, job.thread, user=job.user, title=job.question)
            stored.append(True)
            activity.heartbeat(*stored)

    async def _record_pause(self, job: Job, requests: list[Json]) -> None:
        """List the thread as waiting on these requests, marked so that their answers are sent through the queue."""
        await asyncio.to_thread(self._threads.set_waiting, job.thread, [{**each, QUEUED: True} for each in requests])

    async def _restore_pause(self, job: Job) -> None:
        """List the thread as waiting again if it is still paused after a failed job.

        The web page clears the listing as soon as the user answers, before the answer has been acted on.
        """
        with suppress(ThreadError, StoreError):
            saved = await self._runner.agent.asaved(job.thread, self._runner.board_for(job))
            if saved and saved.interrupts:
                await self._record_pause(job, waiting_requests(saved.interrupts))


async def _send_heartbeats(details: list[bool]) -> None:
    while True:
        await asyncio.sleep(_HEARTBEAT_INTERVAL.total_seconds())
        activity.heartbeat(*details)


def _to_payload(outcome: Outcome, user: str | None) -> Json:
    """Convert an outcome for Temporal to keep: without secrets, and if it is too large without the calls' arguments."""
    plain = replace(outcome, structured=to_jsonable_python(outcome.structured, fallback=str))
    result = redact_keeping_names(asdict(plain), user)
    if not fits_in_payload(result):
        result["tool_calls"] = [{**call, "arguments": {}} for call in result["tool_calls"]]
    if not fits_in_payload(result):
        raise QueueError(f"The outcome is too large for the queue. Open thread {outcome.thread_id} in `pegboard ui`.")
    return result
