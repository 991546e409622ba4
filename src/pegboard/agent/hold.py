"""A turn's hold on its thread, and the one signal that it may start no further call."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pegboard.errors import ThreadError

if TYPE_CHECKING:
    from pegboard.store.leases import Lease

HOLD = "__pegboard_hold"
"""Its key in a run's `configurable`, which nodes, tools and sub-agents inherit."""


@dataclass
class Hold:
    user: str | None = None
    """The user whom the guard has found to own the thread."""
    lease: "Lease | None" = None
    """None where no checkpointer saves the turn."""
    parent: "Hold | None" = None
    stopped: threading.Event = field(default_factory=threading.Event)
    """Set when the turn is cancelled, fails or loses its reader, before its graph is told."""

    @staticmethod
    def of(configurable: Mapping[str, Any]) -> "Hold | None":
        """None in a graph that has no guard."""
        return configurable.get(HOLD)

    @property
    def is_stopped(self) -> bool:
        """A sub-agent stops with its caller, but not the other way round."""
        return self.stopped.is_set() or (self.parent is not None and self.parent.is_stopped)

    def check(self) -> None:
        """Raise unless a call may start now. This reads the store, so it blocks."""
        if self.lease:
            self.lease.check()
        if self.is_stopped:
            raise ThreadError("This turn was stopped, so no further call starts.")
