"""A board's functions in an agent: their context, approval, commands and exceptions."""

import gc
import weakref
from dataclasses import dataclass, field
from typing import NotRequired

import langchain.agents
import pytest
from langchain.agents import AgentState
from langchain.agents.middleware import ToolErrorMiddleware, ToolRetryMiddleware, wrap_tool_call
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from pegboard import Board, BoardMiddleware, Decision, ToolContext, create_agent
from pegboard.agent.turns import CallFinished, run_turn, stream_turn
from pegboard.testing import ScriptedModel, call, say

THREAD = {"configurable": {"thread_id": "t1"}}


def after_yours(model, board, middleware=(), **options):
    return langchain.agents.create_agent(model, middleware=[*middleware, BoardMiddleware(board)], **options)


def before_yours(model, board, middleware=(), **options):
    return langchain.agents.create_agent(model, middleware=[BoardMiddleware(board), *middleware], **options)


def exported(model, board, **options):
    return langchain.agents.create_agent(model, board.list_tools("langchain"), **options)


on_each_route = pytest.mark.parametrize("build", [create_agent, after_yours, exported])
in_each_order = pytest.mark.parametrize("build", [create_agent, after_yours, before_yours, exported])


def results(state):
    return [message for message in state["messages"] if message.type == "tool"]


@dataclass
class Shop:
    orders: list = field(default_factory=list)


class State(AgentState):
    plan: NotRequired[str]


@on_each_route
def test_a_function_gets_the_context_and_the_runtime(build):
    board, shop, seen = Board(), Shop(), []

    @board.tool
    def plain(about: ToolContext[Shop], runtime: ToolRuntime[Shop]):
        seen.append((about.thread, about.call_id, about.context, runtime.context, runtime.state["plan"]))

    @board.tool
    @tool
    def langchains(runtime: ToolRuntime[Shop]):
        """Look."""
        return f"{runtime.state['plan']} {runtime.tool_call_id}"

    model = ScriptedModel([[call("plain"), call("langchains")], say("Done.")])
    agent = build(model, board, checkpointer=InMemorySaver(), state_schema=State)
    first, second = results(agent.invoke({"messages": "Go", "plan": "gold"}, THREAD, context=shop))

    assert seen == [("t1", first.tool_call_id, shop, shop, "gold")]
    assert seen[0][2] is shop
    assert second.text == f"gold {second.tool_call_id}"
    assert not any(each["function"]["parameters"]["properties"] for each in model.requests[0].tools[:2])


@pytest.mark.anyio
async def test_a_refund_pauses_by_its_size_and_the_trace_says_who_answered(tmp_path):
    with Board(store=tmp_path / "store.db", trace=True) as board:

        @board.tool(ask=lambda arguments: arguments["dollars"] > 50)
        async def refund(dollars: int, about: ToolContext):
            about.context["paid"].append((about.user, dollars))

        model = ScriptedModel([call("refund", dollars=5), call("refund", dollars=500), say("Done.")])
        agent, paid = create_agent(model, board, checkpointer=True), []
        turn = {"thread": "t1", "board": board.for_user("ann"), "context": {"paid": paid}}

        paused = await run_turn(agent, "Refund", **turn)
        assert ([each["arguments"] for each in paused.pending], paid) == ([{"dollars": 500}], [("ann", 5)])
        done = await run_turn(agent, decisions=[Decision(by="sam")], **turn)
        board.tracer.flush()

        assert paid == [("ann", 5), ("ann", 500)]
        events = [event for span in board.store.traces.get(done.run_id).spans for event in span.events]
        assert [each["attributes"]["pegboard.by"] for each in events if each["name"] == "decision"] == ["sam"]


def flaky(failures, **options):
    board, attempts = Board(approve=lambda request: True), []

    @board.tool(**options)
    def charge():
        attempts.append(None)
        if len(attempts) <= failures:
            raise ConnectionError("db-7.internal is down")
        return "Charged."

    return board, attempts


def retry(**options):
    return ToolRetryMiddleware(initial_delay=0, **options)


@in_each_order
@pytest.mark.parametrize("read_only", [False, True])
def test_retry_middleware_runs_a_function_again(build, read_only):
    board, attempts = flaky(2, read_only=read_only)
    model = ScriptedModel([call("charge"), say("Done.")])

    state = build(model, board, middleware=[retry()], checkpointer=InMemorySaver()).invoke({"messages": "Go"}, THREAD)

    assert (results(state)[0].text, len(attempts)) == ("Charged.", 3)


@in_each_order
def test_a_yes_is_for_one_attempt(build):
    board, attempts = flaky(1, ask=True)
    model = ScriptedModel([call("charge"), say("Done.")])

    state = build(model, board, middleware=[retry(on_failure=lambda _: "Failed.")]).invoke({"messages": "Go"})

    assert (results(state)[0].text, len(attempts)) == ("Failed.", 1)


@in_each_order
@pytest.mark.anyio
async def test_error_middleware_masks_an_error_and_the_model_may_try_again(build):
    board, attempts = flaky(1)
    board.add_tool(lambda: "Noted.", "note")
    asked = []
    mask = ToolErrorMiddleware(lambda error, request: asked.append(type(error)) or "Try later.")
    model = ScriptedModel([[call("charge"), call("note")], call("charge"), say("Done.")])

    agent = build(model, board, middleware=[mask], checkpointer=InMemorySaver())
    state = await agent.ainvoke({"messages": "Go"}, THREAD)

    assert [each.text for each in results(state)] == ["Try later.", "Noted.", "Charged."]
    assert (asked, len(attempts)) == ([ConnectionError], 2)


