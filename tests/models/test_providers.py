"""Each provider's real client, in a real agent, against a stand-in that enforces the provider's rules."""

import subprocess
import sys
import threading
import traceback

import pytest
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import HumanMessage
from pydantic import BaseModel

from pegboard import ConfigError, create_agent
from pegboard.agent.models import context_window, load_model
from pegboard.errors import RateLimitError, UnusableModelError
from support.asking import QUESTION, WAYS, adding_board, failure, invoked, streamed, streamed_async, two_calls
from support.providers import KEY, Turn, call, fail, say

pytestmark = pytest.mark.slow


KEYED = ["openai:test", "anthropic:claude-test", "groq:test", "openrouter:anthropic/test"]
MODELS = [*KEYED, "ollama:test"]


@pytest.fixture
def board():
    return adding_board()


@pytest.mark.parametrize("model", [*MODELS, "gemini"])
def test_one_agent_calls_tools_and_replays_reasoning_in_every_way(model, provider, board, monkeypatch):
    if model == "gemini":
        monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1beta/openai/")
    agent = create_agent("openai:gemini-3" if model == "gemini" else model, board)

    for way in WAYS:
        provider.script = [two_calls(), say("They are 3 and 7.")]
        messages = way(agent)

        assert [message.text for message in messages[2:]] == ["3", "7", "They are 3 and 7."]
        assert messages[-1].usage_metadata["input_tokens"] == 20
    assert len(provider.requests) == 8
    assert provider.refusals == []


def test_a_thread_can_move_to_another_provider(provider, board):
    history = []
    for model in ["openrouter:test", "anthropic:claude-test", "groq:test"]:
        provider.script = [Turn(reasoning="Hm." * (not history)) + call("add", a=1, b=2), "3"]
        if model.startswith("anthropic"):
            provider.forget_reasoning()
        history = create_agent(model, board).invoke({"messages": [*history, HumanMessage("1 + 2?")]})["messages"]

    assert len(history) == 12
    assert "reasoning" not in str(provider.requests[-1])


@pytest.mark.parametrize(("model", "cached"), [(MODELS[1], True), (MODELS[3], True), ("openrouter:qwen/test", False)])
def test_anthropic_models_get_the_prompt_cache(model, cached, provider, board):
    invoked(create_agent(model, board, system_prompt="Be brief."))

    assert (provider.requests[0].get("cache_control", {}).get("type") == "ephemeral") == cached


@pytest.mark.parametrize("model", MODELS)
def test_temperature_and_length_reach_the_provider(model, provider, board):
    invoked(create_agent(model, board, temperature=0.25, max_tokens=77))

    body = provider.requests[0]
    sent = body.get("options", body)
    assert (sent["temperature"], sent.get("max_tokens", sent.get("num_predict"))) == (0.25, 77)


def test_words_arrive_before_the_answer_is_whole(provider):
    provider.script = [say("One two three", hold=(rest := threading.Event()))]
    pieces = load_model("openai:test").stream("Count")

    assert next(pieces).text == "One "
    rest.set()
    assert "".join(piece.text for piece in pieces) == "two three"


def test_steps_share_one_connection_and_the_same_tools(provider, board):
    provider.script = [call("add", a=n, b=n) for n in range(5)]
    invoked(create_agent("openai:test", board))

    first, last = provider.requests[0], provider.requests[-1]
    assert provider.connections == 1
    assert last["tools"] == first["tools"]
    assert last["messages"][: len(first["messages"])] == first["messages"]


@pytest.mark.parametrize("way", [invoked, streamed])
@pytest.mark.parametrize("arguments", ['{"a": 1, "b": 2', "[1, 2]"])
def test_broken_arguments_are_never_completed_and_run(way, arguments, provider, board):
    provider.script = [Turn(calls=(("add", arguments),)), call("add", a=1, b=2), "3"]

    results = [message for message in way(create_agent("openai:test", board)) if message.type == "tool"]

    assert [message.status for message in results] == ["error", "success"]


def test_a_call_with_an_unsafe_name_does_not_spoil_the_thread(provider, board):
    provider.script = [call("functions.sum up", a=1), "Sorry."]

    assert invoked(create_agent("openai:test", board))[-1].text == "Sorry."


