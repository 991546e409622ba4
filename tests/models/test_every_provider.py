"""What holds for every model given by name, each with its real client."""

import asyncio
import socket
import threading
import time

import pytest

from pegboard import create_agent
from pegboard.agent.models import load_model, silence
from pegboard.errors import ModelError, RateLimitError, UnusableModelError
from support.asking import WAYS, adding_board, awaited, failure, invoked, streamed, streamed_async, two_calls
from support.outside import wait_until
from support.providers import KEY, Turn, fail, say

pytestmark = pytest.mark.slow


BEDROCK, GEMINI = "bedrock_converse:us.anthropic.claude-sonnet-5-6", "google_genai:gemini-3.5-flash"
EVERY = [
    "openai-chat:test",
    "openai-responses:test",
    "azure_openai:test",
    "ollama:test",
    "anthropic:test",
    BEDROCK,
    GEMINI,
]
every = pytest.mark.parametrize("model", EVERY)


def agent_for(model, **options):
    tries = {"max_retries": 1 if model == GEMINI else 0}
    return create_agent(load_model(model, options=tries | options), adding_board())


@every
def test_tools_reasoning_and_usage_work_in_every_way(model, provider):
    agent = agent_for(model)

    for way in WAYS:
        provider.script = [two_calls(), say("They are 3 and 7.")]
        messages = way(agent)

        assert [message.text for message in messages[2:4]] == ["3", "7"]
        assert messages[-1].content == "They are 3 and 7."
        usage = messages[-1].usage_metadata
        assert (usage["input_tokens"], usage["output_tokens"]) == (20, 5)
        assert usage["input_token_details"]["cache_read"] == (0 if model == "ollama:test" else 8)
    assert provider.refusals == []


@every
def test_a_silent_endpoint_ends_at_the_limit_and_is_not_asked_again(model, provider, monkeypatch):
    monkeypatch.setenv("PEGBOARD_MODEL_TIMEOUT_SECONDS", "0.5")
    provider.default = Turn(silent=True)
    agent = create_agent(model, adding_board())

    for way in (invoked, streamed_async):
        assert "did not answer in time (0.5 s). Try again, or raise PEGBOARD_MODEL" in str(failure(agent, way))
    time.sleep(1.5)  # Until the first request's client has given up its read, and would try again.
    assert len(provider.requests) <= 2


@pytest.mark.parametrize("model", ["openrouter:test", "anthropic:test"])
@pytest.mark.parametrize("way", [invoked, streamed_async])
def test_keep_alive_bytes_are_no_answer(model, way, provider):
    provider.default = Turn(silent=True, pings=True)

    assert "did not answer in time" in str(failure(agent_for(model, timeout=0.3), way))


@pytest.mark.parametrize("model", ["openai:test", "anthropic:test"])
@pytest.mark.parametrize("way", [streamed, streamed_async])
def test_a_slow_answer_may_take_longer_than_the_limit(model, way, provider):
    agent = agent_for(model, timeout=1.5)
    provider.script = [say("word " * 10, pace=0.2)]

    assert way(agent)[-1].text == "word " * 10


@pytest.mark.parametrize("way", [invoked, awaited])
def test_a_long_wait_is_shown(way, provider, monkeypatch, caplog):
    monkeypatch.setattr(silence, "NOTE_AFTER_SECONDS", 0.1)
    provider.default = Turn(silent=True)

    failure(agent_for(f"openai:{way.__name__}", timeout=0.5), way)

    assert f"Still waiting for openai:{way.__name__} after 0 s. The limit is 0.5 s." in caplog.messages


def test_the_limit_covers_retries(provider):
    provider.default = fail(429, retry_after=30)

    assert isinstance(failure(agent_for("openai:test", timeout=1, max_retries=2)), RateLimitError)


def test_the_users_own_model_has_the_limit_too(provider, monkeypatch):
    from langchain_openai import ChatOpenAI

    monkeypatch.setenv("PEGBOARD_MODEL_TIMEOUT_SECONDS", "0.3")
    provider.default = Turn(silent=True)

    assert "did not answer in time" in str(failure(create_agent(ChatOpenAI(model="test"), adding_board()), awaited))


