"""Bring an empty database, or an earlier release's, up to the tables in `schema.py`."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import sqlalchemy as sa

from pegboard.store import schema
from pegboard.store.columns import Text

if TYPE_CHECKING:
    from alembic.operations import Operations


def _to_version_2(operations: "Operations") -> None:
    operations.create_table(
        "pegboard_leases",
        sa.Column("thread", Text, primary_key=True),
        sa.Column("token", Text, nullable=False),
        sa.Column("expires", sa.Double, nullable=False),
        sa.Column("host", Text, nullable=False),
        sa.Column("pid", sa.BigInteger, nullable=False),
    )
    operations.create_table(
        "pegboard_requests",
        sa.Column("key", Text, primary_key=True),
        sa.Column("thread", Text),
        sa.Column("fingerprint", Text, nullable=False),
        sa.Column("is_repeat", sa.Boolean, nullable=False),
        sa.Column("created", sa.Double, nullable=False),
    )
    operations.create_table(
        "pegboard_tokens",
        sa.Column("digest", Text, primary_key=True),
        sa.Column("user", Text, nullable=False),
        sa.Column("groups", Text, nullable=False),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("revoked", sa.Double),
    )
    # Existing checkpoints get 0, so they stay ordered by id and come before all new ones.
    sequence = sa.Column("sequence", sa.BigInteger, nullable=False, server_default="0")
    operations.add_column("pegboard_checkpoints", sequence)
    order = ["thread", "namespace", "sequence", "id"]
    operations.create_index("pegboard_checkpoints_in_order", "pegboard_checkpoints", order)


STEPS: "list[Callable[[Operations], None]]" = [_to_version_2]
"""The first step takes version 1 to version 2, and so on. Only ever append."""

_ADVISORY_LOCK = int.from_bytes(b"pegboard")


def latest() -> int:
    """Return the version of the store that this release writes."""
    return len(STEPS) + 1


def version_of(connection: sa.Connection) -> int:
    """Return the store's version, or 0 for a database that has no store in it yet."""
    if not connection.dialect.has_table(connection, schema.version.name):
        return 0
    return connection.scalar(sa.select(schema.version.c.number)) or 0


def upgrade(connection: sa.Connection) -> int:
    """Apply the missing migrations in the caller's transaction, and return the store's version afterwards."""
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
    found = version_of(connection)  # Read again: another process may have upgraded it before we got the lock.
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
