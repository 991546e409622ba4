"""Send questions to workers. The sender needs no model, API key, board or store."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from temporalio import exceptions
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowFailureError, WorkflowHandle
from temporalio.envconfig import ClientConfig
from temporalio.service import RetryConfig, RPCError

from pegboard.agent.events import Outcome, Usage
from pegboard.board import Decision
from pegboard.errors import (
    ArgumentError,
    ConfigError,
    ModelError,
    PegboardError,
    RateLimitError,
    StoreError,
    ThreadBusyError,
    ThreadError,
    UnusableModelError,
)
from pegboard.redaction.secrets import redact, redact_json
from pegboard.store.records import new_run_id, new_thread_id
from pegboard.tools import Json
from pegboard.workers.jobs import Job, QueueDownError, QueueError
from pegboard.workers.logs import runtime
from pegboard.workers.workflow import MAX_ATTEMPTS, MAX_PAYLOAD_BYTES, TASK_QUEUE, Turn, fits_in_payload, workflow_id

PRESERVED_ERRORS = (
    RateLimitError,
    UnusableModelError,
    ModelError,
    ThreadBusyError,
    ThreadError,
    StoreError,
    ConfigError,
)
"""The errors of a worker that reach the sender with their own class. Any other becomes a `QueueError`."""


@dataclass(frozen=True)
class Ticket:
    """A handle on a turn that Temporal has accepted. The turn goes on whether or not anyone waits for it."""

    thread: str
    _handle: WorkflowHandle[Any, Json]

    async def result(self) -> Outcome:
        """Wait until the turn ends or pauses, and return its outcome. If it failed on the worker, raise that error."""
        try:
            with _translate_rpc_errors():
                result = await self._handle.result()
        except WorkflowFailureError as failure:
            raise self._to_error(failure.cause) from None
        usage = Usage(**result.pop("usage", {}))
        return Outcome(**result, usage=usage)

    async def cancel(self) -> None:
        """Ask the worker to stop the turn. It learns of this within a few seconds."""
        with _translate_rpc_errors():
            await self._handle.cancel()

    def _to_error(self, cause: BaseException | None) -> PegboardError:
        if isinstance(cause, exceptions.ActivityError):
            cause = cause.cause
        if isinstance(cause, exceptions.ApplicationError):
            kind = next((kind for kind in PRESERVED_ERRORS if kind.__name__ == cause.type), QueueError)
            return kind(cause.message, *cause.details)
        ended = f"lost its worker {MAX_ATTEMPTS} times" if isinstance(cause, exceptions.TimeoutError) else "was stopped"
        return QueueError(f"The run {ended}. To go on with it: pegboard ask --queue --thread {self.thread}")


@dataclass(frozen=True)
class Queue:
    """Sends turns to the workers of one Temporal namespace.

    Make one with `Queue.connect`, or pass a Temporal client of your own.
    """

    client: Client

    @classmethod
    async def connect(cls, address: str | None = None, *, namespace: str | None = None) -> Self:
        """Connect to Temporal, or raise `QueueError` if it cannot be reached.

        Settings that are not given come from Temporal's own variables: `TEMPORAL_ADDRESS`, `TEMPORAL_NAMESPACE` and so
        on.
        """
        if not (address := address or os.environ.get("TEMPORAL_ADDRESS", "").strip()):
            raise ConfigError("TEMPORAL_ADDRESS is not set. Set it to your Temporal server, such as localhost:7233.")
        try:
            settings = ClientConfig.load_client_connect_config(disable_file=True)
            settings["target_host"] = address
            settings["namespace"] = namespace or settings.get("namespace") or "default"
            # Two minutes, so that a call survives a minute's restart of the server even if it had been polling for a
            # minute before that.
            retry = RetryConfig(max_elapsed_time_millis=120_000, max_retries=0)
            client = await Client.connect(**settings, retry_config=retry, runtime=runtime())
        except (RuntimeError, ValueError, OSError) as error:
            why = "the connection was refused" if "refused" in str(error).lower() else str(error)[:300]
            message = f"Cannot reach Temporal at {address}: {why}. Start it, or correct TEMPORAL_ADDRESS."
            raise QueueError(redact(message)) from None
        return cls(client)

    async def ask(self, question: str | None, *, thread: str | None = None, user: str | None = None) -> Outcome:
        """Queue a question as `submit` does, and wait for its outcome."""
        return await (await self.submit(question, thread=thread, user=user)).result()

    async def submit(self, question: str | None, *, thread: str | None = None, user: str | None = None) -> Ticket:
        """Queue a question on this thread, or on a new one, and return its ticket.

        With None as the question, the thread resumes from where it stopped. If the thread has a run in progress, this
        waits for that run to end.
        """
        run_id = None if question is None else new_run_id()
        return await self.start(Job(thread or new_thread_id(), question, run_id, user))

    async def decide(
        self, thread: str, decisions: Sequence[Decision], *, pause: str, user: str | None = None
    ) -> Ticket:
        """Answer a paused thread, and return the ticket for the rest of its run.

        Give one decision for each call in `Outcome.pending`, and as `pause` the value of those calls' `"pause"` key.
        """
        if any(redact_json(each.arguments, user) is not each.arguments for each in decisions):
            raise ArgumentError("The edited arguments hold a secret, which Temporal would keep. Take it out.")
        redacted = [replace(each, reason=each.reason and redact(each.reason, user)) for each in decisions]
        return await self.start(Job(thread, user=user, decisions=redacted, pause=pause))

    async def start(self, job: Job) -> Ticket:
        """Queue a job, after waiting for any earlier run on its thread to end."""
        job = replace(job, question=job.question and redact(job.question, job.user))
        if len(job.thread) > 200:
            raise ThreadError(f"The thread id {job.thread[:20]!r}... is too long. Use 200 characters at most.")
        if not fits_in_payload(asdict(job)):
            raise QueueError(f"The queue takes up to {MAX_PAYLOAD_BYTES:,} bytes. Give the agent a tool to read this.")
        id = workflow_id(job.thread)
        with _translate_rpc_errors():
            while True:
                try:
                    return Ticket(
                        job.thread, await self.client.start_workflow(Turn.run, job, id=id, task_queue=TASK_QUEUE)
                    )
                except exceptions.WorkflowAlreadyStartedError as busy:
                    with suppress(WorkflowFailureError):
                        await self.client.get_workflow_handle(id, run_id=busy.run_id).result()

    async def has_workers(self) -> bool:
        """Return whether any worker has asked for work in the last few minutes."""
        request = DescribeTaskQueueRequest(namespace=self.client.namespace, task_queue=TaskQueue(name=TASK_QUEUE))
        with _translate_rpc_errors():
            return bool((await self.client.workflow_service.describe_task_queue(request, retry=True)).pollers)


@contextmanager
def _translate_rpc_errors() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        reason = redact(error.message).rstrip(".")
        raise QueueDownError(f"Temporal failed: {reason}. Check TEMPORAL_ADDRESS and TEMPORAL_NAMESPACE.") from None
