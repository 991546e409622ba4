"""A thread that takes spans in batches, so that no caller waits for a disk or a network."""

import atexit
import contextlib
import os
import threading
import time
import weakref
from abc import ABC, abstractmethod

from pegboard.redaction.secrets import get_logger
from pegboard.tracing.spans import Span

MAX_WAITING = 20_000
IDLE_SECONDS = 10.0

log = get_logger(__name__)
_destinations: "weakref.WeakSet[Destination]" = weakref.WeakSet()


class Destination(ABC):
    """Somewhere that spans go. Its thread starts with the first span, and ends when it has had nothing to do."""

    gather_seconds: float
    """How long spans are left to gather, since one batch costs much less than its spans one by one."""

    def __init__(self) -> None:
        self._reset()
        self._complaint = ""
        _destinations.add(self)

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._waiting: dict[Span, None] = {}
        self._running = self._busy = self._hurry = False

    @abstractmethod
    def deliver(self, spans: list[Span]) -> None: ...

    def idle(self) -> bool:
        """Called about every `IDLE_SECONDS`. True keeps the thread."""
        return False

    @abstractmethod
    def flush(self) -> None: ...

    def add(self, span: Span) -> None:
        with self._changed:
            if len(self._waiting) >= MAX_WAITING:
                self.complain("they arrive faster than they can be written")
                return
            self._waiting[span] = None
            if not self._running:
                with contextlib.suppress(RuntimeError):  # The process is exiting, or out of threads.
                    threading.Thread(target=self._work, name="pegboard-traces", daemon=True).start()
                    self._running = True
            elif len(self._waiting) == 1:
                self._changed.notify_all()

    def drain(self, seconds: float) -> bool:
        """Deliver what is waiting now. False if that is still going on after `seconds`."""
        with self._changed:
            self._hurry = self._running and bool(self._waiting)
            self._changed.notify_all()
            return self._changed.wait_for(lambda: not self._hurry and not self._busy, seconds)

    def complain(self, cause: object) -> None:
        """A trace is never worth failing a run for, or filling a log."""
        if str(cause) != self._complaint:
            self._complaint = str(cause)
            log.warning("Some traces are lost: %s", cause)

    def _work(self) -> None:
        next_idle = time.monotonic() + IDLE_SECONDS
        while True:
            with self._changed:
                if self._changed.wait_for(lambda: self._waiting, next_idle - time.monotonic()):
                    self._changed.wait_for(lambda: self._hurry, self.gather_seconds)
                spans, self._waiting = list(self._waiting), {}
                self._busy, self._hurry = True, False
            needed = True
            try:
                if spans:
                    self.deliver(spans)
                    spans.clear()
                if time.monotonic() >= next_idle:
                    next_idle = time.monotonic() + IDLE_SECONDS
                    needed = self.idle()
            except Exception as error:
                self.complain(error)
            with self._changed:
                self._busy = False
                self._changed.notify_all()
                if not needed and not self._waiting:
                    self._running = False
                    return


@atexit.register
def _flush_all() -> None:
    for destination in list(_destinations):
        destination.flush()


def _after_fork() -> None:
    """The child has no threads, and what was waiting is the parent's to deliver."""
    for destination in _destinations:
        destination._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
