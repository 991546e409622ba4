"""What is particular to one provider, and the options of a model given by name."""

import asyncio
import re
import sys
from pathlib import Path
from typing import get_args

import pytest
from pydantic import BaseModel

from pegboard import Board, ConfigError, create_agent
from pegboard.agent.models import load_model
from support.asking import QUESTION, adding_board, invoked, streamed, two_calls
from support.providers import KEY, call, fail

ROOT = Path(__file__).parents[2]


def test_every_model_that_we_name_is_current():
    from anthropic._data.deprecated_models import DEPRECATED_MODELS
    from anthropic.types import Model
    from openai.types.shared import chat_model

    announced = Path(chat_model.__file__).read_text().partition('"""Deprecated values')[2]
    ending = {*re.findall(r'"([\w.-]+)"', announced), *DEPRECATED_MODELS}
    current = {*get_args(chat_model.ChatModel), *get_args(get_args(Model)[0])} - ending
    patterns = ("README.md", ".env.example", "docs/**/*.md", "examples/**/*.py", "src/**/*.py")
    named = {
        (name.replace(".", "-") if name.startswith("claude") else name, path.name)
        for pattern in patterns
        for path in ROOT.glob(pattern)
        for name in re.findall(r"\b(?:gpt-\d|claude-(?:opus|sonnet|haiku|\d))[\w.-]*\w", path.read_text("utf-8"))
    }

    assert "gpt-5-mini" in ending and ("gpt-6-luna", "README.md") in named
    assert {(name, place) for name, place in named if name not in current} == set()


@pytest.mark.parametrize("way", [invoked, streamed])
def test_ollama_gets_schemas_arguments_and_names_whole(way, provider):
    class Place(BaseModel):
        city: str

    board, written = Board(), []

    @board.tool(read_only=True)
    def write(content: str, place: Place, limit: int | None = None) -> str:
        """Write."""
        written.append(content)
        return "ok"

    provider.script = [call("write", content='{"a": 1}', place={"city": "Oslo"})]
    way(create_agent("ollama:test", board))

    [schema] = [t["function"]["parameters"] for t in provider.requests[0]["tools"] if t["function"]["name"] == "write"]
    *_, asked, result = provider.requests[1]["messages"]
    assert written == ['{"a": 1}'] == [asked["tool_calls"][0]["function"]["arguments"]["content"]]
    assert "city" in schema["properties"]["place"]["properties"] and "integer" in str(schema["properties"]["limit"])
    assert (result["tool_name"], result["content"]) == ("write", "ok")
    assert "authorization" not in provider.headers[0]


