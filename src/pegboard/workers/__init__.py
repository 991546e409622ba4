"""Many questions: in a batch on this machine, or through Temporal on many."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from pegboard.errors import MissingExtraError

if TYPE_CHECKING:
    from pegboard.workers.jobs import QueueError
    from pegboard.workers.queue import Queue, Ticket
    from pegboard.workers.worker import make_worker

__all__ = ["Queue", "QueueError", "Ticket", "make_worker"]


def __getattr__(name: str) -> Any:
    # A batch on one machine needs no Temporal, and whoever only asks needs no LangChain.
    if name not in __all__:
        raise AttributeError(f"module 'pegboard.workers' has no attribute {name!r}")
    if find_spec("temporalio") is None:
        raise MissingExtraError("The queue", "temporal")
    return getattr(import_module(f"pegboard.workers.{'worker' if name == 'make_worker' else 'queue'}"), name)
