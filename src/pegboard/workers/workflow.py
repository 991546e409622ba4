"""The Temporal workflow: one for each turn, with a single activity that runs the job on a live worker.

A run's steps are kept in the store, not in Temporal's history. A pause ends the workflow and its answer starts another,
so a paused run uses no resources.
"""

import json
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from pegboard.tools import Json
from pegboard.workers.jobs import Job

TASK_QUEUE = "pegboard"
ACTIVITY = "pegboard.run"
HEARTBEAT_TIMEOUT = timedelta(seconds=20)
"""After this long without a heartbeat, a worker counts as dead."""
MAX_ATTEMPTS = 10
"""A limit, so that a job which crashes its worker does not go on crashing workers for ever."""
MAX_PAYLOAD_BYTES = 1_500_000
"""Leaves a margin below Temporal's limit of 2 MB."""


def workflow_id(thread: str) -> str:
    """Return the id of a thread's workflows. Temporal allows one open workflow per id, and so one run per thread."""
    return f"pegboard-{thread}"


def fits_in_payload(payload: Json) -> bool:
    """Return whether Temporal will accept this much data as one payload."""
    return len(json.dumps(payload)) <= MAX_PAYLOAD_BYTES


# Not sandboxed: the sandbox would import this module again for each run, and the workflow makes only one call.
@workflow.defn(name="pegboard.turn", sandboxed=False)
class Turn:
    """The workflow for one job."""

    @workflow.run
    async def run(self, job: Job) -> Json:
        """Have a worker run the job, retrying if the worker is lost, and return the outcome as a dict."""
        outcome: Json = await workflow.execute_activity(
            ACTIVITY,
            job,
            start_to_close_timeout=timedelta(days=7),  # The agent has limits of its own.
            heartbeat_timeout=HEARTBEAT_TIMEOUT,
            retry_policy=RetryPolicy(maximum_attempts=MAX_ATTEMPTS, maximum_interval=timedelta(seconds=30)),
            # Stay open until the worker has stopped, so that the thread's next turn cannot start too soon.
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        return outcome
