"""Leases, which let one turn at a time run on a thread. All of their times are by the database's clock."""

import contextlib
import math
import os
import secrets
import socket
import threading
import time
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from pegboard.errors import StoreError, ThreadBusyError
from pegboard.store.database import Database
from pegboard.store.schema import leases

SECONDS = 30.0
"""How long a lease lasts. It is renewed three times in each such period."""

_held: dict[str, "Lease"] = {}
"""This process's leases in every store, by their tokens."""
_renewing: set["Leases"] = set()
_lock = threading.Lock()


class Lease:
    """One turn's exclusive right to a thread. An expired lease stays valid until another turn takes the thread."""

    def __init__(self, manager: "Leases", thread: str) -> None:
        self.manager, self.thread, self.token = manager, thread, secrets.token_hex(12)
        self.renew_until = math.inf
        """When automatic renewal stops, by `time.monotonic`.

        A holder that could stall while its process lives keeps moving this forward, so that a stall ends the lease.
        """
        self.ending = False
        """Set when the holder is stopping, so that the next turn in this process waits instead of being refused."""
        self.released = threading.Event()

    def check(self) -> None:
        """Raise `ThreadBusyError` if the lease has been lost. If not, it is good for at least half of `SECONDS`."""
        row = self.manager.find(self.thread)
        if not row or row.token != self.token:
            raise self._lost()
        if row.seconds_left < SECONDS / 2 and not self.manager.renew([self]):
            raise self._lost()

    def fence(self, connection: sa.Connection) -> None:
        """Raise `ThreadBusyError` if the lease has been lost, and otherwise hold it until this transaction ends."""
        if not connection.execute(_LOCK_ROW, {"thread": self.thread, "token": self.token}).all():
            raise self._lost()

    def release(self) -> None:
        """Give up the lease. If the database cannot be reached, the lease expires instead."""
        try:
            with contextlib.suppress(StoreError):
                self.manager.database.write(
                    lambda connection: connection.execute(_RELEASE, {"thread": self.thread, "token": self.token}),
                    synced=False,
                )
        finally:
            _held.pop(self.token, None)
            self.released.set()

    def _lost(self) -> ThreadBusyError:
        return ThreadBusyError(
            f"This turn has lost thread {self.thread!r}, so it was stopped. The thread was deleted, or another turn "
            "took it over while this one was stalled. Read the thread again to see where it stands."
        )


_IS_OWN = (leases.c.thread == sa.bindparam("thread")) & (leases.c.token == sa.bindparam("token"))
_LOCK_ROW = sa.select(leases.c.token).where(_IS_OWN).with_for_update(read=True)
_RELEASE = leases.delete().where(_IS_OWN)


class Leases:
    """`store.leases`: take, renew and revoke the leases on threads."""

    def __init__(self, database: Database) -> None:
        self.database = database
        seconds_left = (leases.c.expires - database.now).label("seconds_left")
        self._find = sa.select(leases, seconds_left).where(leases.c.thread == sa.bindparam("thread"))
        self._expires = database.now + sa.bindparam("seconds", type_=sa.Double)
        # The abandoned lease that `take` saw, provided that nobody has renewed or replaced it since.
        replaceable = (leases.c.token == sa.bindparam("previous")) & (leases.c.expires == sa.bindparam("seen"))
        # Our own row, if this is a retry and the first commit arrived before the connection was lost.
        own = leases.c.token == sa.bindparam("own")
        self._take = database.upsert(leases, where=replaceable | own).values(expires=self._expires)

    def take(self, thread: str) -> Lease | None:
        """Take a thread's lease, which is renewed until it is released. Return None if another turn holds it."""
        previous = self.find(thread)
        if previous and not self._is_abandoned(previous):
            return None
        lease = Lease(self, thread)
        row = {"thread": thread, "token": lease.token, "host": _host(), "pid": os.getpid(), "seconds": SECONDS}
        row |= {"own": lease.token, "previous": previous and previous.token, "seen": previous and previous.expires}
        _held[lease.token] = lease
        taken = 0
        try:
            taken = self.database.write(lambda connection: connection.execute(self._take, row).rowcount, synced=False)
        finally:
            if not taken:
                del _held[lease.token]
        if not taken:
            return None
        with _lock:
            if self not in _renewing:
                _renewing.add(self)
                threading.Thread(target=self._keep_renewing, name="pegboard-leases", daemon=True).start()
        return lease

    def is_held(self, thread: str) -> bool:
        """Return whether a live turn, in any process, holds the thread's lease."""
        row = self.find(thread)
        return row is not None and not self._is_abandoned(row)

    def held_here(self, thread: str) -> Lease | None:
        """Return the thread's lease if a turn in this process holds it, and otherwise None."""
        row = self.find(thread)
        return _held.get(row.token) if row else None

    def revoke(self, thread: str) -> bool:
        """Free a thread at once, and return whether it had a lease.

        The turn that held the lease can no longer save to the thread or start a call.
        """
        return self.database.change(leases.delete().where(leases.c.thread == str(thread))) > 0

    def find(self, thread: str) -> Any:
        """Return the thread's row, with its `seconds_left`, or None if it has no lease."""
        return next(iter(self.database.rows(self._find, {"thread": thread})), None)

    def renew(self, held: list[Lease]) -> int:
        """Extend these leases, and return how many of them were still held."""
        update = leases.update().where(leases.c.token.in_([lease.token for lease in held]))
        update = update.values(expires=self._expires)
        return self.database.write(
            lambda connection: connection.execute(update, {"seconds": SECONDS}).rowcount, synced=False
        )

    def _keep_renewing(self) -> None:
        while True:
            time.sleep(SECONDS / 3)
            with _lock:
                if not (held := [lease for lease in _held.copy().values() if lease.manager is self]):
                    _renewing.remove(self)
                    return
            if active := [lease for lease in held if lease.renew_until > time.monotonic()]:
                with contextlib.suppress(StoreError):  # The holder meets the error when it next saves.
                    self.renew(active)

    def _is_abandoned(self, row: Any) -> bool:
        if row.seconds_left <= 0:
            return True
        # Trust the pid only with SQLite, whose users are all on this machine. With Postgres, clones of a virtual
        # machine may have the same name and pids.
        if not self.database.location.is_postgres and row.host == _host():
            return row.token not in _held if row.pid == os.getpid() else not _is_running(row.pid)
        # A lease this long means that the clock was set back. Shorten it, in case its holder is dead.
        if row.seconds_left > 2 * SECONDS:
            shorten = leases.update().where(leases.c.token == row.token).values(expires=self.database.now + SECONDS)
            self.database.change(shorten)
        return False


def _host() -> str:
    """Identify the pid namespace of this process. The host name is not enough: each container has its own pids."""
    try:
        return f"{socket.gethostname()} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        return socket.gethostname()


def _is_running(pid: int) -> bool:
    import psutil

    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return not isinstance(error, psutil.NoSuchProcess)


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    _held.clear()
    _renewing.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
