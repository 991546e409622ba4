import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from langgraph.types import Command

from pegboard.errors import StoreError
from pegboard.store import Entry, Store, migrations, schema
from pegboard.store.checkpoints import checkpointer
from pegboard.tools.result import ToolResult
from support.stores import contents, echo_graph, on_thread

RELEASES = Path(__file__).with_name("releases")


@pytest.mark.parametrize("release", sorted({"0.1.0.db.gz", *(path.name for path in RELEASES.iterdir())}))
def test_a_store_from_any_release_opens_whole(tmp_path, release):
    path = tmp_path / "store.db"
    path.write_bytes(gzip.decompress((RELEASES / release).read_bytes()))

    with Store(path) as store:
        assert (
            store.database.read(lambda link: compare_metadata(MigrationContext.configure(link), schema.metadata)) == []
        )
        assert [(each.id, each.user, each.title) for each in store.threads.list()] == [
            ("paused", None, "Go"),
            ("greeting", "ann", "Héllo"),
        ]
        assert store.threads.waiting()[0].waiting == [{"tool": "send", "arguments": {"to": "bob"}}]
        assert store.journal.get("finished") == Entry(ToolResult.of("sent", {"id": 7}), True)
        same = store.journal.same(user="ann", thread="greeting", tool="send", arguments={"to": "unfinished"})
        assert same == {"unfinished": False}
        assert store.approvals.has("fingerprint", user="ann")
        [result] = contents(store)["pegboard_results"]
        assert store.results.get(result.id, user=None).text == "a\0b" * 1000
        run = store.traces.get("first")
        assert (run.question, run.answer, run.input_tokens) == ("Héllo", "Sunny.", 1000)
        assert run.spans[-1].attributes["gen_ai.tool.call.arguments"] == {"city": "Oslo"}

        state = echo_graph(checkpointer(store)).invoke({"messages": "again"}, on_thread("greeting"))
        assert [message.content for message in state["messages"]] == ["héllo", "HÉLLO", "again", "AGAIN"]
        state = echo_graph(checkpointer(store), pause=True).invoke(Command(resume="!"), on_thread("paused"))
        assert state["messages"][-1].content == "GO!"


def test_a_newer_store_is_refused(store, location):
    store.database.change(schema.version.update().values(number=99))
    before = contents(store)

    with pytest.raises(StoreError, match=r"newer release.*99.*Upgrade"):
        Store(location).threads.claim("t", user=None, title="")
    assert contents(store) == before


@pytest.mark.parametrize("mode", ["WAL", "DELETE"])
def test_a_newer_file_is_not_touched(tmp_path, mode):
    path = tmp_path / "store.db"
    with closing(sqlite3.connect(path)) as newer:
        newer.executescript(f"PRAGMA journal_mode = {mode}; CREATE TABLE pegboard_version AS SELECT 99 AS number")
    before = path.read_bytes(), path.stat().st_mtime_ns

    with pytest.raises(StoreError, match="newer release"):
        Store(path).threads.list()
    assert (path.read_bytes(), path.stat().st_mtime_ns) == before
    assert list(tmp_path.iterdir()) == [path]


def test_migrations_run_once_and_all_or_not_at_all(store, location, monkeypatch):
    def add_column(operations):
        operations.add_column("pegboard_threads", sa.Column("colour", sa.Text, server_default="red"))

    store.threads.claim("t", user=None, title="Kept")
    steps = migrations.STEPS

    monkeypatch.setattr(migrations, "STEPS", [*steps, add_column, lambda operations: operations.drop_table("absent")])
    with pytest.raises(StoreError, match="absent"):
        Store(location).threads.list()
    monkeypatch.setattr(migrations, "STEPS", [*steps, add_column])
    for _ in range(2):
        with Store(location) as later:
            assert later.database.rows(sa.text("SELECT title, colour FROM pegboard_threads")) == [("Kept", "red")]