def test_ollama_takes_over_a_thread_and_hears_of_a_call_that_it_could_not_parse(provider):
    provider.script = [two_calls(), "3 and 7."]
    history = streamed(create_agent("anthropic:test", adding_board()))
    provider.script = [fail(500, "error parsing tool call: raw='{'"), "Again."]
    agent = create_agent("ollama:test", adding_board(), model_options={"max_retries": 0, "think": False, "seed": 3})

    assert agent.invoke({"messages": [*history, "Again?"]})["messages"][-1].content == "Again."
    assert (provider.requests[-1]["think"], provider.requests[-1]["options"]) == (False, {"num_ctx": 32768, "seed": 3})


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://127.0.0.1:11434"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":8080", "http://127.0.0.1:8080"),
        (" box:1/ ", "http://box:1"),
        ("[::1]", "http://[::1]:11434"),
        ("https://box/v1/", "https://box"),
    ],
)
def test_ollama_host_is_read_as_ollama_reads_it(host, url, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", host)

    assert load_model("ollama:test").base_url == url


@pytest.mark.parametrize(
    ("version", "path"),
    [("", "/openai/v1/responses"), ("v", "/openai/deployments/mine/chat/completions?api-version=v")],
)
def test_azure_takes_the_address_that_its_portal_shows(version, path, provider, monkeypatch):
    monkeypatch.setenv(
        "AZURE_OPENAI_ENDPOINT", f"{provider.url}/openai/deployments/mine/chat/completions?api-version=1"
    )
    monkeypatch.setenv("OPENAI_API_VERSION", version)

    assert load_model("azure_openai:mine").invoke("Hi").content == "Done."
    assert provider.paths == [path]
    assert (provider.headers[0]["api-key"], provider.headers[0]["authorization"]) == (KEY, None)


def test_the_users_caching_middleware_wins(provider):
    from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware

    theirs = AnthropicPromptCachingMiddleware(ttl="1h")
    invoked(create_agent("anthropic:test", adding_board(), system_prompt="Be brief.", middleware=[theirs]))

    assert provider.requests[0]["cache_control"]["ttl"] == "1h" and "5m" not in str(provider.requests[0])


@pytest.mark.parametrize("model", ["anthropic:test", "openai-responses:test", "ollama:test"])
def test_async_requests_share_one_connection(model, provider):
    agent = create_agent(model, adding_board())

    async def ask_often():
        for _ in range(3):
            await agent.ainvoke(QUESTION)
            [part async for part in agent.astream(QUESTION, stream_mode="messages")]

    asyncio.run(ask_often())

    assert (len(provider.requests), provider.connections) == (6, 1)


@pytest.mark.parametrize("way", ["values", "messages"])
def test_chat_openai_gives_structured_output_beside_tools_that_are_not_strict(way, provider):
    from langchain_openai import ChatOpenAI

    class Sum(BaseModel):
        total: int

    provider.script = [two_calls(), '{"total": 10}']
    agent = create_agent(ChatOpenAI(model="gpt-5.5", use_responses_api=False), adding_board(), response_format=Sum)

    assert list(agent.stream(QUESTION, stream_mode=[way, "values"]))[-1][1]["structured_response"] == Sum(total=10)
    assert provider.requests[0]["response_format"]["json_schema"]["name"] == "Sum"


def test_options_reach_the_provider(provider):
    load_model("openrouter:test", options={"top_p": 0.5, "provider": {"sort": "price"}}).invoke("Hi")
    load_model("anthropic:test", options={"top_k": 3}).invoke("Hi")

    first, second = provider.requests
    assert (first["top_p"], first["provider"], second["top_k"]) == (0.5, {"sort": "price"}, 3)


@pytest.mark.parametrize(
    ("spec", "options", "hint"),
    [
        ("openai:test", {"temperature": "hot"}, "temperature: Input should be a valid number"),
        ("anthropic:test", {"top_k": "many"}, "top_k: Input should be"),
        ("openai:test", {"timeout": 0}, "seconds above 0"),
        ("openai:test", {"model": "other"}, "Pegboard sets it"),
        ("openai:test", {"base_url": "localhost:1"}, "must start with http"),
        ("openai:test", "a=b", "must be a dict"),
        ("cohere:test", {}, "pip install langchain-cohere$"),
        ("gemini:test", {}, "Did you mean google_genai:test"),
    ],
)
def test_a_model_that_cannot_be_made_says_why(spec, options, hint, provider, monkeypatch):
    monkeypatch.setitem(sys.modules, "langchain_cohere", None)

    with pytest.raises(ConfigError, match=hint) as caught:
        load_model(spec, options=options)
    assert "\n" not in str(caught.value) and KEY not in str(caught.value)


@pytest.mark.parametrize(
    ("spec", "variable"),
    [
        ("bedrock_converse:amazon.nova-pro-v1:0", "AWS_REGION"),
        ("google_genai:test", "GOOGLE_API_KEY"),
        ("azure_openai:test", "AZURE_OPENAI_ENDPOINT"),
    ],
)
def test_a_missing_variable_is_named(spec, variable, provider, monkeypatch):
    monkeypatch.delenv(variable)

    with pytest.raises(ConfigError, match=variable):
        load_model(spec)


def test_options_are_refused_for_a_model_that_is_already_made(provider):
    with pytest.raises(ConfigError, match="given by name"):
        create_agent(load_model("openai:test"), Board(), model_options={"top_p": 1})


def test_any_other_provider_is_langchains(provider):
    model = load_model("anthropic_bedrock:anthropic.claude-sonnet-5-6", options={"top_k": 3})

    assert (type(model).__name__, model.top_k) == ("ChatAnthropicBedrock", 3)
