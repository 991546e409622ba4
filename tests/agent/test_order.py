import asyncio
import time

import pytest
from langchain.agents.middleware import AgentMiddleware, after_model, wrap_tool_call
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

import pegboard.agent.write_order
from pegboard import Board, create_agent
from pegboard.testing import ScriptedModel, call, say
from support.agents import DESK, invoke_sync, langchains_agent, lines, statuses, texts, thread
from support.outside import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr(pegboard.agent.write_order, "ARRIVAL_SECONDS", 0.5)


@pytest.fixture
def writing(log):
    return lambda *words: ScriptedModel([[call("desk__append", path=str(log), line=w) for w in words], say("Done.")])


class Before(AgentMiddleware):
    """Runs a blocking function of the call's line, and then the call."""

    def __init__(self, function):
        self.function = function

    def wrap_tool_call(self, request, handler):
        self.function(request.tool_call["args"]["line"])
        return handler(request)

    async def awrap_tool_call(self, request, handler):
        await asyncio.to_thread(self.function, request.tool_call["args"]["line"])
        return await handler(request)


def first_is_slow(line):
    time.sleep(0.8 if line == "first" else 0)
    return True


def test_writes_keep_the_models_order_however_they_are_scheduled(make_agent, invoke, board, log, writing, monkeypatch):
    monkeypatch.setattr(pegboard.agent.write_order, "ARRIVAL_SECONDS", 60)
    numbers = [str(number) for number in range(12)]
    earliest_is_slowest = Before(lambda line: time.sleep(0.1 / (1 + int(line))))

    invoke(make_agent(writing(*numbers), board, middleware=[earliest_is_slowest]), "Go")

    assert lines(log) == numbers


def test_a_write_waits_for_a_slow_one(make_agent, invoke):
    board, done = Board(), []
    board.add_tool(lambda line: first_is_slow(line) and done.append(line), "write", description="Write.")
    model = ScriptedModel([[call("write", line="first"), call("write", line="second")], say("Done.")])

    invoke(make_agent(model, board), "Go")

    assert done == ["first", "second"]


def test_a_write_waits_for_a_slow_yes(make_agent, invoke, desk, log, writing):
    board = desk(approve=lambda request: first_is_slow(request.arguments["line"]))

    invoke(make_agent(writing("first", "second"), board), "Go")

    assert lines(log) == ["first", "second"]


def test_a_write_waits_for_slow_middleware(invoke, board, log, writing):
    invoke(create_agent(writing("first", "second"), board, middleware=[Before(first_is_slow)]), "Go")

    assert lines(log) == ["first", "second"]


def test_writes_wait_in_order_for_a_slow_server_that_was_never_listed(desk_url, log, writing, tmp_path):
    words, go = list("abcdef"), tmp_path / "go"
    late = (
        f"import os, runpy, time\nwhile not os.path.exists({str(go)!r}): time.sleep(0.05)\n"
        f"time.sleep(1); runpy.run_path({DESK['args'][0]!r}, run_name='__main__')"
    )
    asked = []

    with Board(
        {"desk": {**DESK, "args": ["-c", late]}, "quick": {"url": desk_url}},
        approve=lambda request: time.sleep(0.1 * (request.arguments["line"] == "a")) or not asked.append(request),
    ) as board:
        invoke_sync(create_agent(writing(*words), board, middleware=[after_model(lambda *_: go.touch())]), "Go")

    assert [request.arguments["line"] for request in asked] == lines(log) == words


def test_a_write_that_pauses_the_graph_keeps_its_place(make_agent, invoke, desk, log, writing):
    board = desk(approve=lambda request: request.arguments["line"] == "third" or interrupt(request.arguments["line"]))
    agent = make_agent(writing("first", "second", "third"), board, checkpointer=InMemorySaver())

    def paused_on(start):
        return [each.value for each in invoke(agent, start, thread()).get("__interrupt__", ())]

    assert (paused_on("Go"), lines(log)) == (["first"], [])
    assert (paused_on(Command(resume=True)), lines(log)) == (["second"], ["first"])
    assert (paused_on(Command(resume=True)), lines(log)) == ([], ["first", "second", "third"])


def test_a_write_that_raises_keeps_its_place(make_agent, invoke, desk, log, writing):
    outages = [ConnectionError("The approvals service is down.")]

    def approve(request):
        if outages:
            raise outages.pop()
        return True

    agent = make_agent(writing("first", "second"), desk(approve=approve), checkpointer=InMemorySaver())
    with pytest.raises(ConnectionError):
        invoke(agent, "Go", thread())
    invoke(agent, None, thread())

    assert lines(log) == ["first", "second"]


def test_a_write_that_other_middleware_answers_does_not_hold_up_the_next(make_agent, board, log, writing):
    @wrap_tool_call
    def block_first(request, handler):
        if request.tool_call["args"]["line"] == "first":
            return ToolMessage("Blocked.", tool_call_id=request.tool_call["id"])
        return handler(request)

    invoke_sync(make_agent(writing("first", "second"), board, middleware=[block_first]), "Go")

    assert lines(log) == ["second"]


def test_a_write_that_was_overtaken_out_of_our_sight_is_not_run(invoke, board, log, writing):
    hold_first = Before(lambda line: line == "first" and wait_until(lambda: lines(log)))

    state = invoke(langchains_agent(writing("first", "second"), board, middleware=[hold_first]), "Go")

    assert (lines(log), statuses(state)) == (["second"], ["error", "success"])
    assert "a later write of the same turn has gone first" in texts(state)[0]
