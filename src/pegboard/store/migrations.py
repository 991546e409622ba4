"""From an empty database, or any earlier release's, to the tables in `schema.py`."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import sqlalchemy as sa

from pegboard.store import schema

if TYPE_CHECKING:
    from alembic.operations import Operations

STEPS: "list[Callable[[Operations], None]]" = []
"""The first step takes version 1 to version 2, and so on. Only ever append."""

_ADVISORY_LOCK = int.from_bytes(b"pegboard")


def latest() -> int:
    return len(STEPS) + 1


def version_of(connection: sa.Connection) -> int:
    """0 for a database that has no store in it yet."""
    if not connection.dialect.has_table(connection, schema.version.name):
        return 0
    return connection.scalar(sa.select(schema.version.c.number)) or 0


def upgrade(connection: sa.Connection) -> int:
    """Take every step in the caller's one transaction, and give the version that the store then has."""
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
    found = version_of(connection)  # Another process may have had the lock first.
    if found >= latest():
        return found
    if found == 0:
        schema.metadata.create_all(connection)
    else:
        from alembic.operations import Operations
        from alembic.runtime.migration import MigrationContext

        for step in STEPS[found - 1 :]:
            step(Operations(MigrationContext.configure(connection)))
    connection.execute(schema.version.delete())
    connection.execute(schema.version.insert().values(number=latest()))
    return latest()
