"""Bring an empty database, or an earlier release's, up to the tables in `schema.py`."""

import json
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING

import sqlalchemy as sa

from pegboard.store import run_search, schema
from pegboard.store.columns import Text
from pegboard.store.prices import cost_of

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
    _add_trace_details(operations)
    _add_evaluations(operations)
    _index_runs(operations)
    _price_requests(operations.get_bind())


def _add_trace_details(operations: "Operations") -> None:
    operations.add_column("pegboard_runs", sa.Column("limit", Text))
    operations.add_column("pegboard_runs", sa.Column("waiting_for", sa.Text))
    operations.add_column("pegboard_spans", sa.Column("cost", sa.Double))
    for name, columns, where in [
        ("pegboard_spans_by_model", ["model", "run_id"], sa.text("model IS NOT NULL")),
        ("pegboard_failed_calls", ["run_id"], sa.text("tool IS NOT NULL AND status = 'error'")),
    ]:
        operations.create_index(name, "pegboard_spans", columns, sqlite_where=where, postgresql_where=where)
    operations.create_table(
        "pegboard_attachments",
        sa.Column("run_id", Text, primary_key=True),
        sa.Column("span_id", Text, primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("call_id", Text),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("media_type", Text, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )


def _add_evaluations(operations: "Operations") -> None:
    operations.create_table(
        "pegboard_evaluations",
        sa.Column("id", Text, primary_key=True),
        sa.Column("file", Text, nullable=False),
        sa.Column("started", sa.Double, nullable=False),
        sa.Column("ended", sa.Double),
        sa.Column("case_count", sa.Integer, nullable=False),
        sa.Column("repeat", sa.Integer, nullable=False),
        sa.Column("min_pass", sa.Double, nullable=False),
        sa.Column("models", sa.Text, nullable=False),
        sa.Column("errors", sa.Text),
        sa.Column("cases", sa.Text, nullable=False),
    )
    operations.create_table(
        "pegboard_scores",
        sa.Column("evaluation", Text, primary_key=True),
        sa.Column("case", sa.Integer, primary_key=True),
        sa.Column("model", sa.Integer, primary_key=True),
        sa.Column("repeat", sa.Integer, primary_key=True),
        sa.Column("run_id", Text, nullable=False),
        sa.Column("passed", sa.Boolean, nullable=False),
        sa.Column("reasons", sa.Text, nullable=False),
        sa.Column("input_tokens", sa.BigInteger, nullable=False),
        sa.Column("output_tokens", sa.BigInteger, nullable=False),
        sa.Column("cost", sa.Double),
        sa.Column("partial", sa.Boolean, nullable=False),
        sa.Column("seconds", sa.Double, nullable=False),
    )


def _index_runs(operations: "Operations") -> None:
    """Make the search index. A run's words gain its user, thread, models, tools and the errors of its spans."""
    trigrams = operations.create_table(
        "pegboard_run_trigrams",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("run_id", Text, nullable=False, unique=True),
        sa.Column("trigrams", Text, nullable=False),
    )
    connection, runs, spans = operations.get_bind(), schema.runs, schema.spans
    run_search.create_index(connection)
    detail = sa.case((spans.c.status == "error", spans.c.detail)).label("failure")
    select_runs = sa.select(*runs.c["id", "words", "user", "thread"]).order_by(runs.c.id).limit(500)
    last = ""
    while batch := connection.execute(select_runs.where(runs.c.id > last)).all():
        in_batch = (spans.c.run_id > last) & (spans.c.run_id <= batch[-1].id)
        texts = defaultdict[str, list[str | None]](list)
        for span in connection.execute(sa.select(*spans.c["run_id", "tool", "model"], detail).where(in_batch)):
            texts[span.run_id] += [span.tool, span.model, span.failure and json.loads(span.failure)["error"]]
        words = {run.id: run_search.words_of(run, texts[run.id]) for run in batch}
        update = runs.update().where(runs.c.id == sa.bindparam("run_id"))
        connection.execute(update, [{"run_id": id, "words": each} for id, each in words.items()])
        rows = [{"run_id": id, "trigrams": run_search.trigrams_of(each)} for id, each in words.items()]
        connection.execute(trigrams.insert(), rows)
        last = batch[-1].id


def _price_requests(connection: sa.Connection) -> None:
    spans = schema.spans
    tokens = spans.c["input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens"]
    requests = sa.select(*spans.c["run_id", "id", "provider", "model", "started"], *tokens)
    found = connection.execute(requests.where(spans.c.input_tokens.is_not(None))).all()
    update = spans.update().where(spans.c.run_id == sa.bindparam("run"), spans.c.id == sa.bindparam("span"))
    if costs := [{"run": each.run_id, "span": each.id, "cost": cost_of([each])} for each in found]:
        connection.execute(update, costs)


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
        run_search.create_index(connection)
    else:
        from alembic.operations import Operations
        from alembic.runtime.migration import MigrationContext

        for step in STEPS[found - 1 :]:
            step(Operations(MigrationContext.configure(connection)))
    connection.execute(schema.version.delete())
    connection.execute(schema.version.insert().values(number=latest()))
    return latest()
