"""One turn at a time on a thread, on every way in and out."""

import asyncio
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import anyio
import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint
from langgraph.checkpoint.base.id import UUID
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver

from pegboard import Board, create_agent, guard
from pegboard.agent import invocation
from pegboard.agent.fenced_saver import FencedSaver
from pegboard.agent.turns import run_turn
from pegboard.errors import ThreadBusyError, ThreadError
from pegboard.store import leases
from pegboard.store.checkpoints import checkpointer
from pegboard.testing import ScriptedModel, call, say
from support.agents import answer, invoke_async, invoke_sync, langchains_agent, texts, thread
from support.graphs import as_node
from support.outside import wait_until

pytestmark = pytest.mark.slow


GO = {"messages": "two"}


def recall(sent):
    return say(" ".join(message.text for message in sent if message.type == "human"))


class Gate:
    """A model that stops at its first request until it is let through."""

    def __init__(self, then=recall):
        self.reached, self.open, self._then = threading.Event(), threading.Event(), then

    def __call__(self, sent):
        if not self.reached.is_set():
            self.reached.set()
            assert self.open.wait(60)
        return self._then(sent)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def board():
    with Board(store="store.db") as board:
        yield board


@pytest.fixture(params=[create_agent, langchains_agent, as_node])
def guarded(request, board):
    return lambda model, saver=None: guard(
        request.param(ScriptedModel(model), board, checkpointer=saver or checkpointer(board.store)), board
    )


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as pool:
        yield pool


async def drain(parts):
    return [part async for part in parts]


@pytest.mark.parametrize("in_memory", [False, True])
def test_every_way_in_is_refused_while_a_turn_runs_and_changes_nothing(guarded, pool, invoke, in_memory):
    saver, gate = InMemorySaver() if in_memory else None, Gate()
    first = pool.submit(invoke, guarded(gate, saver), "one", thread())
    assert gate.reached.wait(60)
    other = guarded(recall, saver).with_config(tags=["a copy"])
    ways = [
        lambda: other.invoke(GO, thread()),
        lambda: other.invoke(None, thread()),
        lambda: other.with_config(thread()).invoke(GO),
        lambda: other.invoke(GO, {"thread_id": "t"}),
        lambda: next(other.stream(GO, thread())),
        lambda: other.batch([GO], thread()),
        lambda: other.update_state(thread(), GO),
        lambda: asyncio.run(other.ainvoke(GO, thread())),
        lambda: asyncio.run(other.abatch([GO], thread())),
        lambda: asyncio.run(drain(other.astream_events(GO, thread()))),
        lambda: asyncio.run(other.aupdate_state(thread(), GO)),
    ]
    try:
        for way in ways:
            with pytest.raises(ThreadBusyError, match="busy"):
                way()
        assert answer(invoke(other, "elsewhere", thread("u"))) == "elsewhere"
    finally:
        gate.open.set()

    assert answer(first.result()) == "one"
    assert answer(invoke(other, "three", thread())) == "one three"


def test_stream_turn_is_refused_too_and_leaves_no_run(pool):
    with Board(store="store.db", trace=True) as board:
        agent = create_agent(ScriptedModel(gate := Gate()), board, checkpointer=True)
        first = pool.submit(invoke_sync, agent, "one", thread())
        assert gate.reached.wait(60)

        with pytest.raises(ThreadBusyError):
            asyncio.run(run_turn(agent, "two", thread="t"))

        gate.open.set()
        first.result()
        board.tracer.flush()
        assert [run.question for run in board.store.traces.list()] == ["one"]


def test_boards_that_share_a_store_share_the_threads_of_another_checkpointer(pool):
    def agent(model, link):
        return create_agent(ScriptedModel(model), Board(), checkpointer=SqliteSaver(link))

    def connect():
        return closing(sqlite3.connect("own.db", check_same_thread=False))

    with connect() as one, connect() as two:
        first = pool.submit(invoke_sync, agent(gate := Gate(), one), "one", thread())
        assert gate.reached.wait(60)
        with pytest.raises(ThreadBusyError):
            invoke_sync(agent(recall, two), "two", thread())
        gate.open.set()
        first.result()

        assert answer(invoke_sync(agent(recall, two), "three", thread())) == "one three"


