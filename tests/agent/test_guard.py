"""A user's thread in a graph that is not Pegboard's."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.graph import MessagesState, StateGraph
from pydantic import BaseModel

from pegboard import Board, BoardMiddleware, create_agent, guard
from pegboard.errors import ConfigError, ThreadError
from pegboard.store.checkpoints import checkpointer
from pegboard.testing import ScriptedModel, call, say
from support.agents import APPROVE, answer, invoke_sync, langchains_agent, lines, resume, thread
from support.graphs import agent_with_exported_tools, as_node


def recall(sent):
    return say(" ".join(message.text for message in sent if message.type == "human"))


def with_tool_node(model, board, checkpointer):
    graph = StateGraph(MessagesState).add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
    graph.add_node("tools", BoardMiddleware(board).tool_node()).set_entry_point("model")
    return graph.add_edge("model", "tools").compile(checkpointer)


def user(board, name):
    return {"context": {"board": board.for_user(name)}} if name else {}


@pytest.fixture(params=["ours", "memory"])
def saver(request, board):
    return checkpointer(board.durable_store()) if request.param == "ours" else InMemorySaver()


@pytest.mark.parametrize("make", [langchains_agent, as_node, with_tool_node])
def test_a_users_view_is_refused_with_no_guard(make, board, invoke):
    graph = make(ScriptedModel([call("desk__process_id")]), board, checkpointer=InMemorySaver())

    with pytest.raises(ConfigError, match=r"pegboard\.guard"):
        invoke(graph, "Hi", thread(), **user(board, "ann"))


def test_a_guard_that_is_not_outermost_or_is_not_told_the_user_does_not_count(board):
    inner = guard(langchains_agent(ScriptedModel(recall), board), board)
    outer = StateGraph(MessagesState).add_node("agent", inner).set_entry_point("agent").compile(InMemorySaver())
    untold = guard(as_node(ScriptedModel(recall), board.for_user("ann"), InMemorySaver()), board)

    with pytest.raises(ConfigError, match="outermost"):
        invoke_sync(outer, "Hi", thread(), **user(board, "ann"))
    with pytest.raises(ConfigError, match="outermost"):
        invoke_sync(untold, "Hi", thread())


@pytest.mark.parametrize("make", [langchains_agent, as_node])
def test_with_no_checkpointer_a_users_view_needs_no_guard(make, board):
    graph = make(ScriptedModel(recall), board, checkpointer=None)

    assert answer(invoke_sync(graph, "Hi", **user(board, "ann"))) == "Hi"


@pytest.mark.parametrize("make", [langchains_agent, as_node, with_tool_node])
@pytest.mark.parametrize(("owner", "other"), [("ann", "bob"), ("ann", None), (None, "bob")])
def test_another_user_is_shown_nothing_and_changes_nothing(make, board, saver, owner, other):
    graph = guard(make(model := ScriptedModel(recall), board, checkpointer=saver), board)
    invoke_sync(graph, "mine", thread(), **user(board, owner))
    earlier = list(graph.get_state_history(thread()))[-2].config
    graph.update_state(thread(), {"messages": [say("Noted.")]})
    before = list(saver.list(thread()))

    for config in (thread(), earlier):
        for start in ({"messages": "theirs"}, None, resume(APPROVE)):
            with pytest.raises(ThreadError, match="owner"):
                next(graph.stream(start, config, stream_mode="values", **user(board, other)))
            with pytest.raises(ThreadError, match="owner"):
                asyncio.run(graph.ainvoke(start, config, **user(board, other)))

    assert (list(saver.list(thread())), len(model.requests)) == (before, 1)
    assert answer(invoke_sync(graph, "still", thread(), **user(board, owner))) == "mine still"


@pytest.mark.parametrize("make", [langchains_agent, as_node])
def test_another_user_cannot_end_a_pause(make, desk, saver, log):
    board = desk()
    model = ScriptedModel([call("desk__append", path=str(log), line="a"), say("Done.")])
    graph = guard(make(model, board, checkpointer=saver), board)
    invoke_sync(graph, "Go", thread(), **user(board, "ann"))

    for start in ("theirs", resume({"type": "reject"})):
        with pytest.raises(ThreadError):
            invoke_sync(graph, start, thread(), **user(board, "bob"))

    assert answer(graph.invoke(resume(APPROVE), thread(), **user(board, "ann"))) == "Done."
    assert lines(log) == ["a"]


def test_a_stranger_does_not_learn_that_a_thread_is_busy(board, saver):
    reached, go_on = threading.Event(), threading.Event()
    model = ScriptedModel(lambda sent: reached.set() or (go_on.wait(60) and say("Done.")))
    graph = guard(as_node(model, board, saver), board)
    with ThreadPoolExecutor() as pool:
        pool.submit(invoke_sync, graph, "mine", thread(), **user(board, "ann"))
        reached.wait(60)
        with pytest.raises(ThreadError) as refusal:
            invoke_sync(graph, "theirs", thread(), **user(board, "bob"))
        go_on.set()

    assert refusal.type is ThreadError


def test_a_thread_that_was_only_seeded_is_its_first_users(board, saver):
    agent = create_agent(ScriptedModel(recall), board, checkpointer=saver)
    agent.update_state(thread(), {"messages": "seed"})

    assert answer(invoke_sync(agent, "mine", thread(), **user(board, "ann"))) == "seed mine"
    with pytest.raises(ThreadError):
        invoke_sync(agent, "theirs", thread(), **user(board, "bob"))


def test_a_thread_that_ran_with_no_guard_is_no_users_until_it_is_given_to_one(board, saver):
    bare = with_tool_node(ScriptedModel(recall), board, saver)
    invoke_sync(bare, "old", thread())

    with pytest.raises(ThreadError):
        invoke_sync(guard(bare, board), "theirs", thread(), **user(board, "bob"))
    board.durable_store().threads.claim("t", user="ann")

    assert answer(invoke_sync(guard(bare, board), "mine", thread(), **user(board, "ann"))) == "old mine"


def test_a_guarded_graph_keeps_its_own_state_and_output():
    class Count(BaseModel):
        messages: int = 0

    graph = StateGraph(Count).add_node("add", lambda state: {"messages": state.messages + 1}).set_entry_point("add")
    graph = guard(graph.compile(InMemorySaver()), Board()).with_config(thread())

    assert graph.invoke({"messages": 1}, version="v2").value == Count(messages=2)


def test_only_a_compiled_graph_can_be_guarded():
    with pytest.raises(ConfigError, match="compile"):
        guard(StateGraph(MessagesState), Board())


async def history_of(graph, config):
    return [state async for state in graph.aget_state_history(config)]


@pytest.mark.parametrize(
    "reach",
    [
        lambda graph: graph.get_state(thread()),
        lambda graph: list(graph.get_state_history(thread())),
        lambda graph: graph.update_state(thread(), {"messages": "More"}),
        lambda graph: asyncio.run(graph.aget_state(thread())),
        lambda graph: asyncio.run(history_of(graph, thread())),
        lambda graph: asyncio.run(graph.aupdate_state(thread(), {"messages": "More"})),
    ],
)
def test_an_agent_on_a_view_reads_and_edits_only_that_users_threads(board, saver, reach):
    boards = board.for_user("ann"), board.for_user("bob"), board
    anns, bobs, applications = (create_agent(ScriptedModel(recall), each, checkpointer=saver) for each in boards)
    invoke_sync(anns, "Hi", thread())

    with pytest.raises(ThreadError, match="not started by this user"):
        reach(bobs)

    assert len(anns.get_state(thread()).values["messages"]) == 2
    assert reach(anns) and reach(applications)


def test_a_thread_that_was_seeded_on_a_view_is_that_users(board, saver):
    anns = create_agent(ScriptedModel(recall), board.for_user("ann"), checkpointer=saver)
    anns.update_state(thread(), {"messages": "Private"})

    with pytest.raises(ThreadError):
        invoke_sync(anns, "Hi", thread(), **user(board, "bob"))
    assert answer(invoke_sync(anns, "Hi", thread())) == "Private Hi"


def test_a_views_exported_tools_need_a_guard_too(board, invoke):
    ann, model = board.for_user("ann"), ScriptedModel([call("desk__process_id")] * 2 + [say("Done.")])
    graph = agent_with_exported_tools(model, ann, checkpointer=InMemorySaver())

    with pytest.raises(ConfigError, match=r"pegboard\.guard"):
        invoke(graph, "Hi", thread("1"))
    assert answer(invoke(guard(graph, ann), "Hi", thread("2"))) == "Done."


@pytest.mark.parametrize("make", [create_agent, langchains_agent])
def test_a_guard_for_a_user_that_the_graph_would_not_run_as_is_refused(make, board):
    graph = make(ScriptedModel(recall), board, checkpointer=InMemorySaver())

    with pytest.raises(ConfigError, match="context="):
        invoke_sync(guard(graph, board.for_user("ann")), "Hi", thread())


def test_an_entrypoint_is_guarded_as_a_node(board):
    agent = create_agent(ScriptedModel(recall), board)

    @entrypoint()
    def flow(state):
        return agent.invoke(state)

    with pytest.raises(ConfigError, match="Make it a node"):
        guard(flow, board)
    graph = StateGraph(MessagesState).add_node("flow", flow).set_entry_point("flow").compile(InMemorySaver())
    assert answer(invoke_sync(guard(graph, board), "Hi", thread(), **user(board, "ann"))) == "Hi"


@pytest.mark.parametrize("make", [langchains_agent, agent_with_exported_tools])
def test_with_no_guard_a_result_that_langgraph_cannot_save_has_text_in_its_artifact(make):
    def balance() -> dict:
        """The balance."""
        return {"wei": 2**100, "coins": 2}

    model = ScriptedModel([call("balance"), say("Done.")])
    (board := Board()).tool(balance)
    graph = make(model, board, checkpointer=InMemorySaver())
    invoke_sync(graph, "Hi", thread())

    result = graph.get_state(thread()).values["messages"][2]
    assert str(2**100) in result.text
    assert result.artifact == {"structured_content": {"wei": str(2**100), "coins": 2}}
