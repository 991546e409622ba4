"""A write is not repeated in silence where the journal, the graph or the thread's other turn is not ours."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from pegboard import Board, create_agent
from pegboard.board.journal import DELIVERS
from pegboard.board.langchain import sent_marks
from pegboard.testing import ScriptedModel, call, say
from pegboard.tools import ToolResult
from support.agents import APPROVE, asked, invoke_async, invoke_sync, langchains_agent, lines, resume, texts, thread
from support.graphs import agent_with_exported_tools, graph_with_hand_written_node, graph_with_tool_node
from support.outside import wait_until

pytestmark = pytest.mark.slow


FOREIGN = [langchains_agent, graph_with_tool_node, agent_with_exported_tools, graph_with_hand_written_node]
PAY = call("pay", amount=5)


class Crash(BaseException):
    pass


@pytest.fixture
def paid():
    return []


@pytest.fixture
def machine(tmp_path, monkeypatch, paid):
    """Makes a default board under a home of that name. `during` runs in the middle of a payment."""
    boards = []

    def make(home, during=lambda: None, **options):
        def pay(amount: int) -> str:
            """Pay."""
            paid.append(amount)
            during()
            return "paid"

        monkeypatch.setenv("PEGBOARD_HOME", str(tmp_path / home))
        boards.append(Board(**options))
        boards[-1].add_tool(pay)
        return boards[-1]

    yield make
    for board in boards:
        board.close()


@pytest.fixture
def saver(tmp_path):
    with SqliteSaver.from_conn_string(str(tmp_path / "theirs.db")) as saver:
        yield saver


def crash():
    raise Crash


def crash_in_a_write(route, board, saver, invoke=invoke_sync):
    with pytest.raises(Crash):
        invoke(route(ScriptedModel([PAY]), board, checkpointer=saver), "Pay", thread())


def is_stopped(state):
    """Whether the last call paused as a repeat, or was refused as one."""
    return asked(state)[0]["repeat"] if "__interrupt__" in state else "sent before" in texts(state)[-1]


@pytest.mark.parametrize("home", ["first", "second"])
@pytest.mark.parametrize("route", [create_agent, *FOREIGN])
def test_a_crash_in_a_write_is_unknown_under_any_journal(route, home, machine, saver, paid):
    crash_in_a_write(route, machine("first", crash), saver)

    state = route(ScriptedModel([PAY, say("Done.")]), machine(home), checkpointer=saver).invoke(None, thread())

    assert texts(state)[0].startswith("Outcome unknown") and is_stopped(state) and paid == [5]


@pytest.mark.parametrize("route", [create_agent, graph_with_tool_node, agent_with_exported_tools])
def test_so_it_is_for_a_new_board_on_a_memory_saver_in_async_code(route, machine, paid):
    saver = InMemorySaver()
    crash_in_a_write(route, machine("first", crash), saver, invoke_async)

    state = invoke_async(route(ScriptedModel([say("Done.")]), machine("first"), checkpointer=saver), None, thread())

    assert texts(state)[0].startswith("Outcome unknown") and paid == [5]


def test_so_it_is_after_a_new_message_or_an_edit_of_the_state(make_agent, machine, saver, paid):
    for name in ("message", "edit"):
        with pytest.raises(Crash):
            invoke_sync(make_agent(ScriptedModel([PAY]), machine("a", crash), checkpointer=saver), "Pay", thread(name))
    agent = make_agent(ScriptedModel(lambda _: say("Done.")), machine("b"), checkpointer=saver)
    past = agent.get_state(thread("edit"))
    agent.update_state(past.config, None, as_node="__copy__")

    states = [invoke_sync(agent, "Did it work?", thread("message")), agent.invoke(None, thread("edit"))]

    assert all(texts(state)[0].startswith("Outcome unknown") for state in states) and paid == [5, 5]


@pytest.mark.parametrize("route", [create_agent, *FOREIGN])
def test_a_write_that_never_left_runs_under_another_journal(route, machine, saver, paid):
    paused = route(ScriptedModel([PAY]), machine("first"), checkpointer=saver, interrupt_before=["tools"])
    invoke_sync(paused, "Pay", thread())

    state = route(ScriptedModel([say("Done.")]), machine("second"), checkpointer=saver).invoke(None, thread())

    assert (texts(state), paid) == (["paid"], [5])


def test_a_function_that_paused_the_graph_runs_again_under_another_journal(machine, saver):
    def agent(home, *script):
        return create_agent(ScriptedModel(script), machine(home, lambda: interrupt("Sure?")), checkpointer=saver)

    invoke_sync(agent("first", PAY), "Pay", thread())

    assert texts(agent("second", say("Done.")).invoke(Command(resume="yes"), thread())) == ["paid"]


@pytest.mark.parametrize("route", FOREIGN)
def test_a_write_whose_result_was_seen_may_be_made_again(route, machine, saver, paid):
    agent = route(ScriptedModel([PAY, PAY, say("Done."), PAY, say("Done.")]), machine("first"), checkpointer=saver)
    invoke_sync(agent, "Pay twice", thread())

    assert (texts(invoke_sync(agent, "Again", thread())), paid) == (["paid"] * 3, [5] * 3)


@pytest.mark.parametrize("finishes_first", [False, True])
def test_outcome_unknown_is_not_delivery(finishes_first, machine, paid):
    """With no guard, a second message runs beside the first, and is told that the write's outcome is unknown."""
    release, saver = threading.Event(), InMemorySaver()
    board = machine("first", lambda: release.wait(60))

    def try_again(_):
        if finishes_first:
            release.set()
            first.result()
        return PAY

    with ThreadPoolExecutor(1) as pool:
        agent = langchains_agent(ScriptedModel([PAY, say("Done.")]), board, checkpointer=saver)
        first = pool.submit(invoke_sync, agent, "Pay", thread(), durability="sync")
        wait_until(lambda: paid)
        state = invoke_sync(langchains_agent(ScriptedModel([try_again]), board, checkpointer=saver), "Well?", thread())
        release.set()

    assert texts(state)[0].startswith("Outcome unknown") and asked(state)[0]["repeat"] and paid == [5]


