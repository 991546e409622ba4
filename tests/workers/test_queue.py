"""The Python side of the queue, with a worker in this process."""

import asyncio
from contextlib import asynccontextmanager
from datetime import date

import pytest
from pydantic import BaseModel

from pegboard import Board, create_agent
from pegboard.agent.turns import Usage
from pegboard.board import Decision
from pegboard.errors import ArgumentError, ConfigError, ModelError, RateLimitError, ThreadError, UnusableModelError
from pegboard.testing import ScriptedModel, call, say
from pegboard.web.resume import resume
from pegboard.workers import Queue, QueueError, make_worker
from pegboard.workers.jobs import stops_every_job
from support.fleet import temporal
from support.notes_server import entry
from support.outside import free_port

pytestmark = [pytest.mark.slow, pytest.mark.anyio]
KEY = "sk-on-the-worker-0123456789"


@pytest.fixture(scope="module")
def notes(tmp_path_factory):
    return tmp_path_factory.mktemp("notes") / "notes.txt"


@pytest.fixture(scope="module")
def board(notes):
    with Board({"notes": entry(notes)}, store=notes.with_name("store.db")) as board:
        yield board


@pytest.fixture
async def queue(address, notes, monkeypatch):
    notes.write_text("")
    monkeypatch.setenv("TEMPORAL_ADDRESS", address)
    return await Queue.connect()


@asynccontextmanager
async def working(queue, board, model, **options):
    async with make_worker(queue, create_agent(ScriptedModel(model), board, checkpointer=True), **options):
        yield


def writer(messages):
    last = messages[-1]
    return call("notes__append", line=last.text) if last.type == "human" else say(last.text)


@asynccontextmanager
async def waiting_tool(board):
    """A read-only tool `wait`, with events for its start and its release."""
    started, released = asyncio.Event(), asyncio.Event()

    async def wait() -> str:
        """Wait."""
        started.set()
        await released.wait()
        return "Waited."

    board.add_tool(wait, read_only=True)
    try:
        yield started, released
    finally:
        board.remove_tool("wait")


async def test_a_thread_has_one_run_at_a_time(queue, board):
    def model(messages):
        return (
            call("wait")
            if messages[-1].type == "human"
            else say(" ".join(m.type for m in messages if m.type != "system"))
        )

    async with waiting_tool(board) as (started, released), working(queue, board, model):
        first = await queue.submit("One")
        await started.wait()
        second = asyncio.create_task(queue.ask("Two", thread=first.thread))
        await asyncio.wait([second], timeout=1)
        released.set()

        assert (await first.result()).answer == "human ai tool"
        assert (await second).answer == "human ai tool ai human ai tool"


async def test_a_pause_holds_no_worker_and_is_answered_once(queue, board, notes):
    async with working(queue, board, writer, concurrency=1):
        paused, other = await queue.ask("a"), await queue.ask("b")
    assert paused.pending[0]["arguments"] == {"line": "a"} and other.pending

    async with working(queue, board, writer):
        answer = {"thread": paused.thread_id, "decisions": [Decision()], "pause": paused.pending[0]["pause"]}
        done = await (await queue.decide(**answer)).result()
        with pytest.raises(ThreadError, match="answered already"):
            await (await queue.decide(**answer)).result()

    assert (done.answer, done.run_id) == ("Saved.", paused.run_id)
    assert notes.read_text() == "a\n"


async def test_the_page_s_answer_goes_to_a_worker(queue, board, notes):
    async def answer(thread, *decisions):
        with Board(store=board.store.url) as pages_board:
            assert [
                event async for event in resume(board.store.threads.get(thread), decisions, pages_board, None)
            ] == []
        return await queue.ask(None, thread=thread, user="ann")

    async with working(queue, board, writer):
        thread = (await queue.ask("a", user="ann")).thread_id
        assert "Saved." in (await answer(thread, Decision(arguments={"line": "b"}))).answer

    assert notes.read_text() == "b\n"
    assert board.store.threads.get(thread).waiting is None


async def test_an_answer_that_fails_puts_the_pause_back(queue, board):
    async with working(queue, board, writer):
        paused = await queue.ask("a")
        shown = board.store.threads.get(paused.thread_id).waiting
        board.store.threads.set_waiting(paused.thread_id, None)
        with pytest.raises(ThreadError, match="needs 1 decision"):
            await (await queue.decide(paused.thread_id, [], pause=shown[0]["pause"])).result()

    assert board.store.threads.get(paused.thread_id).waiting == shown


async def test_a_thread_is_its_user_s(queue, board):
    async with working(queue, board, [say("Hello.")]):
        thread = (await queue.ask("Hi", user="ann")).thread_id
        for question in ("And I?", None):
            with pytest.raises(ThreadError, match="user"):
                await queue.ask(question, thread=thread, user="bob")


