"""Which connections stay open: idle ones are closed, and users' connections have a cap."""

import asyncio
import math
import time
from collections.abc import Callable

from pegboard.config import settings
from pegboard.servers.loop import detach
from pegboard.servers.request import NeedsAction
from pegboard.servers.supervisor import Supervisor

IDLE_SECONDS = 300
MAX_CONNECTIONS = 64
STATE_PATIENCE = 12
"""A user's connection that may hold state is kept this many times as long: an hour, by default."""


class ConnectionLimiter:
    """Knows every server of a pool that has a connection. Used on the private loop only."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self.on_change = on_change
        self.open: set[Supervisor] = set()
        self._idle_seconds = settings.amount("PEGBOARD_IDLE_SECONDS", IDLE_SECONDS)
        self._cap = settings.whole_number("PEGBOARD_MAX_CONNECTIONS") or MAX_CONNECTIONS
        self._seated: set[Supervisor] = set()
        self._leaving: set[Supervisor] = set()
        self._door = asyncio.Lock()
        self._movement = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None

    async def admit(self, server: Supervisor) -> None:
        """Let a server connect. At the cap, a user's first waits until another's idle connection has closed."""
        self._leaving.discard(server)
        self._timer = self._timer or self._sweep_later()
        if not server.source.guest or server in self._seated:
            return
        try:
            async with asyncio.timeout(server.source.startup_timeout), self._door:
                while len(self._seated) >= self._cap:
                    idle = [other for other in self._seated if not other.busy]
                    if idle and not self._leaving:
                        self._dismiss(min(idle, key=lambda other: (other.holds_state, other.last_used)))
                    self._movement.clear()
                    await self._movement.wait()
                self._seated.add(server)
        except TimeoutError:
            problem = f"could not start: all {self._cap} connections are busy. Raise PEGBOARD_MAX_CONNECTIONS."
            raise NeedsAction(server.name, problem) from None

    def release(self, server: Supervisor) -> None:
        for group in (self.open, self._seated, self._leaving):
            group.discard(server)
        self._movement.set()
        if not self.open and self._timer:
            self._timer.cancel()
            self._timer = None

    def on_rest(self) -> None:
        self._movement.set()

    async def close(self) -> None:
        await asyncio.gather(*(server.close() for server in self.open))

    def _dismiss(self, server: Supervisor) -> None:
        async def leave() -> None:
            if not server.busy:  # A call may have come since it was chosen.
                await server.close(for_good=False)
            self._leaving.discard(server)
            self._movement.set()

        self._leaving.add(server)
        detach(leave())

    def _sweep(self) -> None:
        for server in self.open - self._leaving:
            if not server.busy and time.monotonic() - server.last_used > self._patience(server):
                self._dismiss(server)
        self._timer = self._sweep_later()

    def _sweep_later(self) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(self._idle_seconds / 5, self._sweep)

    def _patience(self, server: Supervisor) -> float:
        if server.source.fixed:
            return math.inf
        if not server.holds_state:
            return self._idle_seconds
        # No one can tell a pause from the end of a conversation. The board's own connections are few, so they stay.
        return self._idle_seconds * STATE_PATIENCE if server.source.guest else math.inf
