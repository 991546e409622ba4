"""Transactions on a store's database, which is opened and brought up to date on first use."""

import importlib
import json
import os
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import sqlalchemy as sa

from pegboard.errors import StoreError
from pegboard.store import engines, migrations
from pegboard.store.location import Location
from pegboard.store.records import ANYONE, UserFilter
from pegboard.store.schema import maintenance

if TYPE_CHECKING:
    from sqlalchemy.dialects.sqlite import Insert

T = TypeVar("T")
Work = Callable[[sa.Connection], T]

HOUR = 3600
DAY = 24 * HOUR
RETRY_SECONDS = 30.0
"""How long to retry transient errors, such as those of a server that is restarting."""
FIRST_RETRY_SECONDS = 3.0
"""How long to retry a Postgres server that has never answered, where a wrong URL is the likelier cause."""

_databases: "weakref.WeakSet[Database]" = weakref.WeakSet()


class Database:
    """Runs transactions from any thread, retries transient errors, and raises the others as `StoreError`."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self._engine: sa.Engine | None = None
        self._opening = threading.Lock()
        # SQLite has one writer at a time and makes the others poll. Threads of one process queue here instead.
        self._write_lock = threading.Lock()
        self._writer: sa.Connection | None = None
        self._next_maintenance: dict[str, float] = {}
        _databases.add(self)

    @property
    def now(self) -> sa.ColumnElement[float]:
        """The time by the database's clock, in seconds since 1970."""
        return sa.literal_column(engines.POSTGRES_NOW if self.location.is_postgres else engines.SQLITE_NOW, sa.Double)

    def read(self, work: Work[T]) -> T:
        """Call `work` with a connection, and return its result. After a transient error it is called again."""
        return self._run(self._open(), work, writing=False)

    def write(self, work: Work[T], *, synced: bool = True) -> T:
        """Call `work` in a transaction, commit, and return its result.

        The commit is on disk when this returns; with `synced=False`, a power cut may still undo it. After a lost
        connection `work` runs again, even if its commit had arrived, so it must be safe to repeat.
        """
        return self._run(self._open(), work, writing=True, synced=synced)

    def rows(self, query: sa.Executable, values: dict[str, Any] | None = None) -> Sequence[Any]:
        """Run a query, and return all of its rows."""
        return self.read(lambda connection: connection.execute(query, values).all())

    def change(self, *statements: sa.Executable) -> int:
        """Run statements in one transaction, and return how many rows they changed."""
        return self.write(lambda connection: sum(connection.execute(each).rowcount for each in statements))

    def insert(self, table: sa.Table) -> "Insert":
        """Return an insert that supports `ON CONFLICT`, which SQLite and Postgres spell alike."""
        dialect = "postgresql" if self.location.is_postgres else "sqlite"
        statement: Insert = importlib.import_module(f"sqlalchemy.dialects.{dialect}").insert(table)
        return statement.execution_options(preserve_rowcount=True)

    def upsert(
        self, table: sa.Table, where: sa.ColumnElement[bool] | None = None, *, keep: Sequence[str] = ()
    ) -> "Insert":
        """Return an insert that replaces the row with the same key, if that row meets `where`.

        The columns named in `keep` retain their old values.
        """
        insert = self.insert(table)
        names = [column.name for column in table.c if not column.primary_key and column.name not in keep]
        values = {name: insert.excluded[name] for name in names}
        return insert.on_conflict_do_update(index_elements=table.primary_key, set_=values, where=where)

    def claim_maintenance(self, task: str) -> bool:
        """Return whether the caller should do this periodic task now, and if so record it as done.

        It returns True about once an hour, across all the processes that share the store.
        """
        now = time.time()
        if now < self._next_maintenance.get(task, 0):
            return False
        self._next_maintenance[task] = now + HOUR
        if self.rows(
            maintenance.select().where(maintenance.c.name == task, maintenance.c.done.between(now - HOUR, now))
        ):
            return False
        self.change(self.upsert(maintenance).values(name=task, done=now))
        return True

    def close(self) -> None:
        """Close the connections. They reopen on the next use."""
        # Closing the connection of a store in memory would erase its data.
        if self._engine and not self.location.in_memory:
            self._dispose(self._engine)

    def _dispose(self, engine: sa.Engine) -> None:
        with self._write_lock:
            if self._writer:
                self._writer.close()
            self._writer = None
        engine.dispose()

    def _open(self) -> sa.Engine:
        if self._engine:
            return self._engine
        with self._opening:
            if not self._engine:
                try:
                    engine = engines.create_engine(self.location)
                except OSError as error:
                    raise self._failure(f"{error.strerror}. Check that you may write to its folder") from error
                try:
                    self._migrate(engine)
                except BaseException:
                    self._dispose(engine)
                    raise
                self._engine = engine
            return self._engine

    def _migrate(self, engine: sa.Engine) -> None:
        found = self._run(engine, migrations.version_of, writing=False)
        if self.location.path and found <= migrations.latest():
            self._run(
                engine, lambda connection: connection.exec_driver_sql("PRAGMA journal_mode = WAL").all(), writing=False
            )
        if found < migrations.latest():
            found = self._run(engine, migrations.upgrade, writing=True)
        if found > migrations.latest():
            raise self._failure(
                f"a newer release of Pegboard wrote it (its version is {found}, and this release knows "
                f"{migrations.latest()}). It was left as it is. Upgrade Pegboard, or use another store"
            )

    def _run(self, engine: sa.Engine, work: Work[T], *, writing: bool, synced: bool = True) -> T:
        retry_seconds = FIRST_RETRY_SECONDS if self.location.is_postgres and not self._engine else RETRY_SECONDS
        use_shared_connection = self.location.in_memory or (writing and not self.location.is_postgres)
        deadline, pause = time.monotonic() + retry_seconds, 0.005
        while True:
            try:
                if not use_shared_connection:
                    with engine.begin() as connection:
                        if writing:
                            engines.set_idle_timeout(connection)
                        return work(connection)
                with self._write_lock:
                    self._writer = self._writer or engine.connect()
                    with self._writer.begin():
                        engines.begin_writing(self._writer, synced=synced)
                        return work(self._writer)
            except (sa.exc.SQLAlchemyError, engine.dialect.loaded_dbapi.Error) as error:
                cause = getattr(error, "orig", None) or error  # SQLAlchemy's own message quotes the statement's values.
                if not engines.is_transient(cause) or time.monotonic() > deadline:
                    raise self._failure(engines.explain(cause)) from None
            except json.JSONDecodeError:
                raise self._failure("a record in it is damaged. Restore it from a copy") from None
            time.sleep(pause)
            pause = min(pause * 2, 0.5)

    def _failure(self, cause: str) -> StoreError:
        return StoreError(f"Cannot use the store at {self.location}: {cause}.")

    def _reset_after_fork(self) -> None:
        self._opening, self._write_lock = threading.Lock(), threading.Lock()
        if self._engine and not self.location.in_memory:
            self._writer = None
            self._engine.dispose(close=False)


def owned_by(table: sa.Table, user: UserFilter) -> sa.ColumnElement[bool]:
    """Return the condition that selects a user's rows of a table, or all of its rows for `ANYONE`."""
    return sa.true() if user is ANYONE else table.c.user == user


def _before_fork() -> None:
    """Close SQLite connections: a child that inherits one believes that it holds its parent's locks."""
    for database in list(_databases):
        if database.location.path:
            database.close()


def _after_fork() -> None:
    """Drop the connections that a child inherited, without closing them: its parent is still using them."""
    for database in _databases:
        database._reset_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
