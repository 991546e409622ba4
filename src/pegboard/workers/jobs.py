"""Jobs: a thread's turn as plain data, which any process that shares the store can run to its end."""

from dataclasses import dataclass

from pegboard.board import Decision
from pegboard.errors import PegboardError, RateLimitError, UnusableModelError
from pegboard.redaction.secrets import redact

QUEUED = "queued"
"""The key that marks a thread's waiting requests as coming from a worker, to be answered through the queue."""
MAX_RETRY_AFTER = 300
"""Seconds. A provider that asks for a longer wait is taken to have run out of its daily quota."""


class QueueError(PegboardError):
    """Temporal could not be reached, or a queued run ended with no outcome."""


class QueueDownError(QueueError):
    """A call to Temporal itself failed, even after retries."""


@dataclass(frozen=True)
class Job:
    """One turn to run on a thread.

    It has a question, or the decisions for a pause, or neither, which resumes the thread from where it stopped.
    """

    thread: str
    question: str | None = None
    run_id: str | None = None
    """The id for the question's run. If the thread's last run has this id, the question is not asked again."""
    user: str | None = None
    decisions: list[Decision] | None = None
    pause: str | None = None
    opens_thread: bool = False
    """Whether the thread was made for this question. If so, any other run in the thread came after it."""


def describe_failure(error: Exception) -> str:
    """Describe why a job failed, with secrets removed so that the text can be stored."""
    return redact(str(error) if isinstance(error, PegboardError) else f"{type(error).__name__}: {error}")


def stops_every_job(error: Exception) -> bool:
    """Return whether every other job would now fail with this same error, so that trying them is pointless."""
    if isinstance(error, RateLimitError):
        return (error.retry_after or 0) > MAX_RETRY_AFTER
    return isinstance(error, UnusableModelError | QueueDownError)
