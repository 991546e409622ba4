"""Opening a store, sharing it, and what happens when its disk or server fails."""

import os
import sqlite3
import stat
import subprocess
import sys
import threading
from contextlib import closing
from unittest import mock

import pytest
import sqlalchemy as sa
from langgraph.graph import MessagesState, StateGraph

from pegboard.errors import ConfigError, MissingExtraError, StoreError
from pegboard.store import Store, database
from pegboard.store.checkpoints import checkpointer
from pegboard.tools.result import ToolResult
from support.databases import PASSWORD
from support.outside import free_port
from support.stores import on_thread, record_run

pytestmark = pytest.mark.slow


CALL = {"user": None, "thread": "t", "tool": "send", "arguments": {}}
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX")


def python(code, *arguments):
    done = subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_default_is_the_variable_or_else_a_file_at_home(home, tmp_path, monkeypatch):
    assert Store().path == home / "pegboard.db"
    monkeypatch.setenv("PEGBOARD_DATABASE_URL", f"sqlite:///{tmp_path}/a b?#%20.db")
    with Store(Store().url) as store:
        store.threads.list()
    assert os.listdir(tmp_path) == ["a b?#%20.db"]  # noqa: PTH208
    with pytest.raises(ConfigError, match="mysql://"):
        Store("mysql://127.0.0.1/db")


def test_a_store_loads_only_what_it_needs(tmp_path):
    code = """
import sys
from pegboard.store import Store
store = Store(sys.argv[1])
print("sqlalchemy" in sys.modules)
store.threads.list()
print({"alembic", "psycopg", "langgraph", "genai_prices"} & set(sys.modules))
"""
    assert python(code, tmp_path / "store.db").split() == ["False", "set()"]


def test_a_closed_store_opens_again():
    for store in (Store(), Store(":memory:")):
        store.journal.begin("k", **CALL)
        store.close()
        assert store.journal.get("k")
        store.close()


@posix
def test_its_files_are_private(tmp_path):
    with Store(tmp_path / "new" / "store.db") as store:
        store.journal.begin("k", **CALL)
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}

    assert modes == {"new": 0o700, "store.db": 0o600, "store.db-wal": 0o600, "store.db-shm": 0o600}


@posix
def test_eight_processes_create_and_use_one_store_at_once(store, location):
    code = """
import multiprocessing, sys
import sqlalchemy.dialects.sqlite, pegboard.store.journal, pegboard.store.trace_writer, pegboard.tracing.context
from pegboard.store import Store
from pegboard.tools.result import ToolResult
from pegboard.tracing import Tracer
if sys.argv[1].startswith("postgres"):
    import psycopg, sqlalchemy.dialects.postgresql

def work(name):
    store = Store(sys.argv[1])
    tracer = Tracer(store)
    start.wait()
    for step in range(25):
        store.threads.claim("shared", user=None, title="")
        for key in (f"{name}-{step}", f"shared-{step}"):
            if store.journal.begin(key, user=None, thread="t", tool="send", arguments={}):
                with tracer.tool_call("send", {}):
                    store.journal.finish(key, ToolResult.of("sent"), known=True)
    tracer.flush()

processes = multiprocessing.get_context("fork")
start = processes.Barrier(8)
workers = [processes.Process(target=work, args=[name]) for name in range(8)]
for worker in workers:
    worker.start()
for worker in workers:
    worker.join()
sys.exit(any(worker.exitcode for worker in workers))
"""
    python(code, location)

    assert list(store.journal.same(**CALL).values()) == [True] * 9 * 25
    assert len(store.traces.list(limit=1000)) == 9 * 25


@posix
def test_a_forked_worker_and_its_parent_both_keep_what_they_write(store, location):
    code = """
import os, sys
from pegboard.store import Store
store = Store(sys.argv[1])
def write(name):
    for step in range(20):
        store.threads.claim(f"{name}-{step}", user=None, title="")
write("before")
parent = os.fork()
write("parent" if parent else "child")
store.close()
if parent:
    assert os.wait()[1] == 0
    write("after")
"""
    python(code, location)

    assert len(store.threads.list()) == 80


@posix
def test_a_full_disk_is_a_clear_error_and_loses_nothing(tmp_path):
    code = """
import resource, sys
from pegboard.errors import StoreError
from pegboard.store import Store
from pegboard.tools.result import ToolResult
store = Store(sys.argv[1])
resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, resource.RLIM_INFINITY))
try:
    while True:
        print(store.results.put(ToolResult.of("x" * 100_000), user=None, thread=None))
except StoreError as error:
    print(error)
resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
print(store.results.put(ToolResult.of("x" * 100_000), user=None, thread=None))
"""
    *saved, error, afterwards = python(code, tmp_path / "store.db").splitlines()

    assert "full" in error and "store.db" in error and "xxx" not in error
    with Store(tmp_path / "store.db") as store:
        assert saved
        assert all(len(store.results.get(id, user=None).text) == 100_000 for id in [*saved, afterwards])


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"Dear diary,\n" * 50,
        lambda data: data[:10_000],
        lambda data: data[:8192].ljust(len(data), b"\xff"),
    ],
    ids=["another kind of file", "cut short", "overwritten"],
)
def test_a_damaged_file_is_named_and_left_alone(tmp_path, damage):
    path = tmp_path / "store.db"
    with Store(path) as store:
        store.journal.begin("k", **CALL)
    path.write_bytes(damaged := damage(path.read_bytes()))

    with Store(path) as store, pytest.raises(StoreError, match=r"store\.db: the file is damaged"):
        store.journal.begin("another", **CALL)
    assert path.read_bytes() == damaged


