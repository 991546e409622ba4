"""The tables, as this release has them. A change here needs a step in `migrations.py`."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, MetaData, Table, literal_column

from pegboard.store.columns import RedactedJson, RedactedText, Text

metadata = MetaData()

# The names have a prefix because a Postgres database is often shared with an application.
version = Table("pegboard_version", metadata, Column("number", Integer, nullable=False))

# When each kind of pruning was last done, by any process.
maintenance = Table(
    "pegboard_chores",
    metadata,
    Column("name", Text, primary_key=True),
    Column("done", Double, nullable=False),
)

threads = Table(
    "pegboard_threads",
    metadata,
    Column("id", Text, primary_key=True),
    Column("user", Text),
    Column("title", RedactedText, nullable=False),
    Column("created", Double, nullable=False),
    Column("updated", Double, nullable=False),
    Column("waiting", RedactedJson),
    Index("pegboard_threads_by_time", "updated"),
    Index("pegboard_threads_by_user", "user", "updated"),
)

leases = Table(
    "pegboard_leases",
    metadata,
    Column("thread", Text, primary_key=True),
    Column("token", Text, nullable=False),
    Column("expires", Double, nullable=False),
    Column("host", Text, nullable=False),
    Column("pid", BigInteger, nullable=False),
)

journal = Table(
    "pegboard_journal",
    metadata,
    Column("key", Text, primary_key=True),
    Column("attempt", Text, nullable=False),
    Column("user", Text),
    Column("thread", Text),
    Column("tool", Text, nullable=False),
    Column("digest", Text, nullable=False),
    Column("redacted_digest", Text, nullable=False),
    Column("created", Double, nullable=False),
    Column("known", Boolean, nullable=False),
    Column("settled", Boolean, nullable=False),
    Column("result", RedactedJson),
    Index("pegboard_journal_by_thread", "thread", "settled"),
)

approvals = Table(
    "pegboard_approvals",
    metadata,
    Column("id", Text, primary_key=True),
    Column("fingerprint", Text, nullable=False),
    Column("user", Text),
    Column("tool", Text, nullable=False),
    Column("server", Text),
    Column("created", Double, nullable=False),
)

requests = Table(
    "pegboard_requests",
    metadata,
    Column("key", Text, primary_key=True),
    Column("thread", Text),
    Column("fingerprint", Text, nullable=False),
    Column("is_repeat", Boolean, nullable=False),
    Column("created", Double, nullable=False),
)

tokens = Table(
    "pegboard_tokens",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("user", Text, nullable=False),
    Column("groups", Text, nullable=False),
    Column("created", Double, nullable=False),
    Column("revoked", Double),
)

results = Table(
    "pegboard_results",
    metadata,
    Column("id", Text, primary_key=True),
    Column("user", Text),
    Column("thread", Text),
    Column("created", Double, nullable=False),
    Column("result", RedactedJson, nullable=False),
    Index("pegboard_results_by_thread", "thread"),
)

checkpoints = Table(
    "pegboard_checkpoints",
    metadata,
    Column("thread", Text, primary_key=True),
    Column("namespace", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("parent_id", Text),
    Column("metadata", RedactedJson, nullable=False),
    Column("type", Text, nullable=False),
    Column("value", LargeBinary, nullable=False),
    # Orders the checkpoints of a namespace. Their ids cannot: an id is a time, and machines' clocks differ.
    Column("sequence", BigInteger, nullable=False, server_default="0"),
    Index("pegboard_checkpoints_in_order", "thread", "namespace", "sequence", "id"),
)

messages = Table(
    "pegboard_messages",
    metadata,
    Column("thread", Text, primary_key=True),
    Column("digest", LargeBinary, primary_key=True),
    Column("type", Text, nullable=False),
    Column("value", LargeBinary, nullable=False),
)

writes = Table(
    "pegboard_writes",
    metadata,
    Column("thread", Text, primary_key=True),
    Column("namespace", Text, primary_key=True),
    Column("checkpoint_id", Text, primary_key=True),
    Column("task_id", Text, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("task_path", Text, nullable=False),
    Column("channel", Text, nullable=False),
    Column("type", Text, nullable=False),
    Column("value", LargeBinary, nullable=False),
)

runs = Table(
    "pegboard_runs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("status", Text, nullable=False),
    Column("thread", Text),
    Column("user", Text),
    Column("model", Text),
    Column("trace_id", Text, nullable=False),
    Column("started", Double, nullable=False),
    Column("ended", Double),
    Column("changed", Double, nullable=False),
    # The process that has the run, and its last heartbeat. These tell a killed run from a slow one.
    Column("host", Text, nullable=False),
    Column("pid", BigInteger, nullable=False),
    Column("seen", Double, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("words", Text, nullable=False),
    Column("question", Text, nullable=False),
    Column("answer", Text),
    Column("error", Text),
    Column("limit", Text),
    Column("waiting_for", RedactedJson),
    Index("pegboard_runs_by_time", "started", "id"),
    Index("pegboard_runs_by_status", "status", "started", "id"),
    Index("pegboard_runs_by_thread", "thread", "started", "id"),
    Index("pegboard_runs_by_user", "user", "started", "id"),
    Index("pegboard_runs_by_change", "changed"),
)

spans = Table(
    "pegboard_spans",
    metadata,
    Column("run_id", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("parent_id", Text),
    Column("name", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("started", Double, nullable=False),
    Column("ended", Double),
    Column("tool", Text),
    Column("provider", Text),
    Column("model", Text),
    Column("input_tokens", BigInteger),
    Column("output_tokens", BigInteger),
    Column("cached_tokens", BigInteger),
    Column("cache_write_tokens", BigInteger),
    Column("detail", Text, nullable=False),
    Column("cost", Double),
)
Index(
    "pegboard_spans_by_tool",
    *spans.c["tool", "run_id", "status", "started", "ended"],
    sqlite_where=spans.c.tool.is_not(None),
    postgresql_where=spans.c.tool.is_not(None),
)
Index(
    "pegboard_spans_by_model",
    *spans.c["model", "run_id"],
    sqlite_where=spans.c.model.is_not(None),
    postgresql_where=spans.c.model.is_not(None),
)
# A planner uses a partial index only if the query has the same constant, and not a parameter.
IS_FAILED_CALL = spans.c.tool.is_not(None) & (spans.c.status == literal_column("'error'"))
Index("pegboard_failed_calls", spans.c.run_id, sqlite_where=IS_FAILED_CALL, postgresql_where=IS_FAILED_CALL)

attachments = Table(
    "pegboard_attachments",
    metadata,
    Column("run_id", Text, primary_key=True),
    Column("span_id", Text, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("call_id", Text),
    Column("created", Double, nullable=False),
    Column("media_type", Text, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("content", LargeBinary, nullable=False),
)

# `run_search.py` makes the trigrams, and their index.
run_trigrams = Table(
    "pegboard_run_trigrams",
    metadata,
    Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("run_id", Text, nullable=False, unique=True),
    Column("trigrams", Text, nullable=False),
)

evaluations = Table(
    "pegboard_evaluations",
    metadata,
    Column("id", Text, primary_key=True),
    Column("file", RedactedText, nullable=False),
    Column("started", Double, nullable=False),
    Column("ended", Double),
    Column("case_count", Integer, nullable=False),
    Column("repeat", Integer, nullable=False),
    Column("min_pass", Double, nullable=False),
    Column("models", RedactedJson, nullable=False),
    Column("errors", RedactedJson),
    Column("cases", RedactedJson, nullable=False),
)

scores = Table(
    "pegboard_scores",
    metadata,
    Column("evaluation", Text, primary_key=True),
    Column("case", Integer, primary_key=True),
    Column("model", Integer, primary_key=True),
    Column("repeat", Integer, primary_key=True),
    Column("run_id", Text, nullable=False),
    Column("passed", Boolean, nullable=False),
    Column("reasons", RedactedJson, nullable=False),
    Column("input_tokens", BigInteger, nullable=False),
    Column("output_tokens", BigInteger, nullable=False),
    Column("cost", Double),
    Column("partial", Boolean, nullable=False),
    Column("seconds", Double, nullable=False),
)

RUN_PARTS = (spans, attachments, run_trigrams)
"""The tables whose rows belong to the run that their `run_id` names, and are deleted with it."""