async def test_what_should_stop_a_batch_still_does_after_the_way_back(queue, board):
    async with working(queue, board, [UnusableModelError("Wrong key."), RateLimitError("Tomorrow.", 86_400)]):
        for _ in range(2):
            with pytest.raises(ModelError) as caught:
                await queue.ask("Go")
            assert stops_every_job(caught.value)


async def test_no_key_reaches_temporal(queue, board, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", KEY)
    steps = iter([say(f"It is {KEY}"), ValueError(f"Bad {KEY}"), ModelError(f"Refused {KEY}")])

    def model(_):
        if isinstance(step := next(steps), Exception):
            raise step
        return step

    async with working(queue, board, model):
        tickets = [await queue.submit(f"Is it {KEY}?")]
        assert (await tickets[0].result()).answer == "It is [redacted-secret]"
        for kind in (QueueError, ModelError):
            tickets.append(await queue.submit("Go"))
            with pytest.raises(kind, match="redacted"):
                await tickets[-1].result()
    with pytest.raises(ArgumentError, match="secret"):
        await queue.decide("t", [Decision(arguments={"line": KEY})], pause="p")

    for ticket in tickets:
        history = await queue.client.get_workflow_handle(f"pegboard-{ticket.thread}").fetch_history()
        kept = b"".join(event.SerializeToString() for event in history.events)
        assert b"[redacted-secret]" in kept and KEY.encode() not in kept


async def test_what_is_too_large_for_temporal_fails_at_once(queue, board):
    with pytest.raises(QueueError, match="takes up to"):
        await queue.submit("x" * 2_000_000)
    async with working(queue, board, [say("x" * 3_000_000)]):
        with pytest.raises(QueueError, match="too large"):
            await queue.ask("Talk")


async def test_a_cancelled_run_can_go_on(queue, board):
    async with waiting_tool(board) as (started, released), working(queue, board, [call("wait"), say("Done.")]):
        ticket = await queue.submit("Go")
        await started.wait()
        await ticket.cancel()
        with pytest.raises(QueueError, match="was stopped"):
            await ticket.result()
        released.set()

        assert (await queue.ask(None, thread=ticket.thread)).answer == "Done."


@pytest.mark.parametrize("same_store", [True, False])
async def test_a_run_moves_only_to_a_worker_on_its_store(address, board, same_store):
    queue = await Queue.connect(address, namespace="moved")
    async with waiting_tool(board) as (started, released):
        async with working(queue, board, [call("wait")], grace_seconds=0):
            ticket = await queue.submit("Go")
            await started.wait()
        released.set()
        with Board(store="other.db") as other:
            async with working(queue, board if same_store else other, lambda messages: say(messages[-1].text)):
                if same_store:
                    assert (await ticket.result()).answer == "Waited."
                else:
                    with pytest.raises(ConfigError, match="same PEGBOARD_DATABASE_URL"):
                        await ticket.result()


async def test_a_wrong_setting_is_named(address, queue):
    with pytest.raises(QueueError, match="Cannot reach Temporal"):
        await Queue.connect(f"127.0.0.1:{free_port()}")
    with pytest.raises(QueueError, match="TEMPORAL_NAMESPACE") as caught:
        await (await Queue.connect(address, namespace="missing")).has_workers()
    assert stops_every_job(caught.value)
    with pytest.raises(ConfigError, match="checkpointer=True"):
        make_worker(queue, create_agent(ScriptedModel([]), Board()))


async def test_an_outage_is_one_line_however_many_calls_wait(caplog, capfd):
    with temporal() as (_, address):
        queue = await Queue.connect(address)
    calls = [asyncio.create_task(queue.has_workers()) for _ in range(50)]
    async with asyncio.timeout(30):
        while not caplog.records:
            await asyncio.sleep(0.05)
    await asyncio.sleep(0.5)  # For the other calls' attempts.
    for each in calls:
        each.cancel()
    await asyncio.wait(calls)

    assert caplog.messages == ["Calls to Temporal are failing, and are being tried again."]
    assert capfd.readouterr() == ("", "")


async def test_usage_and_a_structured_value_come_back_from_a_worker(queue, board):
    class Ticket(BaseModel):
        """A support ticket."""

        due: date

    reply = call("Ticket", due="2030-01-02")
    reply.usage_metadata = {"input_tokens": 20, "output_tokens": 5, "total_tokens": 25}

    async with make_worker(
        queue, create_agent(ScriptedModel([reply]), board, response_format=Ticket, checkpointer=True)
    ):
        outcome = await queue.ask("File it")

    assert (outcome.usage, outcome.structured) == (Usage(20, 5), {"due": "2030-01-02"})
