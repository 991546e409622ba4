"""`max_cost` and `max_run_tokens` hold for all that a run spends."""

import asyncio
from dataclasses import replace
from decimal import Decimal

import langchain.agents
import pytest
from langchain.agents.middleware import before_agent, before_model
from langchain.tools import tool
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from pegboard import Board, create_agent
from pegboard.agent.limits import require_price
from pegboard.agent.models import load_model
from pegboard.agent.turns import run_turn
from pegboard.errors import ConfigError
from support.agents import APPROVE, answer, invoke_sync, langchains_agent, resume, texts, thread
from support.providers import Bill, call, say

MODEL = "openai-chat:gpt-4o"
A_CENT = Bill(fresh=3600, read=0, output=100)


def paid(turn):
    return replace(turn, bill=A_CENT)


def limit_of(state):
    return state["messages"][-1].response_metadata.get("pegboard_limit")


def test_a_run_stops_at_its_cost_and_the_next_message_starts_a_new_count(provider, make_agent, invoke):
    provider.default = paid(call("reverse", text="ab"))
    agent = make_agent(load_model(MODEL), Board(toolkits=["text"]), max_cost=0.03, checkpointer=InMemorySaver())

    state = invoke(agent, "Go", thread())
    assert len(provider.requests) == 3 and limit_of(state) == "max_cost"
    assert answer(state).startswith("Stopped at this run's limit of $0.03 (max_cost).")

    invoke(agent, "Go on", thread())
    assert len(provider.requests) == 6


@pytest.mark.parametrize("limit", [{"max_cost": Decimal("0.04")}, {"max_run_tokens": 12_000}])
@pytest.mark.parametrize("place", ["board", "tools"])
@pytest.mark.parametrize("kind", ["pegboard", "langchain"])
def test_a_sub_agent_is_stopped_by_its_callers_limit(provider, make_agent, kind, place, limit):
    model, board = load_model(MODEL), Board()

    @tool
    def look() -> str:
        """Look again."""
        return "nothing"

    if kind == "pegboard":
        inner = create_agent(model, Board(), tools=[look])
    else:
        inner = langchain.agents.create_agent(model, tools=[look])

    def delegate() -> str:
        """Hand it over."""
        return answer(invoke_sync(inner, "Look"))

    if place == "board":
        board.tool(delegate)
    provider.script, provider.default = [paid(call("delegate"))], paid(call("look"))

    state = invoke_sync(make_agent(model, board, tools=[tool(delegate)] if place == "tools" else [], **limit), "Go")

    assert len(provider.requests) == 4
    assert limit_of(state) in limit and "Stopped at this run's limit" in texts(state)[0]


def test_a_summary_counts_and_is_kept_for_the_next_message(provider, monkeypatch):
    monkeypatch.setenv("PEGBOARD_CONTEXT_TOKENS", "8000")
    provider.script = [paid(say("In short."))]
    history = [each for _ in range(22) for each in (HumanMessage("word " * 300), AIMessage("Noted."))]
    agent = create_agent(MODEL, Board(), max_run_tokens=3000, checkpointer=True)

    state = invoke_sync(agent, {"messages": [*history, HumanMessage("So?")]}, thread())
    assert len(provider.requests) == 1 and limit_of(state) == "max_run_tokens"

    assert answer(invoke_sync(agent, "Go on", thread())) == "Done."
    assert len(provider.requests) == 2 and "In short." in str(provider.requests[-1])


def test_the_count_goes_on_across_a_pause_in_another_process(provider, make_agent):
    board, saver = Board(), InMemorySaver()

    @board.tool(ask=True)
    def publish() -> str:
        """Publish it."""
        return "ok"

    provider.default = paid(call("publish"))
    for start in ("Go", resume(APPROVE), resume(APPROVE)):
        state = invoke_sync(make_agent(load_model(MODEL), board, max_cost=0.02, checkpointer=saver), start, thread())

    assert len(provider.requests) == 2 and limit_of(state) == "max_cost"


def test_a_question_that_failed_before_its_run_began_does_not_inherit_the_last_count(provider):
    provider.default, failures = paid(say("Hi.")), [None, OSError("down"), None]

    @before_agent
    def flaky(state, runtime):
        if error := failures.pop(0):
            raise error

    agent = create_agent(MODEL, Board(), max_cost=0.01, middleware=[flaky], checkpointer=True)
    invoke_sync(agent, "One", thread())
    with pytest.raises(OSError, match="down"):
        invoke_sync(agent, "Two", thread())

    outcome = asyncio.run(run_turn(agent, thread="t"))

    assert (outcome.answer, outcome.usage.cost) == ("Hi.", 0.01)


def test_replies_with_no_usage_are_estimated_for_the_limit(provider):
    asked = {"id": "1", "function": {"name": "reverse", "arguments": '{"text": "ab"}'}}
    provider.default = say("", raw={"choices": [{"message": {"tool_calls": [asked]}, "finish_reason": "tool_calls"}]})

    outcome = asyncio.run(run_turn(create_agent(MODEL, Board(toolkits=["text"]), max_cost=0.008), "word " * 1000))

    assert 2 <= len(provider.requests) <= 4 and (outcome.limit, outcome.usage.partial) == ("max_cost", True)


def test_max_cost_is_refused_for_a_model_with_no_price(provider):
    unpriced = load_model("openai:test")

    with pytest.raises(ConfigError, match="openai:test has no known price"):
        create_agent(unpriced, Board(), max_cost=1)
    with pytest.raises(ConfigError, match="openai:test has no known price"):
        invoke_sync(langchains_agent(unpriced, Board(), max_cost=1), "Hi")
    assert not provider.requests


def test_a_tool_or_middleware_cannot_spend_past_max_cost_on_a_model_with_no_price(provider):
    board, unpriced = Board(), load_model("openai:test")

    @board.tool
    def consult() -> str:
        """Ask another model."""
        return unpriced.invoke("Well?").text

    provider.script = [call("consult")]
    assert "no known price" in texts(invoke_sync(create_agent(MODEL, board, max_cost=1), "Go"))[0]
    assert {request["model"] for request in provider.requests} == {"gpt-4o"}

    screen = before_model(lambda *_: unpriced.invoke("Safe?") and None)
    with pytest.raises(ConfigError, match="no known price"):
        invoke_sync(create_agent(MODEL, board, max_cost=1, middleware=[screen]), "Go")


def test_work_that_a_tool_leaves_in_the_background_is_not_held_to_the_run(provider):
    board, model, tasks = Board(), load_model(MODEL), []
    provider.default = paid(say("Later."))
    provider.script = [paid(call("start"))]

    async def main():
        run_ended = asyncio.Event()

        async def later():
            await run_ended.wait()
            return await model.ainvoke("Hi")

        @board.tool
        async def start() -> str:
            """Start a job."""
            tasks.append(asyncio.create_task(later()))
            return "started"

        outcome = await run_turn(create_agent(model, board, max_cost=0.01), "Go")
        run_ended.set()
        return outcome.limit, (await tasks[0]).text

    assert asyncio.run(main()) == ("max_cost", "Later.")


@pytest.mark.parametrize("value", [0, -1, True, "1", float("nan"), float("inf")])
def test_max_cost_must_be_a_positive_number(value):
    with pytest.raises(ConfigError, match="US dollars above 0"):
        create_agent(MODEL, Board(), max_cost=value)


def test_a_gemini_model_has_its_price_under_its_long_name():
    require_price("google_genai", "models/gemini-2.5-pro")
    with pytest.raises(ConfigError, match="no known price"):
        require_price("google_genai", "models/no-such-model")