def test_half_a_surrogate_pair_is_sent_as_a_question_mark(provider):
    load_model("openai:test").invoke("odd \ud800 name")

    assert provider.requests[0]["messages"] == [{"role": "user", "content": "odd ? name"}]


@pytest.mark.parametrize("way", WAYS)
def test_a_call_that_groq_rejects_comes_back_as_feedback(way, provider, board):
    provider.script = [call("add", a="one", b=2), call("add", a=1, b=2), "3"]

    assert [message.text for message in way(create_agent("groq:test", board))[1:]] == ["", "3", "3"]
    assert "'one' is not of type 'integer'" in provider.requests[1]["messages"][-1]["content"]


def test_groq_rejecting_every_call_ends_the_run(provider, board):
    provider.default = call("add", a="one", b=2)

    assert "Try another model" in str(failure(create_agent("groq:test", board)))
    assert len(provider.requests) == 3


def test_structured_output(provider, board):
    class Sum(BaseModel):
        total: int

    provider.script = [call("Sum", total=3), '{"total": 4}', call("Sum", total=5)]

    for model, total in [("openai:test", 3), ("openai:gpt-4.1", 4)]:
        assert create_agent(model, board, response_format=Sum).invoke(QUESTION)["structured_response"].total == total
    assert load_model("openai:test").with_structured_output(Sum).invoke("Sum?") == Sum(total=5)


