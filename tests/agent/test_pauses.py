"""A pause takes one answer, and every pause can be answered."""

import asyncio

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from pegboard import Decision, create_agent, guard
from pegboard.agent.turns import Waiting, run_turn, stream_turn
from pegboard.errors import ArgumentError, ThreadBusyError
from pegboard.testing import ScriptedModel, call, say
from support.agents import APPROVE, answer, invoke_sync, lines, resume, thread

NO = {"type": "reject"}


@pytest.fixture
def board(desk):
    return desk()


def writer(log, *words):
    return ScriptedModel([*(call("desk__append", path=str(log), line=word) for word in words), say("Done.")])


@pytest.mark.anyio
@pytest.mark.parametrize("answers", [(True, False), (False, True), (True, True)])
async def test_of_two_answers_at_once_one_counts_and_the_other_is_told(board, log, answers):
    agent = create_agent(writer(log, "a"), board, checkpointer=True)
    [request] = (await run_turn(agent, "Go", thread="t")).pending

    turns = [run_turn(agent, thread="t", decisions=[Decision(each)], pause=request["pause"]) for each in answers]
    outcomes = await asyncio.gather(*turns, return_exceptions=True)

    [taken] = [each for each, outcome in zip(answers, outcomes, strict=True) if not isinstance(outcome, Exception)]
    assert sum(isinstance(outcome, ThreadBusyError) for outcome in outcomes) == 1
    assert lines(log) == (["a"] if taken else [])


def as_a_node(inner, board):
    graph = StateGraph(MessagesState).add_node("agent", inner).add_edge(START, "agent")
    return guard(graph.compile(InMemorySaver()), board)


def as_a_tool(inner, board):
    @tool
    def delegate() -> str:
        """Delegate."""
        return answer(inner.invoke({"messages": "Go"}))

    return create_agent(ScriptedModel([call("delegate"), say("Done.")]), board, tools=[delegate], checkpointer=True)


@pytest.mark.parametrize("nest", [as_a_node, as_a_tool])
def test_an_inner_agents_pause_takes_no_second_answer_after_its_run_has_failed(nest, board, log, invoke):
    script = [call("desk__append", path=str(log), line="a"), RuntimeError("The model is down."), say("Done.")]
    outer = nest(create_agent(ScriptedModel(script), board), board)
    [pause] = invoke(outer, "Go", thread())["__interrupt__"]
    with pytest.raises(RuntimeError, match="down"):
        invoke(outer, resume(APPROVE), thread())

    with pytest.raises(ThreadBusyError, match="answered"):
        invoke(outer, Command(resume={pause.id: {"decisions": [NO]}}), thread())

    assert (answer(invoke(outer, None, thread())), lines(log)) == ("Done.", ["a"])


def test_an_answer_that_comes_late_is_refused(make_agent, board, log, invoke):
    agent = guard(make_agent(writer(log, "a", "b"), board, checkpointer=InMemorySaver()), board)
    [first] = invoke(agent, "Go", thread())["__interrupt__"]
    invoke(agent, resume(APPROVE), thread())

    with pytest.raises(ThreadBusyError, match="answered"):
        invoke(agent, Command(resume={first.id: {"decisions": [APPROVE]}}), thread())
    invoke(agent, resume(NO), thread())
    with pytest.raises(ThreadBusyError, match="answered"):
        invoke(agent, resume(APPROVE), thread())

    assert lines(log) == ["a"]


@pytest.mark.parametrize(
    "options",
    [{}, {"stream_mode": "values"}, {"stream_mode": ["updates", "messages"], "subgraphs": True}, {"version": "v2"}],
)
def test_a_pause_can_be_answered_from_inside_the_loop_that_shows_it(board, log, options):
    agent = create_agent(writer(log, "a", "b"), board, checkpointer=True)

    async def answer_the_second():
        async for part in agent.astream(None, thread(), **options):
            if "Interrupt(" in repr(part):
                return await agent.ainvoke(resume(APPROVE), thread())
        return None

    for part in agent.stream({"messages": "Go"}, thread(), **options):
        if "Interrupt(" in repr(part):
            agent.invoke(resume(APPROVE), thread())

    assert (answer(asyncio.run(answer_the_second())), lines(log)) == ("Done.", ["a", "b"])


def test_a_breakpoint_is_still_passed_with_any_value(board):
    model = ScriptedModel([call("desk__process_id"), say("Done.")])
    agent = create_agent(model, board, checkpointer=True)
    invoke_sync(agent, "Go", thread(), interrupt_before=["tools"])

    assert answer(agent.invoke(Command(resume=True), thread())) == "Done."