def test_a_script_is_no_way_round_error_middleware():
    board, _ = flaky(2, read_only=True)

    def script_result(*middleware):
        model = ScriptedModel([call("run_code", code="charge()"), say("Done.")])
        return results(create_agent(model, board, middleware=middleware).invoke({"messages": "Go"}))[0].text

    masked = script_result(ToolErrorMiddleware(lambda *_: "Try later."))
    assert ("charge failed" in masked, "db-7" in masked, "db-7" in script_result()) == (True, False, True)


def test_an_error_that_error_middleware_declines_fails_the_run_and_stays_masked_on_resume():
    board, attempts = flaky(1)
    model = ScriptedModel([call("charge"), say("Done.")])
    agent = create_agent(model, board, middleware=[ToolErrorMiddleware(lambda *_: None)], checkpointer=InMemorySaver())

    with pytest.raises(ConnectionError):
        agent.invoke({"messages": "Go"}, THREAD)

    assert (results(agent.invoke(None, THREAD))[0].text, len(attempts)) == ("charge ran, and failed.", 1)


@in_each_order
def test_an_error_that_no_middleware_is_meant_for_is_a_result(build):
    board, _ = flaky(1)
    audit = wrap_tool_call(lambda request, handler: handler(request), name="audit")
    model = ScriptedModel([call("charge"), say("Done.")])

    (result,) = results(build(model, board, middleware=[audit, retry(tools=["other"])]).invoke({"messages": "Go"}))

    assert (result.status, result.text) == ("error", "charge failed: ConnectionError: db-7.internal is down")


@pytest.mark.anyio
async def test_the_stream_shows_an_error_as_it_was_masked_and_the_exception_is_not_kept():
    class Down(Exception):
        pass

    board, errors = Board(), []

    @board.tool
    def charge():
        errors.append(weakref.ref(error := Down("db-7.internal")))
        raise error

    @wrap_tool_call
    async def mask(request, handler):
        try:
            return await handler(request)
        except Down:
            return ToolMessage("Try later.", tool_call_id=request.tool_call["id"], status="error")

    agent = create_agent(ScriptedModel([call("charge"), say("Done.")]), board, middleware=[mask])
    events = [event async for event in stream_turn(agent, "Go")]
    gc.collect()

    assert [event.text for event in events if isinstance(event, CallFinished)] == ["Try later."]
    assert "db-7" not in str(events)
    assert errors[0]() is None


@on_each_route
def test_a_command_updates_the_state_and_its_message_is_bounded(build):
    board = Board(max_result_tokens=200)

    @board.tool
    def upgrade(about: ToolContext):
        answer = ToolMessage("Terms. " * 2000, tool_call_id=about.call_id, artifact={"id": 7})
        return Command(update={"plan": "gold", "messages": [answer]})

    board.add_tool(lambda: Command(update={"plan": "silver"}), "downgrade")
    agent = build(ScriptedModel([call("upgrade"), call("downgrade"), say("Done.")]), board, state_schema=State)

    states = list(agent.stream({"messages": "Go"}, stream_mode="values"))

    long, bare = results(states[-1])
    assert list(dict.fromkeys(state.get("plan") for state in states)) == [None, "gold", "silver"]
    assert ("read_result" in long.text, len(long.text) < 2000, long.artifact) == (True, True, {"id": 7})
    assert bare.text == "Done."


@on_each_route
def test_a_command_hands_over_to_another_agent(build):
    board = Board()

    @board.tool
    def to_billing(runtime: ToolRuntime):
        answer = {"role": "tool", "content": "Transferred.", "tool_call_id": runtime.tool_call_id}
        return Command(goto="billing", graph=Command.PARENT, update={"messages": [*runtime.state["messages"], answer]})

    graph = StateGraph(MessagesState).add_edge(START, "desk")
    graph.add_node("desk", build(ScriptedModel([call("to_billing")]), board), destinations=("billing",))
    graph.add_node("billing", create_agent(ScriptedModel([say("Billing here.")]), board))

    state = graph.compile(InMemorySaver()).invoke({"messages": "Go"}, THREAD)

    assert [message.text for message in state["messages"]] == ["Go", "", "Transferred.", "Billing here."]


def test_a_replayed_write_gives_its_command_again():
    board, ran = Board(), []
    board.add_tool(lambda: ran.append("upgrade") or Command(update={"plan": "gold"}), "upgrade")
    board.add_tool(lambda: interrupt("Sure?"), "confirm")
    model = ScriptedModel([[call("upgrade"), call("confirm")]])
    graph = StateGraph(State).add_edge(START, "model").add_edge("model", "tools")
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    # One node runs both calls, so it runs both again after the pause.
    agent = graph.add_node("tools", BoardMiddleware(board).tool_node()).compile(InMemorySaver())

    agent.invoke({"messages": "Go"}, THREAD)
    state = agent.invoke(Command(resume="Yes."), THREAD)

    assert (state["plan"], ran, [each.text for each in results(state)]) == ("gold", ["upgrade"], ["Done.", "Yes."])


def test_exported_tools_come_with_the_reader_that_their_previews_name():
    board = Board(max_result_tokens=200)
    board.add_tool(lambda: "Hay.\n" * 3000 + "The needle is here.", "stack", read_only=True)

    def read(messages):
        id = next(word for word in messages[-1].text.replace('"', " ").split() if word.startswith("result_"))
        return call("read_result", id=id[:19], query="needle")

    state = exported(ScriptedModel([call("stack"), read, say("Done.")]), board).invoke({"messages": "Go"})

    assert "The needle is here." in results(state)[1].text
