"""An agent that another agent's tool runs: its tools, its stream and its spans."""

import langchain.agents
import pytest
from langchain_core.tools import tool

from pegboard import Board, BoardMiddleware, Decision, ToolContext, create_agent
from pegboard.agent.turns import CallFinished, CallStarted, Progress, Text, run_turn, stream_turn
from pegboard.testing import ScriptedModel, call, say
from tests.support import notes_server

pytestmark = pytest.mark.anyio


def with_middleware(model, board):
    return langchain.agents.create_agent(model, middleware=[BoardMiddleware(board)], name="pegboard")


def with_exported_tools(model, board):
    return langchain.agents.create_agent(model, board.list_tools("langchain"))


@pytest.fixture
def board(tmp_path):
    with Board(store=tmp_path / "store.db", trace=True) as board:

        @board.tool(read_only=True)
        def whoami(about: ToolContext):
            return about.user or "nobody"

        board.add_tool(lambda: "Paid.", "refund", ask=True)
        yield board


def add_helper(board, agent):
    board.add_tool(lambda: agent.invoke({"messages": "Look"})["messages"][-1].text, "helper")


def lineage(board, run_id, name):
    board.tracer.flush()
    spans = {span.id: span for span in board.store.traces.get(run_id).spans}
    (span,) = (each for each in spans.values() if each.name == name)
    names = []
    while span := spans.get(span.parent_id):
        names.append(span.name)
    return names


@pytest.mark.parametrize("build", [create_agent, with_middleware, with_exported_tools])
async def test_a_sub_agents_calls_stream_and_its_spans_sit_under_the_call_that_ran_it(board, build):
    add_helper(board, build(ScriptedModel([call("whoami"), say("Inner.")]), board.restrict(only=["whoami"])))
    agent = create_agent(ScriptedModel([call("helper"), say("Outer.")]), board, name="desk")

    *events, outcome = [event async for event in stream_turn(agent, "Go")]

    calls = [event for event in events if isinstance(event, CallStarted | CallFinished)]
    assert [(type(each), each.name, each.parent) for each in calls] == [
        (CallStarted, "helper", None),
        (CallStarted, "whoami", calls[0].id),
        (CallFinished, "whoami", calls[0].id),
        (CallFinished, "helper", None),
    ]
    assert "".join(event.text for event in events if isinstance(event, Text)) == "Outer."
    inner = [] if build is with_exported_tools else ["invoke_agent pegboard"]
    above = lineage(board, outcome.run_id, "execute_tool whoami")
    assert above == [*inner, "execute_tool helper", "invoke_agent desk"]
    assert [(run.id, run.answer) for run in board.store.traces.list()] == [(outcome.run_id, "Outer.")]


async def test_a_sub_agent_on_another_board_keeps_its_tools_and_takes_the_user(board, tmp_path):
    with Board({"notes": notes_server.entry(tmp_path / "notes.txt")}, allow=["count"]) as other:
        users = []

        @other.tool
        def note_user(about: ToolContext):
            users.append(about.user)

        model = ScriptedModel([call("note_user"), call("notes__count", to=2), say("Inner.")])
        inner = create_agent(model, other)

        @tool
        async def helper():
            """Help."""
            return (await inner.ainvoke({"messages": "Look"}))["messages"][-1].text

        agent = create_agent(ScriptedModel([call("helper"), say("Outer.")]), board, tools=[helper])
        *events, outcome = [event async for event in stream_turn(agent, "Go", board=board.for_user("ann"))]

    assert (users, "refund" in model.requests[0].tool_names) == (["ann"], False)
    progress = [(event.progress, event.parent) for event in events if isinstance(event, Progress)]
    assert progress == [(1, events[0].id), (2, events[0].id)]
    assert "execute_tool helper" in lineage(board, outcome.run_id, "execute_tool note_user")


@pytest.mark.parametrize("build", [create_agent, with_middleware])
@pytest.mark.parametrize("context", [None, object()])
async def test_a_sub_agent_keeps_its_restriction_under_the_runs_user(board, build, context):
    model = ScriptedModel([call("whoami"), call("refund"), say("Inner.")])
    view = board.restrict(deny=["refund", "helper"])
    view.add_tool(lambda: "", "only_here")
    add_helper(board, build(model, view))
    board.add_tool(lambda: "", "not_for_ann")
    agent = create_agent(ScriptedModel([call("helper"), say("Outer.")]), board)

    await run_turn(agent, "Go", board=board.for_user("ann").restrict(deny=["not_for_ann"]), context=context)

    user, refused = (message.text for message in model.requests[-1].messages if message.type == "tool")
    assert set(model.requests[0].tool_names) == {"whoami", "only_here", "read_result"}
    assert (user, "no tool named" in refused) == ("ann", True)


@pytest.mark.parametrize("build", [create_agent, with_middleware])
@pytest.mark.parametrize("route", ["function", "own tool", "restricted run", "toolset"])
async def test_a_sub_agent_acts_for_the_user_whose_call_started_it(board, build, route):
    model = ScriptedModel([call("whoami"), say("Inner."), call("whoami"), say("Inner.")])
    inner = build(model, board.restrict(only=["whoami"]))
    view = board.for_user("ann").restrict(deny=["whoami"])
    outer, tools = ScriptedModel([call("helper"), say("Outer.")]), []
    if route == "own tool":
        tools = [tool("helper", description="Look.")(lambda: inner.invoke({"messages": "Look"}) and "Looked.")]
    else:
        add_helper(board, inner)

    if route == "toolset":
        view.for_model().call("helper")
    else:
        given = board.restrict(deny=["refund"]) if route == "restricted run" else None
        await run_turn(create_agent(outer, view, tools=tools), "Go", board=given)
    inner.invoke({"messages": "Look"})

    assert [model.requests[step].messages[-1].text for step in (1, 3)] == ["ann", "nobody"]


async def test_a_sub_agents_write_pauses_the_outer_run(board):
    model = ScriptedModel([call("refund"), lambda messages: say(messages[-1].text)])
    add_helper(board, create_agent(model, board.restrict(only=["refund"])))
    outer = ScriptedModel([call("helper"), lambda messages: say(messages[-1].text)])
    agent = create_agent(outer, board, checkpointer=True)

    paused = await run_turn(agent, "Go", thread="t1")
    done = await run_turn(agent, thread="t1", decisions=[Decision()])

    assert ([each["name"] for each in paused.pending], done.answer) == (["refund"], "Paid.")
    assert "execute_tool helper" in lineage(board, done.run_id, "execute_tool refund")


async def test_an_exported_tool_among_an_agents_own_is_reported_once(board):
    tools = board.restrict(only=["whoami"]).list_tools("langchain")
    agent = create_agent(ScriptedModel([call("whoami"), say("Done.")]), Board(), tools=tools)

    events = [event async for event in stream_turn(agent, "Go")]

    assert [event.parent for event in events if isinstance(event, CallStarted)] == [None]
