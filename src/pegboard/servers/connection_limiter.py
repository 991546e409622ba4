"""Which connections stay open: idle ones are closed, and per-user ones are limited in number."""

import asyncio
import math
import time
from typing import Protocol

from pegboard.config import settings
from pegboard.servers.catalog import catalogs_written
from pegboard.servers.loop import detach
from pegboard.servers.request import NeedsAction
from pegboard.servers.source import Source

IDLE_SECONDS = 300
MAX_CONNECTIONS = 64
STATEFUL_IDLE_FACTOR = 12
"""A per-user connection that may hold state can stay idle this many times as long: an hour, by default."""


def idle_seconds() -> float:
    """Return how long a connection that holds no state may stay idle."""
    return settings.amount("PEGBOARD_IDLE_SECONDS", IDLE_SECONDS)


class LimitedServer(Protocol):
    """The part of a `Supervisor` that the limiter uses."""

    source: Source
    busy: int
    retired: bool
    unwanted: bool
    last_used: float

    @property
    def holds_state(self) -> bool:
        """Whether closing the connection could lose something that a caller relies on."""

    async def close(self, *, evicting: bool = False) -> None:
        """End the connection."""


class ConnectionLimiter:
    """Tracks the open connections of one pool, and closes those that are idle. Use it on the private loop only."""

    def __init__(self) -> None:
        self.open: set[LimitedServer] = set()
        """The servers that are connected or starting."""
        self._idle_seconds = idle_seconds()
        self._max_connections = settings.whole_number("PEGBOARD_MAX_CONNECTIONS") or MAX_CONNECTIONS
        self._admitted: set[LimitedServer] = set()
        self._evicting: set[LimitedServer] = set()
        self._admission_lock = asyncio.Lock()
        self._changed = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None

    async def admit(self, server: LimitedServer) -> None:
        """Wait until a server may connect.

        Only per-user connections count against the limit. When it is reached, an idle one is closed to make room.
        Raises `NeedsAction` if no room is found within the server's startup timeout.
        """
        self._evicting.discard(server)
        self._timer = self._timer or self._schedule_sweep()
        # The process that this one replaces may hold a port or a lock. One that still has calls is not waited for.
        while any(old.retired and not old.busy and old.source.name == server.source.name for old in self.open):
            self._changed.clear()
            await self._changed.wait()
        if not server.source.per_user or server in self._admitted:
            return
        try:
            async with asyncio.timeout(server.source.startup_timeout), self._admission_lock:
                while len(self._admitted) >= self._max_connections:
                    idle = [other for other in self._admitted if not other.busy]
                    if idle and not self._evicting:
                        # Prefer one with no state to lose, and then the least recently used.
                        self._evict(min(idle, key=lambda other: (other.holds_state, other.last_used)))
                    self._changed.clear()
                    await self._changed.wait()
                self._admitted.add(server)
        except TimeoutError:
            raise NeedsAction(
                server.source.name,
                f"could not start: all {self._max_connections} connections are busy. Raise PEGBOARD_MAX_CONNECTIONS.",
            ) from None

    def release(self, server: LimitedServer) -> None:
        """Forget a server whose connection has ended, so that another can be admitted."""
        for group in (self.open, self._admitted, self._evicting):
            group.discard(server)
        self._changed.set()
        if not self.open and self._timer:
            self._timer.cancel()
            self._timer = None

    def on_request_ended(self, server: LimitedServer) -> None:
        """Close an unwanted server that has become idle, and wake any server that waits in `admit` for an idle one."""
        if server.unwanted and not server.busy and server in self.open and server not in self._evicting:
            self._evict(server)
        self._changed.set()

    async def close(self) -> None:
        """Close every open connection."""
        await asyncio.gather(*(server.close() for server in self.open))
        await catalogs_written()

    def _evict(self, server: LimitedServer) -> None:
        async def close_if_idle() -> None:
            if not server.busy:  # A call may have come since it was chosen.
                await server.close(evicting=True)
            self._evicting.discard(server)
            self._changed.set()

        self._evicting.add(server)
        detach(close_if_idle())

    def _sweep(self) -> None:
        for server in self.open - self._evicting:
            if not server.busy and time.monotonic() - server.last_used > self._idle_timeout(server):
                self._evict(server)
        self._timer = self._schedule_sweep()

    def _schedule_sweep(self) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(self._idle_seconds / 5, self._sweep)

    def _idle_timeout(self, server: LimitedServer) -> float:
        if server.source.fixed:
            return math.inf
        if not server.holds_state:
            return self._idle_seconds
        # A pause in a conversation looks just like its end, so a connection with state is kept longer.
        # Those that are not per-user are few, so they are kept for good.
        return self._idle_seconds * STATEFUL_IDLE_FACTOR if server.source.per_user else math.inf
