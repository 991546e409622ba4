"""The base class for exporters, which write spans on a thread so that no caller waits for a disk or a network."""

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
IDLE_SECONDS = 1.0
"""The time between heartbeats, which is also how closely the end of a killed run is known."""

log = get_logger(__name__)
_exporters: "weakref.WeakSet[BackgroundExporter]" = weakref.WeakSet()


class BackgroundExporter(ABC):
    """Queues spans, and passes them to `export` in batches on a thread of its own.

    The thread starts with the first span and ends when it is idle. If the queue is full, new spans are dropped.
    """

    batch_delay_seconds: float
    """How long to wait for more spans before exporting. One batch costs much less than its spans one by one."""

    def __init__(self) -> None:
        self._reset()
        self._last_warning = ""
        _exporters.add(self)

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._queued: dict[Span, None] = {}  # An ordered set: a span may be added at its start and again at its end.
        self._running = self._busy = self._drain_requested = False

    @abstractmethod
    def export(self, spans: list[Span]) -> None:
        """Write one batch. This runs on the exporter's thread, and an exception is logged as a loss."""

    def on_idle(self) -> bool:
        """Do periodic work, about every `IDLE_SECONDS`. Return True to keep the thread running with no spans queued."""
        return False

    @abstractmethod
    def flush(self) -> None:
        """Block until the queued spans are written, or until a time limit that the subclass chooses."""

    def add(self, span: Span) -> None:
        """Queue a span, and start the thread if it is not running. This never waits for an export."""
        with self._changed:
            if len(self._queued) >= MAX_WAITING:
                self.warn_of_loss("they arrive faster than they can be written")
                return
            self._queued[span] = None
            if not self._running:
                with contextlib.suppress(RuntimeError):  # The process is exiting, or out of threads.
                    threading.Thread(target=self._work, name="pegboard-traces", daemon=True).start()
                    self._running = True
            elif len(self._queued) == 1:
                self._changed.notify_all()

    def drain(self, seconds: float) -> bool:
        """Export the queued spans without the batch delay. Return False if that has not finished after `seconds`."""
        with self._changed:
            self._drain_requested = self._running and bool(self._queued)
            self._changed.notify_all()
            return self._changed.wait_for(lambda: not self._drain_requested and not self._busy, seconds)

    def warn_of_loss(self, cause: object) -> None:
        """Log that spans were lost, unless the last warning had the same cause. A lost trace never fails a run."""
        if str(cause) != self._last_warning:
            self._last_warning = str(cause)
            log.warning("Some traces are lost: %s", cause)

    def _work(self) -> None:
        next_idle = time.monotonic() + IDLE_SECONDS
        while True:
            with self._changed:
                if self._changed.wait_for(lambda: self._queued, next_idle - time.monotonic()):
                    self._changed.wait_for(lambda: self._drain_requested, self.batch_delay_seconds)
                spans, self._queued = list(self._queued), {}
                self._busy, self._drain_requested = True, False
            keep_running = True
            try:
                if spans:
                    self.export(spans)
                    spans.clear()
                if time.monotonic() >= next_idle:
                    next_idle = time.monotonic() + IDLE_SECONDS
                    keep_running = self.on_idle()
            except Exception as error:
                self.warn_of_loss(error)
            with self._changed:
                self._busy = False
                self._changed.notify_all()
                if not keep_running and not self._queued:
                    self._running = False
                    return


@atexit.register
def _flush_all() -> None:
    for exporter in list(_exporters):
        exporter.flush()


def _after_fork() -> None:
    """Reset the exporters in a forked child, which has none of their threads. The parent exports what was queued."""
    for exporter in _exporters:
        exporter._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
