"""LangChain's own model classes, whether the user made them or gave a name."""

import asyncio
import json

import langchain.agents
import pytest
from langchain.agents.middleware import wrap_model_call
from langchain_core.callbacks import BaseCallbackHandler
from langchain_deepseek import ChatDeepSeek
from langchain_mistralai import ChatMistralAI
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

from pegboard import Board, BoardMiddleware, create_agent
from pegboard.errors import ModelError
from support.agents import answer, invoke_async, invoke_sync, thread
from support.providers import KEY, Provider, Turn, call, echo, fail, say

pytestmark = pytest.mark.slow


MODELS = {
    "deepseek by name": lambda: "deepseek:deepseek-reasoner",
    "mistral by name": lambda: "mistralai:mistral-large-latest",
    "ChatDeepSeek": lambda: ChatDeepSeek(model="deepseek-reasoner"),
    "ChatMistralAI": lambda: ChatMistralAI(model="mistral-large-latest"),
    "ChatOpenAI": lambda: ChatOpenAI(model="test"),
    "ChatOpenAI on Responses": lambda: ChatOpenAI(model="test", use_responses_api=True),
}


@pytest.fixture(autouse=True)
def addresses(provider, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_BASE", f"{provider.url}/deepseek/v1")
    monkeypatch.setenv("MISTRAL_BASE_URL", f"{provider.url}/mistral/v1")
    monkeypatch.setenv("DEEPSEEK_API_KEY", KEY)
    monkeypatch.setenv("MISTRAL_API_KEY", KEY)


@pytest.fixture
def board():
    board = Board()
    board.add_tool(lambda: 3, "add", description="Add.", read_only=True)
    return board


@pytest.mark.parametrize("model", MODELS)
def test_a_second_event_loop_gets_an_answer(board, model):
    agent = create_agent(MODELS[model](), board)

    assert [asyncio.run(agent.ainvoke({"messages": "Hi"}))["messages"][-1].text for _ in range(2)] == ["Done."] * 2


@pytest.mark.parametrize("model", ["deepseek by name", "mistral by name"])
def test_loopback_is_reached_directly_whatever_the_proxy(board, monkeypatch, model):
    with Provider() as proxy:
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        monkeypatch.setenv("ALL_PROXY", proxy.url.replace("http", "socks"))

        assert answer(create_agent(MODELS[model](), board).invoke({"messages": "Hi"})) == "Done."
        assert proxy.connections == 0


@pytest.mark.parametrize("model", ["mistral by name", "ChatMistralAI"])
def test_mistral_goes_on_after_a_503_that_follows_a_result(provider, board, model):
    provider.script = [call("add"), fail(503)]
    agent = create_agent(MODELS[model](), board, checkpointer=True)
    with pytest.raises(ModelError, match="503"):
        invoke_sync(agent, "Add", thread())

    assert answer(invoke_sync(agent, "Well?", thread())) == "Done."
    assert not provider.refusals


@pytest.mark.parametrize("model", ["ChatOpenAI", "ChatMistralAI"])
@pytest.mark.parametrize("raw", [b"<html>Log in</html>", {"choices": []}, {"error": {"message": "No.", "code": 502}}])
def test_a_200_that_is_no_answer_is_one_line(provider, board, model, raw):
    provider.default = Turn(raw=raw)

    with pytest.raises(ModelError, match=r"^(The request to \w+ failed|openai answered with an error \(502\): No)"):
        create_agent(MODELS[model](), board).invoke({"messages": "Hi"})


def test_an_error_in_the_users_callback_stays_theirs(board):
    class Budget(BaseCallbackHandler):
        raise_error = True

        def on_llm_end(self, response, **_):
            raise ValueError("Over budget")

    with pytest.raises(ValueError, match="Over budget"):
        create_agent(ChatOpenAI(model="test", callbacks=[Budget()]), board).invoke({"messages": "Hi"})


def test_deepseek_gets_its_reasoning_in_langchains_agent_and_later_middleware_still_counts(provider, board):
    @wrap_model_call
    def mask(request, handler):
        masked = [each.model_copy(update={"content": each.text.replace("1234", "****")}) for each in request.messages]
        return handler(request.override(messages=masked))

    provider.script = [Turn(calls=(("add", {}),), reasoning="First."), say("3", reasoning="Second.")]
    agent = langchain.agents.create_agent(
        MODELS["ChatDeepSeek"](), middleware=[BoardMiddleware(board), mask], checkpointer=InMemorySaver()
    )

    invoke_sync(agent, "My PIN is 1234", thread())
    invoke_sync(agent, "Again", thread())

    sent = provider.requests[-1]["messages"]
    assert [each["reasoning_content"] for each in sent if each["role"] == "assistant"] == ["First.", "Second."]
    assert sent[0]["content"] == "My PIN is ****"


@pytest.mark.parametrize("model", ["deepseek by name", "ChatOpenAI", "ChatMistralAI"])
@pytest.mark.parametrize("invoke", [invoke_sync, invoke_async])
def test_arguments_that_are_encoded_twice_are_taken(provider, board, invoke, model):
    board.add_tool(lambda text: text.upper(), "shout", description="Shout.", read_only=True)
    twice = Turn(calls=(("shout", json.dumps('{"text": "hi"}')),))
    provider.default = lambda body: echo(body) if body["messages"][-1]["role"] == "tool" else twice

    assert answer(invoke(create_agent(MODELS[model](), board), "Shout")) == "HI"


def test_gemini_logs_nothing_about_an_ordinary_tool(board, caplog):
    create_agent("google_genai:test", board).invoke({"messages": "Hi"})

    assert "not supported in schema" not in caplog.text