@pytest.mark.parametrize("name", [".", "file/store.db"])
def test_a_path_that_cannot_be_a_file_is_a_clear_error(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match="Check that"):
        Store(tmp_path / name).threads.list()


def test_a_write_is_synced_to_disk_even_after_one_that_was_not():
    with Store() as store:
        store.database.write(lambda _: None, synced=False)
        full = 2
        assert store.database.write(lambda link: link.exec_driver_sql("PRAGMA synchronous").scalar()) == full


@pytest.mark.parametrize("where", [":memory:", None])
def test_ctrl_c_in_a_statement_loses_nothing(where):
    def interrupted(connection):
        connection.execute(sa.text("DELETE FROM pegboard_journal"))
        with mock.patch.object(connection.dialect, "do_execute", side_effect=KeyboardInterrupt):
            connection.execute(sa.text("DELETE FROM pegboard_threads"))

    with Store(where) as store:
        store.journal.begin("k", **CALL)
        with pytest.raises(KeyboardInterrupt):
            store.database.write(interrupted)
        assert store.journal.get("k") and store.journal.begin("next", **CALL)


def test_a_writer_waits_for_another_programs_lock(tmp_path):
    with Store(tmp_path / "store.db") as store:
        store.threads.list()
        with closing(sqlite3.connect(store.path, check_same_thread=False)) as other:
            other.execute("BEGIN IMMEDIATE")
            assert store.threads.list() == []
            threading.Timer(0.2, other.rollback).start()
            assert store.journal.begin("k", **CALL)


def test_checkpoints_and_traces_go_on_after_a_restart_of_postgres(postgres):
    with Store(postgres.new_database()) as store:
        graph = StateGraph(MessagesState).add_node("restart", lambda _: postgres.restart() or {"messages": "back"})
        graph = graph.set_entry_point("restart").compile(checkpointer(store))
        graph.invoke({"messages": "hello"}, on_thread("t"), durability="sync")
        assert [message.text for message in graph.get_state(on_thread("t")).values["messages"]] == ["hello", "back"]

        postgres.restart()
        assert store.traces.get(record_run(store)).status == "ok"


@pytest.mark.parametrize("crash", [False, True])
def test_a_call_waits_out_a_restart_of_postgres(postgres, crash):
    with Store(postgres.new_database().replace("postgresql:", "postgres:")) as store:
        store.journal.begin("k", **CALL)
        postgres.stop(crash=crash)
        starting = threading.Timer(0.2, postgres.start)
        starting.start()
        store.journal.finish("k", ToolResult.of("sent"), known=True)
        starting.join()

        assert store.journal.get("k").result.text == "sent"


def test_a_write_may_be_sent_when_only_the_answer_to_its_commit_was_lost(postgres, monkeypatch):
    import psycopg

    with Store(postgres.new_database()) as store:
        store.journal.begin("first", **CALL)
        commit = psycopg.Connection.commit

        def commit_and_hang_up(connection):
            monkeypatch.undo()
            commit(connection)
            connection.close()
            raise psycopg.OperationalError("server closed the connection unexpectedly")

        monkeypatch.setattr(psycopg.Connection, "commit", commit_and_hang_up)
        assert store.journal.begin("k", **CALL)
        assert psycopg.Connection.commit is commit
        assert not store.journal.begin("k", **CALL)


def test_a_server_that_cannot_be_used_is_named_without_its_password(postgres, monkeypatch):
    monkeypatch.setattr(database, "FIRST_RETRY_SECONDS", 0)
    for url, cause in [
        (postgres.url().replace(str(postgres.port), str(free_port())), "refused"),
        (postgres.url().replace(PASSWORD, PASSWORD + "x"), "authentication failed"),
        (postgres.url("absent"), "does not exist"),
        (postgres.url() + "?colour=red", "not valid"),
    ]:
        with pytest.raises((StoreError, ConfigError), match=cause) as raised:
            Store(url).threads.list()
        assert "postgresql://127.0.0.1" in str(raised.value)
        assert PASSWORD not in str(raised.value)


def test_postgres_without_its_driver_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(MissingExtraError, match=r"\[postgres\]"):
        Store("postgresql://127.0.0.1/db").threads.list()


def test_a_failed_transaction_leaves_nothing(store):
    def half_done(connection):
        connection.execute(sa.text("DELETE FROM pegboard_journal"))
        connection.execute(sa.text("DELETE FROM no_such_table"))

    store.journal.begin("k", **CALL)
    with pytest.raises(StoreError, match="no_such_table"):
        store.database.write(half_done)
    assert store.journal.get("k")
