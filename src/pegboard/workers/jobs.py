"""A turn of a thread as plain data, which any process on the same store can take to its end."""

from dataclasses import dataclass

from pegboard.board import Decision
from pegboard.errors import PegboardError, RateLimitError, UnusableModelError
from pegboard.redaction.secrets import redact

QUEUED = "queued"
"""The key that marks a thread's waiting requests as a worker's."""
LONGEST_RETRY_AFTER = 300
"""A provider that asks for a longer wait has run out of a day's quota."""


class QueueError(PegboardError):
    """Temporal could not be reached, or a queued run ended with no outcome."""


class QueueDownError(QueueError):
    """A call to Temporal itself failed, for all its retries."""


@dataclass(frozen=True)
class Job:
    """A question; or decisions on a pause; or neither, to go on from where the thread stopped."""

    thread: str
    question: str | None = None
    run_id: str | None = None
    """Given with a question. A thread whose last run has this id has been asked already."""
    user: str | None = None
    decisions: list[Decision] | None = None
    pause: str | None = None
    opens_thread: bool = False
    """The thread was made for this question, so any other run in it came later."""


def explain(error: Exception) -> str:
    """Why a job failed, safe to keep."""
    return redact(str(error) if isinstance(error, PegboardError) else f"{type(error).__name__}: {error}")


def stops_every_job(error: Exception) -> bool:
    """Whether any other job would now fail in the same way."""
    if isinstance(error, RateLimitError):
        return (error.retry_after or 0) > LONGEST_RETRY_AFTER
    return isinstance(error, UnusableModelError | QueueDownError)
