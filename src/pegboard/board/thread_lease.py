"""A `Toolset`'s hold on its thread while a turn's calls run."""

import threading
from typing import TYPE_CHECKING

from pegboard.errors import ThreadBusyError
from pegboard.store import Store

if TYPE_CHECKING:
    from pegboard.store.leases import Lease

_WAIT_FOR_STOPPED_SECONDS = 5


class ThreadLease:
    """The right to run one turn on a thread. Its methods block, but for `mark_ending`."""

    def __init__(self, store: Store, thread: str) -> None:
        self._leases, self._thread = store.leases, thread
        self._lock = threading.Lock()
        self._lease: Lease | None = None
        self._is_released = False

    def take(self) -> None:
        """Raise `ThreadBusyError` if another turn has the thread. One that was stopped gets a moment to let go."""
        with self._lock:
            if self._is_released:  # After a cancel, `release` may run first.
                return
            self._lease = self._leases.take(self._thread)
            if not self._lease:
                holder = self._leases.held_here(self._thread)
                if holder and holder.ending:
                    holder.released.wait(_WAIT_FOR_STOPPED_SECONDS)
                self._lease = self._leases.take(self._thread)
            if not self._lease:
                raise ThreadBusyError(
                    f"Thread {self._thread!r} is busy with another turn, so nothing was done. "
                    "Try again when that turn has ended."
                )

    def verify(self) -> None:
        """Raise `ThreadBusyError` if another turn has taken the thread over while this one was running."""
        if self._lease and not self._is_released:
            self._lease.check()

    def mark_ending(self) -> None:
        """Let the next turn in this process wait for the release instead of being refused."""
        if self._lease:
            self._lease.ending = True

    def release(self) -> None:
        """Free the thread."""
        with self._lock:
            self._is_released = True
            if self._lease:
                self._lease.release()