@pytest.mark.parametrize("edit", [{"line": "b"}, {"path": ["x"], "line": {}}])
def test_an_edit_that_breaks_the_schema_is_refused_and_the_pause_stays(make_agent, board, log, invoke, edit):
    agent = make_agent(writer(log, "a"), board, checkpointer=InMemorySaver())
    invoke(agent, "Go", thread())

    with pytest.raises(ArgumentError, match=r"still paused.*path"):
        invoke(agent, resume({"type": "edit", "edited_action": {"name": "desk__append", "args": edit}}), thread())

    assert invoke(agent, resume(APPROVE), thread()) and lines(log) == ["a"]


@pytest.mark.anyio
async def test_after_a_bad_edit_the_same_pause_is_listed_and_takes_a_good_one(board, log):
    agent = create_agent(writer(log, "a"), board, checkpointer=True)
    pending = (await run_turn(agent, "Go", thread="t")).pending

    with pytest.raises(ArgumentError):
        await run_turn(agent, thread="t", decisions=[Decision(arguments={})], pause=pending[0]["pause"])

    assert board.store.threads.get("t").waiting == pending
    good = Decision(arguments={"path": str(log), "line": "b"})
    await run_turn(agent, thread="t", decisions=[good], pause=pending[0]["pause"])
    assert lines(log) == ["b"]


def with_two_sub_agents(board, log, left, right):
    inner = {"left": create_agent(writer(log, *left), board), "right": create_agent(writer(log, *right), board)}

    @tool
    async def delegate(to: str) -> str:
        """Delegate."""
        return answer(await inner[to].ainvoke({"messages": "Write"}))

    model = ScriptedModel([[call("delegate", to="left"), call("delegate", to="right")], say("Both done.")])
    return create_agent(model, board, tools=[delegate], checkpointer=True)


def words(pending):
    return sorted(each["arguments"]["line"] for each in pending)


@pytest.mark.anyio
async def test_two_sub_agents_that_pause_together_are_answered_together(board, log):
    agent = with_two_sub_agents(board, log, "a", "b")
    pending = (await run_turn(agent, "Go", thread="t")).pending
    assert (words(pending), board.store.threads.get("t").waiting) == (["a", "b"], pending)

    decisions = [Decision(each["arguments"]["line"] == "b") for each in pending]
    outcome = await run_turn(agent, thread="t", decisions=decisions, pause=pending[0]["pause"])

    assert (outcome.answer, lines(log)) == ("Both done.", ["b"])


@pytest.mark.anyio
async def test_or_one_by_one_and_then_an_old_answer_to_both_is_refused(board, log):
    agent = with_two_sub_agents(board, log, "a", "bc")
    a, b = sorted((await run_turn(agent, "Go", thread="t")).pending, key=lambda each: each["arguments"]["line"])

    assert words((await run_turn(agent, thread="t", decisions=[Decision()], pause=b["pause"])).pending) == ["a", "c"]
    with pytest.raises(ThreadBusyError):
        await run_turn(agent, thread="t", decisions=[Decision(), Decision()], pause=a["pause"])

    assert words((await run_turn(agent, thread="t", decisions=[Decision()], pause=a["pause"])).pending) == ["c"]
    assert (await run_turn(agent, thread="t", decisions=[Decision(False)])).answer == "Both done."
    assert lines(log) == ["b", "a"]


@pytest.mark.anyio
@pytest.mark.parametrize("where", ["tools", "read", "write"])
@pytest.mark.parametrize(
    ("decision", "value"),
    [("red", "red"), (Decision(), True), (Decision(False), False), (Decision(arguments={"answer": [1]}), [1])],
)
async def test_a_tools_own_interrupt_shows_and_can_be_answered(board, where, decision, value):
    def paint() -> str:
        """Paint."""
        return repr(interrupt("Which colour?"))

    if where != "tools":
        board.add_tool(paint, read_only=where == "read")
    model = ScriptedModel([call("paint"), lambda sent: say(sent[-1].text)])
    agent = create_agent(model, board, tools=[paint] if where == "tools" else [], checkpointer=True)

    *_, waiting, paused = [event async for event in stream_turn(agent, "Go", thread="t")]

    assert waiting == Waiting(paused.pending) == Waiting(board.store.threads.get("t").waiting)
    assert paused.pending[0]["arguments"]["question"] == "Which colour?"
    outcome = await run_turn(agent, thread="t", decisions=[decision], pause=paused.pending[0]["pause"])
    assert outcome.answer == repr(value)
