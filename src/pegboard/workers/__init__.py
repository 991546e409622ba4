"""Answer many questions: as a batch on this machine, or through Temporal on many machines."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from pegboard.errors import MissingExtraError

__all__ = ["Queue", "QueueError", "Ticket", "make_worker"]

if TYPE_CHECKING:
    from pegboard.workers.jobs import QueueError
    from pegboard.workers.queue import Queue, Ticket
    from pegboard.workers.worker import make_worker
else:
    # Hidden from type checkers, which accept any name from a module that has a `__getattr__`.
    def __getattr__(name):
        # Imported on first use: a local batch needs no Temporal, and a program that only asks needs no LangChain.
        if name not in __all__:
            raise AttributeError(f"module 'pegboard.workers' has no attribute {name!r}")
        if find_spec("temporalio") is None:
            raise MissingExtraError("The queue", "temporal")
        return getattr(import_module(f"pegboard.workers.{'worker' if name == 'make_worker' else 'queue'}"), name)