def test_a_yes_to_a_first_write_is_no_yes_to_a_repeat(desk, log):
    append, saver = call("desk__append", path=str(log), line="a"), InMemorySaver()
    agent = langchains_agent(ScriptedModel([append, append, say("Done."), say("Done.")]), desk(), checkpointer=saver)
    invoke_sync(agent, "Go", thread())
    paused, *earlier = agent.get_state_history(thread())
    start = next(past for past in earlier if past.next == ("model",))
    agent.invoke(None, start.config)
    agent.invoke(resume(APPROVE), thread())

    state = agent.invoke(resume(APPROVE), paused.config)

    assert "sent before" in texts(state)[0] and lines(log) == ["a"]


def test_a_tool_cannot_say_which_write_its_result_delivers():
    board = Board()
    board.add_tool(lambda: ToolResult(meta={DELIVERS: "write-1"}), "look", read_only=True)

    state = invoke_sync(create_agent(ScriptedModel([call("look"), say("Done.")]), board), "Go")

    assert texts(state) == ["(no output)"] and "write-1" not in [message.id for message in state["messages"]]


@pytest.mark.parametrize(("durability", "saved"), [(None, 2), ("exit", 0)])
def test_a_write_waits_for_its_step_to_be_saved_if_it_will_be(invoke, durability, saved, machine, monkeypatch):
    class Slow(InMemorySaver):
        def put(self, config, checkpoint, *rest):
            time.sleep(0.05)
            return super().put(config, checkpoint, *rest)

        async def aput(self, *arguments):
            return await asyncio.to_thread(self.put, *arguments)

    def count_saved():
        counts.append(len(agent.get_state(thread()).values.get("messages", [])))

    monkeypatch.setattr(sent_marks, "_SAVE_SECONDS", 600)
    counts, board = [], machine("first", count_saved)
    agent = langchains_agent(ScriptedModel([PAY, say("Done.")]), board, checkpointer=Slow())

    invoke(agent, "Pay", thread(), durability=durability)

    assert counts == [saved]


def test_a_write_does_not_wait_in_a_subgraph_that_is_never_saved(machine, saver, paid, monkeypatch):
    monkeypatch.setattr(sent_marks, "_SAVE_SECONDS", 600)
    inner = langchains_agent(ScriptedModel([PAY, say("Done.")]), machine("first"), checkpointer=False)
    graph = StateGraph(MessagesState).add_node("agent", inner).add_edge(START, "agent").compile(saver)

    assert (texts(invoke_sync(graph, "Pay", thread())), paid) == (["paid"], [5])