def test_an_error_or_a_closed_stream_frees_the_thread(guarded, invoke):
    agent = guarded([TimeoutError(), recall])
    with pytest.raises(TimeoutError):
        invoke(agent, "one", thread())
    for _ in agent.stream(GO, thread(), stream_mode="values"):
        break

    assert answer(invoke(agent, "three", thread())).endswith("three")


@pytest.mark.anyio
@pytest.mark.parametrize("how", ["cancel", "twice", "scope", "break", "not awaited"])
async def test_a_new_message_can_follow_a_stop_at_once(guarded, board, how):
    reached = asyncio.Event()

    @board.tool(read_only=True)
    async def wait() -> str:
        """Wait."""
        reached.set()
        await asyncio.sleep(60)

    agent = guarded(lambda sent: say("Done.") if sent[-1].text == "two" else call("wait"))
    if how == "break":
        async for _ in agent.astream({"messages": "one"}, thread(), stream_mode="values"):
            break
    elif how == "scope":
        async with anyio.create_task_group() as group:
            group.start_soon(agent.ainvoke, {"messages": "one"}, thread())
            await reached.wait()
            group.cancel_scope.cancel()
    else:
        task = asyncio.create_task(agent.ainvoke({"messages": "one"}, thread()))
        await reached.wait()
        task.cancel()
        if how == "twice":
            await asyncio.sleep(0)
            task.cancel()
        if how != "not awaited":
            await asyncio.wait([task])
            assert task.cancelled()
            assert not board.store.leases.is_held("t")

    assert answer(await agent.ainvoke(GO, thread())) == "Done."


@pytest.mark.anyio
async def test_a_cancel_at_any_moment_frees_the_thread(board):
    agent = create_agent(ScriptedModel(recall), board, checkpointer=True)
    await agent.ainvoke(GO, thread())
    for delay in range(0, 40, 2):
        with anyio.move_on_after(delay / 1000):
            await agent.ainvoke(GO, thread())
        assert not board.store.leases.is_held("t")


@pytest.mark.parametrize("ours", [True, False])
def test_a_turn_that_was_taken_over_saves_nothing_more(board, pool, ours):
    paid = []
    board.add_tool(lambda: paid.append(1), "pay", description="Pay.")
    with closing(sqlite3.connect("own.db", check_same_thread=False)) as link:
        saver, gate = ours or SqliteSaver(link), Gate(lambda sent: call("pay"))
        stalled = pool.submit(
            invoke_sync, create_agent(ScriptedModel(gate), board, checkpointer=saver), "one", thread()
        )
        assert gate.reached.wait(60)
        board.store.leases.revoke("t")
        agent = create_agent(ScriptedModel(recall), board, checkpointer=saver)
        invoke_sync(agent, "two", thread())
        before = list(agent.checkpointer.list(thread()))

        gate.open.set()

        with pytest.raises(ThreadBusyError, match="lost"):
            stalled.result()
        assert (list(agent.checkpointer.list(thread())), paid) == (before, [])


def test_a_turn_that_was_taken_over_starts_no_further_write(guarded, board, invoke):
    paid = []

    @board.tool
    def pay(amount: int) -> str:
        """Pay."""
        paid.append(amount)
        board.store.leases.revoke("t")
        return "Paid."

    with pytest.raises(ThreadBusyError):
        invoke(guarded([[call("pay", amount=1), call("pay", amount=2)]]), "Go", thread())

    assert paid == [1]


@pytest.fixture
def short_leases(monkeypatch):
    monkeypatch.setattr(leases, "SECONDS", 0.9)
    monkeypatch.setattr(invocation, "STALLED_SECONDS", 1.2)


@pytest.mark.usefixtures("short_leases")
def test_a_stream_that_is_neither_read_nor_closed_is_taken_over(board):
    agent = create_agent(ScriptedModel(recall), board, checkpointer=True)
    forgotten = agent.stream({"messages": "one"}, thread(), stream_mode="values")
    next(forgotten)

    wait_until(lambda: not board.store.leases.is_held("t"))

    assert answer(invoke_sync(agent, "two", thread())).endswith("two")
    with pytest.raises(ThreadBusyError):
        list(forgotten)


