"""What differs between SQLite and Postgres: how to connect, which errors are transient, and what the others mean."""

import contextlib
import sqlite3
import threading
from pathlib import Path

import sqlalchemy as sa

from pegboard.config.folders import make_private
from pegboard.errors import ConfigError, MissingExtraError
from pegboard.redaction.secrets import redact
from pegboard.store.location import MEMORY, Location

BUSY_SECONDS = 60
IDLE_SECONDS = 30
POSTGRES_NOW = "extract(epoch FROM clock_timestamp())::float8"
SQLITE_NOW = "((julianday('now') - 2440587.5) * 86400)"

_DAMAGED = "the file is damaged, or is not a store. Restore it from a copy, or move it aside to start afresh"
_SQLITE_ADVICE = {
    sqlite3.SQLITE_FULL: "the disk is full. What was saved before is safe; free some space and try again",
    sqlite3.SQLITE_IOERR: "the disk failed or is full. What was saved before is safe; free some space and try again",
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: _DAMAGED,
    sqlite3.SQLITE_BUSY: "another program has kept it locked. Close that program and try again",
    sqlite3.SQLITE_READONLY: "it cannot be written. Check the permissions of the file and its folder",
    sqlite3.SQLITE_CANTOPEN: "it cannot be opened. Check that it is a file, and that you may write to its folder",
}
_NO_ANSWER = ("OperationalError", "ConnectionTimeout")
"""What psycopg raises, with no SQLSTATE, when it cannot reach the server."""

# On POSIX, closing any descriptor of a file drops all of the process's locks on it. So no thread may open the database
# while another is creating the file.
_creating = threading.Lock()


def create_engine(location: Location) -> sa.Engine:
    """Return an engine for the location. A missing SQLite file is created, readable by this user alone."""
    return _postgres(location) if location.is_postgres else _sqlite(location.path)


def _sqlite(path: Path | None) -> sa.Engine:
    if path:
        make_private(path.parent)
        with _creating, contextlib.suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)  # SQLite gives its side files the same mode.

    def connect() -> sqlite3.Connection:
        # The driver begins no transactions: `Database.write` does, and takes the write lock at once.
        connection = sqlite3.connect(path or MEMORY, BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        try:
            connection.executescript("PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 16777216")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    pool = {"poolclass": sa.QueuePool, "max_overflow": -1} if path else {"poolclass": sa.StaticPool}
    engine = sa.create_engine("sqlite://", creator=connect, **pool)

    @sa.event.listens_for(engine, "handle_error")
    def keep_connection(context: sa.engine.ExceptionContext) -> None:
        # SQLAlchemy drops a connection at Ctrl-C, and a store in memory would go with it.
        context.is_disconnect = False

    return engine


def begin_writing(connection: sa.Connection, *, synced: bool) -> None:
    """Begin a SQLite transaction, and take the write lock at once.

    A transaction that reads first cannot wait for the lock later: SQLite would fail it immediately.
    """
    cursor = connection.connection.cursor()
    if connection.info.get("synced") != synced:
        cursor.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
        connection.info["synced"] = synced
    cursor.execute("BEGIN IMMEDIATE")


def set_idle_timeout(connection: sa.Connection) -> None:
    """Have Postgres end this transaction if our process stalls, so that its locks do not block other writers."""
    connection.exec_driver_sql(f"SET LOCAL idle_in_transaction_session_timeout = {int(IDLE_SECONDS * 1000)}")


def _postgres(location: Location) -> sa.Engine:
    try:
        import psycopg
    except ImportError:
        raise MissingExtraError("A store in Postgres", "postgres") from None
    try:
        # libpq reads the URL, so that whatever psql takes works here: several hosts, a socket, sslmode.
        given = psycopg.conninfo.conninfo_to_dict(location.url)
    except psycopg.ProgrammingError:
        raise ConfigError(
            f"The store's URL, {location}, is not valid. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
            "with special characters in the password percent-encoded."
        ) from None
    defaults = {"connect_timeout": 10, "application_name": "pegboard", "keepalives_idle": 30, "client_encoding": "utf8"}
    return sa.create_engine(
        "postgresql+psycopg://", connect_args=defaults | given, pool_timeout=BUSY_SECONDS, pool_use_lifo=True
    )


def is_transient(error: Exception) -> bool:
    """Return whether the transaction that raised this error could succeed if it were tried again shortly."""
    if isinstance(error, sqlite3.Error):
        # SQLite's busy timeout does not apply while it switches to the write-ahead log, or recovers from it.
        return _sqlite_code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)
    # PostgreSQL's appendix A: 08 is a lost connection, 25P03 an idle transaction that was ended, 40 a deadlock,
    # and 57P a server that is stopping or starting.
    state = getattr(error, "sqlstate", None)
    return state.startswith(("08", "25P03", "40", "57P")) if state else type(error).__name__ in _NO_ANSWER


def explain(error: Exception) -> str:
    """Describe a database error in one line, without the statement or its values."""
    if isinstance(error, sqlite3.Error) and (advice := _SQLITE_ADVICE.get(_sqlite_code(error))):
        return advice
    return redact(str(error).strip().partition("\n")[0].rstrip("."))


def _sqlite_code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