@pytest.mark.parametrize("model", KEYED)
def test_a_missing_key_is_named(model, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")

    with pytest.raises(ConfigError, match=f"^{model.partition(':')[0].upper()}_API_KEY is not set.*Export it"):
        load_model(model)


def test_a_server_of_ones_own_needs_no_key(provider, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    provider.key = "none"

    assert load_model("openai:test").invoke("Hi").text == "Done."


def test_a_pasted_key_may_have_space_around_it_but_no_curly_quotes(provider, monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", f" {KEY}\r\n")
    assert load_model("groq:test").invoke("Hi").text == "Done."

    monkeypatch.setenv("GROQ_API_KEY", f"“{KEY}”")
    with pytest.raises(ConfigError, match="Copy it again"):
        load_model("groq:test")


@pytest.mark.parametrize(
    ("name", "package", "extra"),
    [
        ("anthropic", "anthropic", "anthropic"),
        ("bedrock_converse", "aws", "bedrock"),
        ("google_genai", "google_genai", "gemini"),
    ],
)
def test_a_missing_extra_is_named(name, package, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, f"langchain_{package}", None)

    with pytest.raises(ConfigError, match=rf"pip install .*\[{extra}\]"):
        load_model(f"{name}:test")


@pytest.mark.parametrize(
    ("spec", "hint"), [("gpt-4o", "provider:name"), ("opnai:gpt-4o", "Did you mean openai:gpt-4o"), ("groq:", "NAME")]
)
def test_a_wrong_model_name_shows_the_form(spec, hint):
    with pytest.raises(ConfigError, match=hint):
        load_model(spec)


@pytest.mark.parametrize("model", KEYED)
def test_a_refused_key_is_named_and_never_shown(model, provider, board):
    provider.key = "another"

    error = failure(create_agent(model, board))

    assert f"(401). Set {model.partition(':')[0].upper()}_API_KEY" in str(error)
    assert KEY not in "".join(traceback.format_exception(error))


@pytest.mark.parametrize("model", MODELS)
def test_a_rate_limit_says_to_wait(model, provider, board):
    provider.default = fail(429, "Slow\ndown.")

    error = failure(create_agent(model, board), streamed_async)

    assert isinstance(error, RateLimitError)
    assert "(429): Slow down. Try again" in str(error)


def test_a_short_rate_limit_is_waited_out_and_a_long_one_reported(provider):
    provider.script = [fail(429), "Here.", fail(429, retry_after=3600)]
    model = load_model("openai:test")

    assert model.invoke("Hi").text == "Here."
    with pytest.raises(RateLimitError, match="in 3600 s") as caught:
        model.invoke("Hi")
    assert caught.value.retry_after == 3600


@pytest.mark.parametrize("model", MODELS)
def test_an_unreachable_endpoint_names_its_variable(model, provider, board, monkeypatch):
    provider.close()
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url.replace("//", "//me:hunter2@"))

    error = failure(create_agent(model, board))

    assert isinstance(error, UnusableModelError)
    assert f"Cannot reach {model.partition(':')[0]} at 127.0.0.1:" in str(error)
    assert any(variable in str(error) for variable in provider.env)
    assert "hunter2" not in str(error)


@pytest.mark.parametrize("model", ["openai:test", "ollama:test"])
def test_a_dropped_connection_is_no_fault_in_the_setup(model, provider, board):
    def hang_up(body):
        raise ConnectionError

    provider.default = hang_up

    error = failure(create_agent(model, board))

    assert "dropped the connection" in str(error)
    assert not isinstance(error, UnusableModelError)


@pytest.mark.parametrize("way", WAYS)
def test_an_error_inside_a_200_is_an_error(way, provider, board):
    provider.script = [fail(200, "Upstream is down", code=502), fail(200, "Busy", code=429), fail(200, code=402)]
    agent = create_agent("openrouter:test", board)

    assert "(502): Upstream is down" in str(failure(agent, way))
    assert isinstance(failure(agent, way), RateLimitError)
    assert "no credit" in str(failure(agent, way))


@pytest.mark.parametrize("model", MODELS)
def test_a_stream_that_fails_or_breaks_off_is_no_answer(model, provider, board):
    provider.script = [fail(200, "Overloaded"), say("The answer is 42", cut=True)]
    agent = create_agent(model, board)

    assert "Overloaded" in str(failure(agent, streamed))
    assert "in the middle" in str(failure(agent, streamed))


@pytest.mark.parametrize(
    ("refusal", "unusable"),
    [
        (fail(401), True),
        (fail(402), True),
        (fail(403, "Project does not have access to this model"), True),
        (fail(404, "The model does not exist"), True),
        (fail(400, "API key not valid. Please pass a valid API key."), True),
        (fail(400, "x/y is not a valid model ID"), True),
        (fail(400, "Gone", code="model_decommissioned"), True),
        (fail(400, "'temperature' does not support 0.5", code="unsupported_value"), True),
        (fail(403, "Key limit exceeded"), True),
        (fail(403, "Your input was flagged"), False),
        (fail(403, "Access denied. The request was blocked by policy"), False),
        (fail(404, "No endpoints found that support image input"), False),
        (fail(400, "Too much", code="context_length_exceeded"), False),
        (fail(400), False),
        (fail(500), False),
    ],
)
def test_a_fault_in_the_setup_is_told_from_one_in_the_request(refusal, unusable, provider, board):
    provider.default = refusal

    assert isinstance(failure(create_agent("openai:test", board)), UnusableModelError) == unusable


def test_other_refusals_name_their_fix(provider, board, monkeypatch):
    provider.script = [fail(404, "model not found"), fail(400, "Too much", code="context_length_exceeded")]

    assert "ollama pull test" in str(failure(create_agent("ollama:test", board)))
    assert isinstance(failure(create_agent("openai:test", board)), ContextOverflowError)
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    assert "the base URL" in str(failure(create_agent("openai:test", board)))


def test_langchains_own_classes_get_the_same_care(provider, board):
    from langchain_groq import ChatGroq
    from langchain_openai import ChatOpenAI

    provider.script = [call("add", a="one", b=2), call("add", a=1, b=2), "3"]
    assert invoked(create_agent(ChatGroq(model="test"), board))[-1].text == "3"
    assert "(401)" in str(failure(create_agent(ChatOpenAI(model="test", api_key="wrong"), board)))


def test_what_is_known_of_a_model(provider, monkeypatch):
    from langchain_openai import ChatOpenAI

    assert context_window(load_model("openai:gpt-5.2")) == ChatOpenAI(model="gpt-5.2").profile["max_input_tokens"]
    assert context_window(load_model("openai:gpt-5.4-mini")) == 272_000
    monkeypatch.setenv("PEGBOARD_CONTEXT_TOKENS", "8000")
    assert {context_window(load_model(model)) for model in MODELS} == {8000}


def test_openai_account_headers_go_to_no_other_provider(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: private")

    for model in ("openai:test", "groq:test"):
        load_model(model).invoke("Hi")

    assert [str(headers).count("private") for headers in provider.headers] == [2, 0]


def test_only_the_named_provider_is_imported(provider):
    code = "import sys; from pegboard.agent.models import load_model; load_model('groq:x'); print(*sys.modules)"

    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()

    assert not {"langchain_openai", "anthropic", "ollama", "xllamacpp", "huggingface_hub"} & set(modules)
