"""What a user interface needs of `stream_turn`: context, config, reasoning, silence and structured values."""

from dataclasses import dataclass

import pytest
from langchain.agents.middleware import before_model
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.callbacks import BaseCallbackHandler
from pydantic import BaseModel

from pegboard import Board, Decision, create_agent
from pegboard.agent.models import load_model, silence
from pegboard.agent.turns import ModelSilent, Reasoning, Text, run_turn, stream_turn
from pegboard.errors import ConfigError, ModelError, ThreadError
from pegboard.testing import ScriptedModel, call, say
from support import providers
from support.agents import langchains_agent
from support.services import client

pytestmark = pytest.mark.anyio


@dataclass
class Session:
    database: str


class Ticket(BaseModel):
    """A support ticket."""

    title: str


async def events_of(*arguments, **options):
    return [event async for event in stream_turn(*arguments, **options)]


def joined(events, kind):
    return "".join(event.text for event in events if isinstance(event, kind))


@pytest.mark.parametrize("context", [Session("main"), {"database": "main"}], ids=["object", "dict"])
async def test_a_context_arrives_unchanged_beside_a_users_view(desk, context):
    board, seen = desk(), []
    watch = before_model(lambda _, runtime: seen.append(runtime.context))
    model = ScriptedModel([call("desk__delete_mail", id=1), say("Deleted.")])
    agent = create_agent(model, board, middleware=[watch], checkpointer=True)
    options = {"thread": "t", "context": context}

    assert (await run_turn(agent, "Go", board=board.for_user("ann"), **options)).pending
    with pytest.raises(ThreadError):
        await run_turn(agent, decisions=[Decision(True)], board=board.for_user("bob"), **options)
    done = await run_turn(agent, decisions=[Decision(True)], board=board.for_user("ann"), **options)

    assert done.answer == "Deleted." and [each is context for each in seen] == [True, True]
    assert board.store.threads.get("t").user == "ann"


async def test_a_view_in_the_context_resumes_its_own_thread(desk):
    board = desk()
    agent = create_agent(ScriptedModel([call("desk__delete_mail", id=1), say("Deleted.")]), board, checkpointer=True)
    options = {"thread": "t", "context": {"board": board.for_user("ann")}}

    await run_turn(agent, "Go", **options)

    with pytest.raises(ConfigError, match="different users"):
        await run_turn(agent, decisions=[Decision(True)], board=board.for_user("bob"), **options)
    assert (await run_turn(agent, decisions=[Decision(True)], **options)).answer == "Deleted."


async def test_a_view_works_with_a_context_schema_that_has_no_board():
    board = Board()
    agent = create_agent(ScriptedModel([say("Hi.")]), board, context_schema=Session, checkpointer=True)

    outcome = await run_turn(agent, "Hi", board=board.for_user("ann"))

    assert board.store.threads.get(outcome.thread_id).user == "ann"


async def test_a_config_reaches_the_model_and_may_name_the_thread():
    class Watch(BaseCallbackHandler):
        def on_chat_model_start(self, *_, tags, metadata, **__):
            self.saw = "support" in tags, metadata["tenant"]

    agent, watch = create_agent(ScriptedModel([say("Hi.")]), Board(), checkpointer=True), Watch()
    config = {
        "callbacks": [watch],
        "tags": ["support"],
        "metadata": {"tenant": "a"},
        "configurable": {"thread_id": "t"},
    }

    assert (await run_turn(agent, "Hi", config=config)).thread_id == "t"
    assert watch.saw == (True, "a") and config["configurable"] == {"thread_id": "t"}
    with pytest.raises(ConfigError, match="thread_id"):
        await run_turn(agent, "Hi", thread="other", config=config)


@pytest.mark.parametrize("kind", ["deepseek", "openrouter", "responses", "anthropic", "google", "bedrock", "ollama"])
async def test_reasoning_streams_once_and_stays_out_of_the_answer(provider, kind):
    provider.script = [providers.say("It is 4.", reasoning="Two and two make four.")]

    events = await events_of(create_agent(client(provider, kind), Board()), "2 + 2?")

    assert joined(events, Reasoning) == "Two and two make four."
    assert joined(events, Text) == events[-1].answer == "It is 4."


@pytest.mark.parametrize("strategy", [ToolStrategy, ProviderStrategy])
async def test_a_structured_value_is_in_the_outcome_and_its_json_is_the_answer(strategy):
    board, json = Board(toolkits=["text"], trace=True), '{"title": "Café"}'
    last = call("Ticket", title="Café") if strategy is ToolStrategy else say(json)
    model = ScriptedModel([call("reverse", text="ab"), last, *[call("reverse", text="ab")] * 2])
    agent = create_agent(model, board, response_format=strategy(Ticket), checkpointer=True, max_steps=2)

    events = await events_of(agent, "File it", thread="t")

    outcome = events[-1]
    assert outcome.structured == Ticket(title="Café") and joined(events, Text) == outcome.answer == json
    assert [each["name"] for each in outcome.tool_calls] == ["reverse"]
    board.tracer.flush()
    assert board.store.traces.get(outcome.run_id).answer == json

    stopped = await run_turn(agent, "Another", thread="t")
    assert (stopped.limit, stopped.structured) == ("max_steps", None)


@pytest.mark.parametrize("name", ["openai:test", "anthropic:test"])
async def test_a_long_silence_is_an_event(provider, monkeypatch, name):
    monkeypatch.setattr(silence, "NOTE_AFTER_SECONDS", 0.05)
    provider.script = [providers.say("", silent=True)]
    events = stream_turn(create_agent(name, Board()), "Hi")

    first = await anext(events)
    await events.aclose()

    assert first == ModelSilent(name, first.seconds, 300) and first.seconds >= 0.05


def test_langchains_agent_has_the_limit_on_silence(provider, monkeypatch, invoke):
    monkeypatch.setenv("PEGBOARD_MODEL_TIMEOUT_SECONDS", "0.3")
    provider.default = providers.say("", silent=True)

    for model in ("anthropic:test", load_model("anthropic:test")):
        with pytest.raises(ModelError, match="did not answer in time"):
            invoke(langchains_agent(model, Board()), "Hi")
