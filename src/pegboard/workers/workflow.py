"""What Temporal knows of a job: one workflow for each turn, with one activity that it hands to a live worker.

The steps of a run are in the store and not in Temporal's history. A pause ends the workflow, and its answer starts
another, so a run that waits holds nothing.
"""

import json
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from pegboard.tools import Json
from pegboard.workers.jobs import Job

TASK_QUEUE = "pegboard"
ACTIVITY = "pegboard.run"
SILENCE = timedelta(seconds=20)
"""After this long without a heartbeat, a worker counts as dead."""
ATTEMPTS = 10
"""So that a run which itself kills its worker does not go round the fleet for ever."""
MAX_PAYLOAD_BYTES = 1_500_000
"""Temporal refuses 2 MB."""


def workflow_id(thread: str) -> str:
    """Temporal keeps one workflow open under an id, which gives a thread one run at a time."""
    return f"pegboard-{thread}"


def fits(payload: Json) -> bool:
    return len(json.dumps(payload)) <= MAX_PAYLOAD_BYTES


# The sandbox would import this module anew for each run, to guard code that makes one call.
@workflow.defn(name="pegboard.turn", sandboxed=False)
class Turn:
    @workflow.run
    async def run(self, job: Job) -> Json:
        outcome: Json = await workflow.execute_activity(
            ACTIVITY,
            job,
            start_to_close_timeout=timedelta(days=7),  # The agent has limits of its own.
            heartbeat_timeout=SILENCE,
            retry_policy=RetryPolicy(maximum_attempts=ATTEMPTS, maximum_interval=timedelta(seconds=30)),
            # The thread is not free until its worker has let go of it.
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        return outcome
