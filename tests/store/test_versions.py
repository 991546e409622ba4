import asyncio
import gzip
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import psycopg
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from langgraph.types import Command

from pegboard import Board, Decision, __version__, create_agent
from pegboard.agent.turns import run_turn
from pegboard.errors import StoreError, ThreadError
from pegboard.store import JournalEntry, Store, migrations, schema
from pegboard.store.checkpoints import checkpointer
from pegboard.testing import ScriptedModel, call, say
from pegboard.tools.result import ToolResult
from support.agents import lines, results
from support.release_server import ENTRY, LARGE, WEI, variables
from support.stores import contents, echo_graph, on_thread

pytestmark = pytest.mark.slow


RELEASES = Path(__file__).with_name("releases")
VERSIONS = sorted({"0.1.0", __version__, *(path.name.removesuffix(".db.gz") for path in RELEASES.glob("*.db.gz"))})


@pytest.fixture(params=VERSIONS)
def old(request, location, tmp_path, monkeypatch):
    """Where a store is that a release wrote, on each database."""
    for name, value in variables(tmp_path).items():
        monkeypatch.setenv(name, value)
    ending = "sql" if location.startswith("postgresql") else "db"
    data = gzip.decompress((RELEASES / f"{request.param}.{ending}.gz").read_bytes())
    if ending == "sql":
        with psycopg.connect(location) as connection:
            connection.execute(data)
    else:
        Path(location).write_bytes(data)
    return location


def differences(connection):
    """How the tables differ from the schema, which does not describe the search index."""
    options = {"include_name": lambda name, *_: not (name or "").startswith("pegboard_search")}
    return compare_metadata(MigrationContext.configure(connection, opts=options), schema.metadata)


def test_a_store_from_any_release_opens_whole(old):
    with Store(old) as store:
        assert store.database.read(differences) == []
        assert [(each.id, each.user, each.title) for each in store.threads.list()] == [
            *((name, "ann", name) for name in ("wei", "large", "always", "waiting", "unknown")),
            ("paused", None, "Go"),
            ("greeting", "ann", "Héllo"),
        ]
        assert store.threads.get("paused").waiting == [{"tool": "send", "arguments": {"to": "bob"}}]
        assert store.journal.get("finished") == JournalEntry(ToolResult.of("sent", {"id": 7}), True)
        same = store.journal.same(user="ann", thread="greeting", tool="send", arguments={"to": "unfinished"})
        assert same == {"unfinished": False}
        assert store.approvals.has("fingerprint", user="ann")
        stored = {row.thread: store.results.get(row.id, user=row.user) for row in contents(store)["pegboard_results"]}
        assert (stored["paused"].text, stored["large"].text) == ("a\0b" * 1000, LARGE)
        assert [run.answer for run in store.traces.list(thread="always")] == ["Noted."]
        assert store.traces.totals(search="héllo FORECAST gpt-4o ann").runs == 1
        run = store.traces.get("first")
        assert (run.question, run.answer, run.input_tokens) == ("Héllo", "Sunny.", 1000)
        assert run.spans[-1].attributes["gen_ai.tool.call.arguments"] == {"city": "Oslo"}

        state = echo_graph(checkpointer(store)).invoke({"messages": "again"}, on_thread("greeting"))
        assert [message.content for message in state["messages"]] == ["héllo", "HÉLLO", "again", "AGAIN"]
        state = echo_graph(checkpointer(store), pause=True).invoke(Command(resume="!"), on_thread("paused"))
        assert state["messages"][-1].content == "GO!"


@pytest.mark.parametrize("old", VERSIONS[1:], indirect=True)
def test_tokens_evaluations_and_long_threads_open_whole(old):
    with Store(old) as store:
        [token], [evaluation] = store.tokens.list(), store.evaluations.list()
        messages = echo_graph(checkpointer(store)).get_state(on_thread("long")).values["messages"]

        assert (token.user, token.groups) == ("ann", ("eng",))
        assert [(model.name, model.passed, model.total) for model in evaluation.models] == [("gpt-4o", 1, 1)]
        assert [message.content for message in messages[:300]] == [str(number) for number in range(300)]


def test_the_threads_of_any_release_go_on(old, tmp_path):
    with Board({"shop": ENTRY}, store=old) as board:
        board.add_tool(lambda: pytest.fail("Sent twice."), "transfer", description="Transfer.")
        ann = board.for_user("ann")

        def turn(thread, script, question=None, view=ann, **options):
            agent = create_agent(ScriptedModel(script), board, checkpointer=True)
            return asyncio.run(run_turn(agent, question, thread=thread, board=view, **options))

        def echo(sent):
            return say(" | ".join(message.text for message in sent if message.type != "system"))

        with pytest.raises(ThreadError, match="owner"):
            turn("waiting", [], decisions=[Decision()], view=board.for_user("bob"))
        [request] = board.store.threads.get("waiting").waiting
        assert "ordered tea" in turn("waiting", [echo], decisions=[Decision()], pause=request["pause"]).answer

        assert "Noted." in turn("always", [call("shop__note", text="again"), echo], "More").answer
        [request] = turn("unknown", [call("shop__pay_and_die")], "Try again").pending
        assert request["repeat"]
        assert str(WEI) in turn("wei", [echo], "Well?").answer
        assert lines(tmp_path / "shop.log") == ["order tea", "note again"]


def test_a_turn_that_broke_off_after_a_large_integer_can_be_finished(old):
    with Board(store=old) as board:
        board.add_tool(lambda: pytest.fail("Sent twice."), "transfer", description="Transfer.")
        agent = create_agent(ScriptedModel([say("Sent.")]), board.for_user("ann"), checkpointer=True)

        [result] = results(agent.invoke(None, on_thread("wei")))

        assert result.artifact == {"structured_content": {"wei": WEI}}


def test_several_processes_may_be_the_first_to_open_it(old):
    opener = "import sys, alembic.operations; from pegboard.store import Store; threads = Store(sys.argv[1]).threads; "
    command = [sys.executable, "-c", opener + "print(flush=True); input(); print(len(threads.list()))", old]
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        processes = [stack.enter_context(subprocess.Popen(command, **pipes, bufsize=0)) for _ in range(3)]
        for process in processes:
            process.stdout.readline()
        for process in processes:
            process.stdin.write(b"\n")

        assert [process.stdout.read().strip() for process in processes] == [b"7"] * 3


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