@every
def test_every_failure_is_one_line(model, provider):
    agent = agent_for(model)

    for way in (invoked, streamed_async):
        provider.default = fail(429, "Slow down")
        assert isinstance(failure(agent, way), RateLimitError)
        provider.default = fail(503, "Come back\nlater")
        assert "(503): Come back later. Try again later." in str(failure(agent, way))
        provider.default = fail(404, "No such model")
        assert isinstance(failure(agent, way), UnusableModelError)
        for page in (b"<html>Log in to the Wi-Fi</html>", b"", b"[]", b'{"choices": 3, "output": 3, "message": 3}'):
            provider.default = Turn(raw=page)
            try:
                assert "gave no answer" in way(agent)[-1].text
            except ModelError as error:
                assert "\n" not in str(error)
    provider.default = fail(200, "Overloaded")
    assert "Overloaded" in str(failure(agent, streamed))
    provider.default = say("The answer is 42", cut=True)
    assert "in the middle" in str(failure(agent, streamed))
    if model != "ollama:test":
        provider.key = "another"
        assert "refused the key" in str(error := failure(agent)) and KEY not in str(error)


@pytest.mark.parametrize("model", [BEDROCK, GEMINI, "azure_openai:test"])
def test_an_unreachable_cloud_names_its_variable(model, provider):
    provider.close()

    error = failure(agent_for(model))

    assert isinstance(error, UnusableModelError)
    assert "at 127.0.0.1:" in str(error) and any(variable in str(error) for variable in provider.env)


@pytest.mark.parametrize("model", [model for model in EVERY if model != "ollama:test"])
def test_a_refused_temperature_is_left_out_with_one_note(model, provider, caplog):
    def answer(body):
        return fail(400, "'temperature' is not supported with this model.") if "temperature" in str(body) else "Hi."

    provider.default = answer
    agent = agent_for(model, temperature=0)

    assert [way(agent)[-1].text for way in (invoked, streamed_async)] == ["Hi.", "Hi."]
    assert len(provider.requests) <= 3
    assert caplog.text.count("takes no temperature") == 1


def test_a_model_known_to_refuse_a_temperature_is_never_sent_one(provider, caplog):
    invoked(agent_for("anthropic:claude-sonnet-5-5", temperature=0))

    assert ["temperature" in body for body in provider.requests] == [False]
    assert caplog.text.count("takes no temperature") == 1


@every
def test_proxy_variables_leave_loopback_alone(model, provider, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:9")
    monkeypatch.setenv("ALL_PROXY", "socks://127.0.0.1:9")
    agent = agent_for(model)

    assert [way(agent)[-1].text for way in (invoked, awaited)] == ["Done.", "Done."]


@pytest.mark.parametrize("model", ["openai:test", "ollama:test", "anthropic:test", BEDROCK, GEMINI])
def test_another_machine_is_reached_through_the_proxy(model, provider, monkeypatch):
    def loopback_only(host, *rest, look_up=socket.getaddrinfo, **options):
        assert host == "127.0.0.1"
        return look_up(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)  # The stand-in is the proxy.
    for name, value in provider.env.items():
        monkeypatch.setenv(name, value.replace(provider.url, "http://models.invalid"))
    monkeypatch.setenv("HTTP_PROXY", provider.url.removeprefix("http://"))

    assert invoked(agent_for(model))[-1].text == "Done."
    assert provider.paths[0].startswith("http://models.invalid/")


def test_a_cancelled_request_to_bedrock_does_not_hold_up_the_loops_end(provider):
    provider.default = Turn(silent=True)
    model, before = load_model(BEDROCK), set(threading.enumerate())

    async def ask_and_cancel():
        task = asyncio.create_task(model.ainvoke("Hi"))
        await asyncio.to_thread(wait_until, lambda: provider.requests)
        task.cancel()

    asyncio.run(ask_and_cancel())

    assert len(provider.requests) == 1
    assert all(thread.daemon for thread in set(threading.enumerate()) - before)
