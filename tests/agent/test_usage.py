"""Tokens and cost agree with the provider's own count, in the outcome and in the stored run."""

import asyncio
import itertools
from dataclasses import replace

import langchain.agents
import pytest
from langchain.agents.middleware import ModelFallbackMiddleware, ModelRetryMiddleware, before_model
from langchain_core.caches import InMemoryCache
from langchain_core.messages import AIMessage, HumanMessage

from pegboard import Board, BoardMiddleware, Decision, create_agent
from pegboard.agent.models import load_model
from pegboard.agent.turns import Usage, run_turn, stream_turn
from pegboard.errors import ModelError
from pegboard.testing import ScriptedModel
from support.agents import invoke_sync, thread
from support.databases import Postgres
from support.providers import Bill, call, fail, say

# US dollars for a million tokens of each kind, in the order of a `Bill`.
PRICES = {
    "openai-chat:gpt-4o": (2.5, 1.25, 2.5, 2.5, 10),
    "openai-responses:gpt-4o": (2.5, 1.25, 2.5, 2.5, 10),
    "anthropic:claude-haiku-4-5": (1, 0.1, 1.25, 2, 5),
}
MODEL = "openai-chat:gpt-4o"


def total(bills, model=MODEL):
    cost = sum(count * price for bill in bills for count, price in zip(vars(bill).values(), PRICES[model], strict=True))
    tokens = (sum(getattr(bill, name) for bill in bills) for name in ("input", "output", "read"))
    return Usage(*tokens, pytest.approx(cost / 1e6))


def stored(board, id=None):
    board.tracer.flush()
    return board.store.traces.get(id or board.store.traces.list()[0].id)


def usage_of(run):
    return Usage(run.input_tokens, run.output_tokens, run.cached_tokens, run.cost and round(run.cost, 10), run.partial)


def requests_in(run):
    return [span for span in run.spans if span.kind == "model"]


def turn(agent, question=None, **options):
    async def last_event():
        return [event async for event in stream_turn(agent, question, **options)][-1]

    return asyncio.run(last_event())


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server


@pytest.mark.slow
@pytest.mark.parametrize(("database", "stream"), [("sqlite", True), ("sqlite", False), ("postgres", True)])
@pytest.mark.parametrize("model", PRICES)
def test_a_run_with_a_summary_sub_agents_and_a_pause_adds_up(
    request, provider, monkeypatch, tmp_path, model, database, stream
):
    monkeypatch.setenv("PEGBOARD_CONTEXT_TOKENS", "8000")
    store = request.getfixturevalue("postgres").new_database() if database == "postgres" else str(tmp_path / "s.db")
    script = iter([call("research"), say("Ours."), say("LangChain's."), say("Bare."), call("publish"), say("Done.")])
    bills, numbers = [], itertools.count(1)

    def reply(body):
        n = next(numbers)
        bills.append(Bill(1000 * n, 300 * n, 70 * n, output=13 * n))
        return replace(say("In short.") if "<messages>" in str(body) else next(script), bill=bills[-1])

    provider.default = reply
    with Board(store=store, trace=True) as board:

        @board.tool(read_only=True)
        async def research() -> str:
            """Ask three others."""
            await create_agent(model, board).ainvoke({"messages": "Go"})
            await langchain.agents.create_agent(load_model(model)).ainvoke({"messages": "Go"})
            return (await load_model(model).ainvoke("Go")).text

        @board.tool(ask=True)
        def publish() -> str:
            """Publish it."""
            return "ok"

        agent = create_agent(model, board, checkpointer=True)
        history = [each for _ in range(22) for each in (HumanMessage("word " * 300), AIMessage("Noted."))]
        agent.update_state(thread(), {"messages": history}, as_node="model")

        paused = turn(agent, "So?", thread="t", stream=stream)
        assert paused.pending and paused.usage == total(bills, model)
        # A new agent has only the thread to go by.
        done = turn(
            create_agent(model, board, checkpointer=True), thread="t", decisions=[Decision(True)], stream=stream
        )
        run = stored(board, done.run_id)

    assert done.answer == "Done." and len(bills) == 7
    assert done.usage == usage_of(run) == total(bills, model)
    assert [span.attributes.get("pegboard.purpose") for span in requests_in(run)] == ["summary", *[None] * 6]


@pytest.mark.parametrize("stream", [True, False])
def test_anthropics_one_hour_cache_has_its_own_price(provider, stream):
    from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware

    board, model, bill = Board(trace=True), "anthropic:claude-haiku-4-5", Bill(written_for_an_hour=5000)
    provider.script = [say("Hi.", bill=bill)]

    done = turn(
        create_agent(model, board, middleware=[AnthropicPromptCachingMiddleware(ttl="1h")]), "Hi", stream=stream
    )

    assert done.usage == usage_of(stored(board)) == total([bill], model)


