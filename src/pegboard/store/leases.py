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
"""How long a lease lasts. It is renewed three times in that span."""

_held: dict[str, "Lease"] = {}
"""This process's leases in every store, by their tokens."""
_renewing: set["Leases"] = set()
_lock = threading.Lock()


class Lease:
    """One turn's right to a thread. Once expired it is still good, until another turn takes the thread."""

    def __init__(self, table: "Leases", thread: str) -> None:
        self.table, self.thread, self.token = table, thread, secrets.token_hex(12)
        self.renew_until = math.inf
        """By `time.monotonic`. A holder that could stall while its process runs on keeps moving this forward."""
        self.ending = False
        """Set by a holder that has been stopped, so that the next turn in this process waits and is not refused."""
        self.released = threading.Event()

    def check(self) -> None:
        """Raise `ThreadBusyError` if the thread is no longer this holder's. Otherwise it stays so for some seconds."""
        row = self.table.find(self.thread)
        if not row or row.token != self.token or (row.seconds_left < SECONDS / 2 and not self.table.renew([self])):
            raise self._lost()

    def fence(self, connection: sa.Connection) -> None:
        """As `check`, in a transaction that writes to the thread. No turn can take over until it has ended."""
        if not connection.execute(_LOCK, {"thread": self.thread, "token": self.token}).all():
            raise self._lost()

    def release(self) -> None:
        try:
            with contextlib.suppress(StoreError):  # The lease then expires.
                self.table.database.write(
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


_OWN = (leases.c.thread == sa.bindparam("thread")) & (leases.c.token == sa.bindparam("token"))
_LOCK = sa.select(leases.c.token).where(_OWN).with_for_update(read=True)
_RELEASE = leases.delete().where(_OWN)


class Leases:
    def __init__(self, database: Database) -> None:
        self.database = database
        seconds_left = (leases.c.expires - database.now).label("seconds_left")
        self._find = sa.select(leases, seconds_left).where(leases.c.thread == sa.bindparam("thread"))
        self._expires = database.now + sa.bindparam("seconds", type_=sa.Double)
        # A row with the new token is this call's own, whose commit arrived before the connection was lost.
        replaceable = (leases.c.token == sa.bindparam("previous")) & (leases.c.expires == sa.bindparam("seen"))
        own = leases.c.token == sa.bindparam("own")
        self._take = database.upsert(leases, where=replaceable | own).values(expires=self._expires)

    def take(self, thread: str) -> Lease | None:
        """The thread's lease, which is renewed until it is released. None if another turn has it."""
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
        row = self.find(thread)
        return row is not None and not self._is_abandoned(row)

    def held_here(self, thread: str) -> Lease | None:
        """The thread's lease, if a turn in this process has it."""
        row = self.find(thread)
        return _held.get(row.token) if row else None

    def revoke(self, thread: str) -> bool:
        """Free a thread at once. Its holder can then neither save nor start a call. False if it had none."""
        return self.database.change(leases.delete().where(leases.c.thread == str(thread))) > 0

    def find(self, thread: str) -> Any:
        return next(iter(self.database.rows(self._find, {"thread": thread})), None)

    def renew(self, held: list[Lease]) -> int:
        update = leases.update().where(leases.c.token.in_([lease.token for lease in held]))
        update = update.values(expires=self._expires)
        return self.database.write(lambda link: link.execute(update, {"seconds": SECONDS}).rowcount, synced=False)

    def _keep_renewing(self) -> None:
        while True:
            time.sleep(SECONDS / 3)
            with _lock:
                if not (held := [lease for lease in _held.copy().values() if lease.table is self]):
                    _renewing.remove(self)
                    return
            if active := [lease for lease in held if lease.renew_until > time.monotonic()]:
                with contextlib.suppress(StoreError):  # The holder hears of it when it next saves.
                    self.renew(active)

    def _is_abandoned(self, row: Any) -> bool:
        if row.seconds_left <= 0:
            return True
        # Only a SQLite file is sure to be on this machine: copies of a virtual machine have the same name and pids.
        if not self.database.location.is_postgres and row.host == _host():
            return row.token not in _held if row.pid == os.getpid() else not _is_running(row.pid)
        # The clock was set back. A live holder puts this right at its next renewal, and a dead one never would.
        if row.seconds_left > 2 * SECONDS:
            shorten = leases.update().where(leases.c.token == row.token).values(expires=self.database.now + SECONDS)
            self.database.change(shorten)
        return False


def _host() -> str:
    """Where this process's pid means something. Each container on a machine has pids of its own."""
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
