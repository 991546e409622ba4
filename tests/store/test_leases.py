"""A thread's lease, among real processes on both databases."""

import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest import mock

import pytest

from pegboard import Board, create_agent
from pegboard.errors import ThreadBusyError
from pegboard.store import Store, leases, schema
from pegboard.testing import ScriptedModel, say
from support.agents import answer, invoke_sync, thread
from support.outside import wait_until

pytestmark = pytest.mark.slow


HOLDER = """
import sys
from pegboard.errors import ThreadBusyError
from pegboard.store import Store, engines, leases

leases.SECONDS, engines.IDLE_SECONDS = float(sys.argv[2]), 1
store = Store(sys.argv[1])
lease = store.leases.take("t")

def stall(connection):
    lease.fence(connection)
    if not stalled:
        stalled.append(print("held", flush=True))
        input()

stalled = []
try:
    if sys.argv[3] == "in a transaction":
        store.database.write(stall)
    else:
        print("held", flush=True)
        input()
        store.database.write(lease.fence)
    print("wrote")
except ThreadBusyError:
    print("lost")
"""


@contextmanager
def holder(location, seconds, where="idle"):
    command = [sys.executable, "-c", HOLDER, location, str(seconds), where]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "held\n"
            yield process
        finally:
            process.kill()


def take_when_free(store):
    taken = []
    wait_until(lambda: taken.append(store.leases.take("t")) or taken[-1])
    return taken[-1]


def test_of_many_that_ask_at_once_one_gets_the_lease(store, location):
    stores, together = [Store(location) for _ in range(6)], threading.Barrier(6)

    def take(each):
        together.wait(30)
        return each.leases.take("t")

    with ThreadPoolExecutor(6) as pool:
        for _ in range(10):
            [lease] = filter(None, list(pool.map(take, stores)))
            lease.release()
    for each in stores:
        each.close()


def test_a_live_holder_keeps_its_thread_and_a_killed_one_frees_it(store, location):
    with holder(location, 2) as process:
        first = store.leases.find("t").expires
        wait_until(lambda: store.leases.find("t").expires > first + 2)
        assert store.leases.take("t") is None

        process.kill()

        take_when_free(store).release()


def test_on_sqlite_a_killed_holder_is_not_waited_for(tmp_path):
    with Store(tmp_path / "store.db") as store, holder(str(store.path), 50) as process:
        process.kill()
        process.wait()

        store.leases.take("t").release()


def test_a_stalled_holder_is_taken_over_and_then_cannot_write(store, location):
    with holder(location, 1.5) as process:
        # With SQLite's write lock held here, the holder cannot be stopped while it has it.
        store.database.write(lambda _: (process.send_signal(signal.SIGSTOP), time.sleep(0.1)))
        lease = take_when_free(store)
        process.send_signal(signal.SIGCONT)

        assert process.communicate("\n")[0] == "lost\n"
        lease.check()
        lease.release()


def test_on_postgres_a_holder_that_stalls_in_a_transaction_is_taken_over_too(empty_postgres):
    with Store(empty_postgres) as store, holder(empty_postgres, 1.5, "in a transaction") as process:
        process.send_signal(signal.SIGSTOP)
        lease = take_when_free(store)
        process.send_signal(signal.SIGCONT)

        assert process.communicate("\n")[0] == "lost\n"
        lease.release()


def test_an_expired_lease_that_no_one_took_is_still_good(store):
    lease = store.leases.take("t")
    store.database.change(schema.leases.update().values(expires=0))

    lease.check()

    assert store.leases.take("t") is None
    lease.release()


def test_releasing_a_lost_lease_leaves_the_new_one(store):
    lost = store.leases.take("t")
    store.database.change(schema.leases.update().values(expires=0))
    new = store.leases.take("t")

    with pytest.raises(ThreadBusyError):
        lost.check()
    lost.release()

    new.check()
    new.release()


def test_a_dead_holders_lease_is_cut_short_if_the_databases_clock_was_set_back(store):
    row = {"thread": "t", "token": "x", "host": "elsewhere", "pid": 1, "expires": time.time() + 3600}
    store.database.change(schema.leases.insert().values(row))

    assert store.leases.take("t") is None
    assert store.leases.find("t").seconds_left <= leases.SECONDS + 0.01


@contextmanager
def clock_ahead(seconds):
    """As on another machine. LangGraph never lets its ids go back within a process, so its memory of them is reset."""
    with (
        mock.patch("time.time", lambda now=time.time: now() + seconds),
        mock.patch("time.time_ns", lambda now=time.time_ns: now() + seconds * 10**9),
        mock.patch("langgraph.checkpoint.base.id._last_v6_timestamp", None),
    ):
        yield


def test_a_machine_whose_clock_is_ahead_cannot_take_a_held_thread(store):
    lease = store.leases.take("t")
    with clock_ahead(3600):
        assert store.leases.take("t") is None
    lease.release()


def test_the_order_of_a_thread_does_not_depend_on_clocks(location):
    def recall(sent):
        return say(" ".join(message.text for message in sent if message.type == "human"))

    with Board(store=location) as board:
        agent = create_agent(ScriptedModel(recall), board, checkpointer=True)
        with clock_ahead(120):
            invoke_sync(agent, "one", thread())
        invoke_sync(agent, "two", thread())

        assert answer(invoke_sync(agent, "three", thread())) == "one two three"
        history = list(agent.get_state_history(thread()))
        steps = [each.metadata["step"] for each in history]
        assert steps == sorted(steps, reverse=True)
        assert [each.metadata["step"] for each in agent.get_state_history(thread(), before=history[2].config)] == steps[
            3:
        ]


def test_on_postgres_neither_does_the_order_of_threads(empty_postgres):
    with Store(empty_postgres) as store:
        with clock_ahead(120):
            store.threads.claim("earlier", user=None)
        store.threads.claim("later", user=None)

        assert store.threads.latest().id == "later"