@pytest.mark.usefixtures("short_leases")
@pytest.mark.parametrize("blocks_the_loop", [False, True])
def test_a_slow_turn_keeps_its_thread_unless_its_event_loop_is_stuck(board, blocks_the_loop):
    held = []

    @tool
    async def wait() -> str:
        """Wait."""
        time.sleep(3) if blocks_the_loop else await asyncio.sleep(3)
        held.append(board.store.leases.is_held("t"))
        return "Waited."

    agent = create_agent(ScriptedModel([call("wait"), say("Done.")]), board, tools=[wait], checkpointer=True)

    assert (answer(invoke_async(agent, "Go", thread())), held) == ("Done.", [not blocks_the_loop])


@pytest.mark.parametrize("config", [None, thread(), thread("own")], ids=["inherited", "same thread", "own thread"])
def test_a_sub_agent_runs_under_its_callers_hold(board, invoke, config):
    inner = create_agent(ScriptedModel([say("Inner.")]), board, checkpointer=True)

    @tool
    def delegate() -> str:
        """Delegate."""
        return f"{answer(inner.invoke({'messages': 'Help'}, config))} {board.store.leases.is_held('t')}"

    outer = create_agent(ScriptedModel([call("delegate"), say("Done.")]), board, tools=[delegate], checkpointer=True)

    assert texts(invoke(outer, "Go", thread())) == ["Inner. True"]
    assert not any(map(board.store.leases.is_held, ["t", "own"]))


def saver_with_a_checkpoint_from(seconds_ahead):
    checkpoint = empty_checkpoint()
    ticks = f"{UUID(checkpoint['id']).time + int(seconds_ahead * 10**7):015x}"
    checkpoint["id"] = f"{ticks[:8]}-{ticks[8:12]}-6{ticks[12:]}{checkpoint['id'][18:]}"
    saver = InMemorySaver()
    saver.put({"configurable": {"thread_id": "t", "checkpoint_ns": ""}}, checkpoint, {"step": 0}, {})
    return saver


def test_a_checkpointer_that_orders_by_clocks_is_refused_a_turn_that_it_would_lose(board):
    agent = create_agent(ScriptedModel(recall), board, checkpointer=saver_with_a_checkpoint_from(130))

    with pytest.raises(ThreadError, match=r"1\d\d s ahead"):
        invoke_sync(agent, "one", thread())


def test_a_turn_waits_for_a_clock_that_is_a_little_behind(board):
    agent = create_agent(ScriptedModel([say("Kept.")]), board, checkpointer=saver_with_a_checkpoint_from(1))

    invoke_sync(agent, "one", thread())

    assert answer(agent.get_state(thread()).values) == "Kept."


def test_a_turns_checkpointer_passes_on_all_that_a_running_graph_uses():
    """This fails when LangGraph gives checkpointers another method."""
    unused = {"delete_thread", "delete_for_runs", "copy_thread", "prune", "get"}
    left = {name for name in vars(BaseCheckpointSaver) if name not in vars(FencedSaver) and not name.startswith("_")}

    assert left == {"serde", "config_specs", *unused, *(f"a{name}" for name in unused)}


@pytest.mark.anyio
async def test_an_agent_that_a_tool_leaves_in_the_background_can_write_after_the_turn(desk, log):
    board = desk({"allow": ["*"]})
    script = [call("desk__append", path=str(log), line="late"), say("Done.")]
    worker, ended, jobs = create_agent(ScriptedModel(script), board, checkpointer=True), asyncio.Event(), []

    async def work():
        await ended.wait()
        return await worker.ainvoke({"messages": "Work"}, thread("job"))

    async def start() -> str:
        """Start a job."""
        jobs.append(asyncio.create_task(work()))
        return "Started."

    agent = create_agent(ScriptedModel([call("start"), say("Started.")]), board, tools=[start], checkpointer=True)
    await agent.ainvoke({"messages": "Go"}, thread())
    ended.set()

    assert (await jobs[0])["messages"][2].text == "added late"


def test_a_thread_that_is_deleted_during_a_turn_stays_deleted(board, invoke):
    def delete(_):
        board.store.threads.delete("gone")
        return say("Done.")

    agent = create_agent(ScriptedModel([delete]), board, checkpointer=True)

    with pytest.raises(ThreadBusyError, match="deleted"):
        invoke(agent, "Private", thread("gone"))
    assert not agent.get_state(thread("gone")).values
