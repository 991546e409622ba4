"""The real deepagents package, with a board in its agent and its sub-agents."""

import pytest
from langgraph.types import Command

from pegboard import Board, BoardMiddleware, ToolContext, create_agent, guard
from pegboard.agent.turns import CallStarted, stream_turn
from pegboard.store.checkpoints import checkpointer
from pegboard.testing import ScriptedModel, call, say
from tests.support import notes_server

pytestmark = pytest.mark.slow

THREAD = {"configurable": {"thread_id": "t1"}}
DELEGATE = call("task", description="Note it down", subagent_type="clerk")


@pytest.fixture
def deepagents():
    import deepagents  # Not at the top: the quick tests also run on a LangChain that is too old for it.

    return deepagents


def repeat_the_result(messages):
    return say(messages[-1].text)


@pytest.fixture
def board(tmp_path):
    notes = notes_server.entry(tmp_path / "notes.txt")
    with Board({"notes": notes}, store=tmp_path / "store.db", trace=True) as board:

        @board.tool(read_only=True)
        def whoami(about: ToolContext):
            return about.user

        board.add_tool(lambda: "Paid.", "refund")
        yield board


def declared(model, board):
    return {"model": model, "middleware": [BoardMiddleware(board)]}


def compiled(model, board):
    return {"runnable": create_agent(model, board)}


@pytest.mark.parametrize("clerk", [declared, compiled])
def test_a_sub_agent_has_part_of_the_board_as_the_user_and_pauses_for_its_write(deepagents, board, tmp_path, clerk):
    inner = ScriptedModel([call("whoami"), call("notes__append", line="milk"), say("Noted.")])
    outer = ScriptedModel([DELEGATE, repeat_the_result])
    graph = deepagents.create_deep_agent(
        outer,
        middleware=[BoardMiddleware(board.restrict(only=["refund"]))],
        subagents=[{"name": "clerk", "description": "Keeps notes.", **clerk(inner, board.restrict(deny=["refund"]))}],
        checkpointer=checkpointer(board.store),
    )
    agent, context = guard(graph, board), {"board": board.for_user("ann")}

    (pause,) = agent.invoke({"messages": "Note: milk"}, THREAD, context=context)["__interrupt__"]
    assert [each["name"] for each in pause.value["action_requests"]] == ["notes__append"]
    assert not (tmp_path / "notes.txt").exists()
    state = agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD, context=context)

    assert (state["messages"][-1].text, (tmp_path / "notes.txt").read_text()) == ("Noted.", "milk\n")
    assert inner.requests[1].messages[-1].text == "ann"
    assert {"refund", "whoami"} & set(inner.requests[0].tool_names) == {"whoami"}
    assert {"refund", "whoami", "task"} & set(outer.requests[0].tool_names) == {"refund", "task"}
    board.tracer.flush()
    (run,) = board.store.traces.list()
    assert "execute_tool notes__append" in {span.name for span in board.store.traces.get(run.id).spans}


def test_sub_agents_inherit_exported_tools(deepagents, board):
    model = ScriptedModel(
        [call("task", description="Pay", subagent_type="general-purpose"), call("refund"), *[repeat_the_result] * 2]
    )

    agent = deepagents.create_deep_agent(model, board.restrict(deny=["notes__*"]).list_tools("langchain"))

    assert agent.invoke({"messages": "Pay"})["messages"][-1].text == "Paid."


@pytest.mark.anyio
async def test_pegboards_agent_streams_the_calls_of_deepagents_sub_agents(deepagents, board):
    from deepagents.backends import StateBackend

    board = board.restrict(deny=["notes__*"])
    inner = ScriptedModel([call("whoami"), repeat_the_result])
    clerk = {"name": "clerk", "description": "Keeps notes.", "tools": [], **declared(inner, board)}
    delegation = deepagents.SubAgentMiddleware(backend=StateBackend(), subagents=[clerk])
    agent = create_agent(ScriptedModel([DELEGATE, repeat_the_result]), board, middleware=[delegation])

    *events, outcome = [event async for event in stream_turn(agent, "Go", board=board.for_user("ann"))]

    task, inside = (event for event in events if isinstance(event, CallStarted))
    assert (inside.name, inside.parent, outcome.answer) == ("whoami", task.id, "ann")