def test_what_a_sub_agent_spent_before_it_paused_is_counted_once(provider):
    board = Board(trace=True)
    inner = create_agent(MODEL, board)

    @board.tool(ask=True)
    def publish() -> str:
        """Publish it."""
        return "ok"

    @board.tool(read_only=True)
    async def delegate() -> str:
        """Hand it over."""
        return (await inner.ainvoke({"messages": "Publish"}))["messages"][-1].text

    provider.script = [call("delegate"), call("publish"), call("publish"), say("Published."), say("Done.")]
    agent = create_agent(MODEL, board, checkpointer=True)

    assert turn(agent, "Go", thread="t").usage == total([Bill()] * 2)
    assert turn(agent, thread="t", decisions=[Decision(True)]).usage == total([Bill()] * 3)
    done = turn(agent, thread="t", decisions=[Decision(True)])

    assert done.answer == "Done." and done.usage == usage_of(stored(board, done.run_id)) == total([Bill()] * 5)
    assert turn(agent, "Again", thread="t").usage == total([Bill()])


def test_a_request_by_other_middleware_is_counted_and_the_readers_own_is_not(provider):
    board, model = Board(trace=True), load_model(MODEL)

    @before_model
    def screen(state, runtime):
        model.invoke("Is this safe?")

    for _ in create_agent(model, board, middleware=[screen]).stream({"messages": "Hi"}):
        model.invoke("Not a part of the run")

    assert len(provider.requests) > 2 and usage_of(stored(board)) == total([Bill()] * 2)


def test_each_try_is_a_span_and_a_fallback_has_its_own_price(provider, invoke):
    board, other = Board(trace=True), "anthropic:claude-haiku-4-5"
    provider.script = [fail(400), fail(400), say("Hi.")]
    retry = ModelRetryMiddleware(max_retries=1, retry_on=(ModelError,), initial_delay=0, on_failure="error")
    middleware = [BoardMiddleware(board), ModelFallbackMiddleware(load_model(other)), retry]

    invoke(langchain.agents.create_agent(load_model(MODEL), middleware=middleware), "Hi")

    run = stored(board)
    tries = [(span.name, span.status) for span in requests_in(run)]
    assert tries == [("chat gpt-4o", "error"), ("chat gpt-4o", "error"), ("chat claude-haiku-4-5", "ok")]
    assert usage_of(run) == total([Bill()], other)


def test_a_reply_with_no_usage_makes_the_total_partial(provider):
    board = Board(toolkits=["text"], trace=True)
    no_usage = {"choices": [{"message": {"content": "ba"}, "finish_reason": "stop"}]}
    provider.script = [call("reverse", text="ab"), say("", raw=no_usage), say("", raw=no_usage)]
    agent = create_agent(MODEL, board)

    assert turn(agent, "Go").usage == usage_of(stored(board)) == replace(total([Bill()]), partial=True)
    assert turn(agent, "Go").usage == Usage(cost=None, partial=True)


def test_a_reply_that_broke_off_is_not_taken_to_be_free(provider):
    board = Board(trace=True)
    provider.script = [say("Half an answer", cut=True)]
    agent = create_agent(MODEL, board, checkpointer=True)

    with pytest.raises(ModelError):
        turn(agent, "Go", thread="t")
    done = turn(agent, thread="t")

    assert done.usage == usage_of(stored(board)) == replace(total([Bill()]), partial=True)


def test_a_model_with_no_price_has_tokens_and_no_cost(provider):
    assert turn(create_agent("openai:test", Board()), "Hi").usage == Usage(20, 5, 8, cost=None)


def test_a_reply_from_langchains_cache_is_free(provider):
    model = load_model(MODEL).model_copy(update={"cache": InMemoryCache()})
    agent = create_agent(model, Board())

    usages = [asyncio.run(run_turn(agent, "Hi")).usage for _ in range(2)]

    assert len(provider.requests) == 1 and usages == [total([Bill()]), Usage(cost=0)]


def test_a_model_that_wraps_another_is_counted_once(provider):
    board = Board(trace=True)

    invoke_sync(create_agent(ScriptedModel(load_model(MODEL).invoke), board), "Hi")

    assert (stored(board).input_tokens, len(requests_in(stored(board)))) == (20, 1)


def test_runs_at_the_same_time_are_counted_apart(provider):
    provider.default = lambda body: say("Ok.", bill=Bill(fresh=int(body["messages"][-1]["content"]), read=0))
    agent = create_agent(MODEL, Board())

    async def all_at_once():
        return await asyncio.gather(*(run_turn(agent, str(number)) for number in range(1, 9)))

    assert [outcome.usage.input_tokens for outcome in asyncio.run(all_at_once())] == list(range(1, 9))
