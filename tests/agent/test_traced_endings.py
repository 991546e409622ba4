"""A trace says what happened to a run that did not simply answer."""

import asyncio
import threading

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from pegboard import Board, create_agent
from pegboard.agent.models import load_model
from pegboard.agent.turns import CallFinished, CallStarted, Text, stream_turn
from pegboard.testing import ScriptedModel, call, say
from support import providers
from support.agents import APPROVE, invoke_sync, resume, thread


def runs_of(board):
    board.tracer.flush()
    return [board.store.traces.get(run.id) for run in reversed(board.store.traces.list())]


def spans_of(run, kind):
    return [span for span in run.spans if span.kind == kind]


@pytest.mark.parametrize("stream", [True, False])
def test_a_call_with_broken_json_is_a_failed_call_with_what_was_sent(provider, stream):
    board, sent = Board(toolkits=["text"], trace=True), '{"text": "ab'
    provider.script = [providers.Turn(calls=(("reverse", sent),))]

    async def main():
        return [event async for event in stream_turn(create_agent("openai:test", board), "Go", stream=stream)]

    started, finished = asyncio.run(main())[:2]

    assert isinstance(started, CallStarted) and isinstance(finished, CallFinished)
    assert finished.is_error and finished.text.endswith(f"You sent: {sent}")
    [run] = runs_of(board)
    assert (run.tools, run.failed_calls) == (["reverse"], 1)
    assert spans_of(run, "tool")[0].attributes["gen_ai.tool.call.arguments"] == sent
    assert spans_of(run, "model")[0].attributes["gen_ai.output.messages"][0]["parts"][0]["arguments"] == sent


@pytest.mark.parametrize(("limit", "failed_calls"), [("max_steps", 0), ("max_tool_calls", 1), ("max_run_tokens", 0)])
def test_a_run_names_the_limit_that_stopped_it(make_agent, limit, failed_calls):
    board = Board(toolkits=["text"], trace=True)

    invoke_sync(make_agent(ScriptedModel(lambda _: call("reverse", text="ab")), board, **{limit: 1}), "Go")

    [run] = runs_of(board)
    assert (run.status, run.failed_calls) == ("stopped", failed_calls)
    assert spans_of(run, "run")[0].attributes["pegboard.limit"] == limit


def test_a_pause_names_its_write_and_says_when_it_is_left(make_agent, desk):
    board, write = desk(trace=True), call("desk__delete_mail", id=1)
    agent = make_agent(ScriptedModel([write, write, say("Deleted."), say("Hi.")]), board, checkpointer=InMemorySaver())

    invoke_sync(agent, "Delete it", thread())
    [root] = spans_of(runs_of(board)[0], "run")
    assert root.attributes["pegboard.waiting_for"] == [{"name": "desk__delete_mail", "arguments": {"id": 1}}]

    for start in ("Well, do delete it", resume(APPROVE), "Hi"):
        invoke_sync(agent, start, thread())
    assert [run.status for run in runs_of(board)] == ["abandoned", "ok", "ok"]


def test_a_cancelled_request_keeps_what_it_had_said(provider):
    board, rest = Board(trace=True), threading.Event()
    provider.script = [providers.say("First second.", hold=rest)]

    async def main():
        events = stream_turn(create_agent("openai:test", board), "Go")
        assert await anext(events) == Text("First ")
        await events.aclose()

    asyncio.run(main())
    rest.set()

    [run] = runs_of(board)
    [request] = spans_of(run, "model")
    assert (run.status, request.status, run.partial) == ("cancelled", "cancelled", True)
    assert request.attributes["gen_ai.output.messages"][0]["parts"] == [{"type": "text", "content": "First "}]


def test_a_cancel_reaches_the_spans_of_a_tool_and_its_request(provider):
    board, asked, model = Board(trace=True), threading.Event(), load_model("openai:test")
    provider.script = [providers.call("consult"), lambda _: asked.set() or providers.say("", silent=True)]

    @board.tool(read_only=True)
    async def consult() -> str:
        """Ask again."""
        return (await model.ainvoke("Well?")).text

    async def main():
        task = asyncio.create_task(create_agent(model, board).ainvoke({"messages": "Go"}))
        await asyncio.to_thread(asked.wait, 60)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())

    [run] = runs_of(board)
    _, first, tool, second = run.spans
    assert [span.status for span in (run, first, tool, second)] == ["cancelled", "ok", "cancelled", "cancelled"]
    assert second.parent_id == tool.id and run.partial
