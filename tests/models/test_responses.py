"""The Responses API, and which names lead to it."""

import base64
import io

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from PIL import Image
from pydantic import BaseModel

from pegboard import create_agent
from pegboard.agent.models import load_model
from pegboard.agent.models.identity import wire_format
from pegboard.errors import RateLimitError
from support.asking import QUESTION, WAYS, adding_board, failure, invoked, streamed, two_calls
from support.providers import Turn, fail, say

MODEL = "openai-responses:gpt-6-luna"


def kinds(body):
    return [item.get("role") or item["type"] for item in body["input"]]


@pytest.mark.parametrize(
    ("spec", "url", "form"),
    [
        ("openai:gpt-5.6-terra", None, "responses"),
        ("openai:any", "https://api.openai.com/v1", "responses"),
        ("openai:any", "https://eu.api.openai.com/v1/", "responses"),
        ("openai:any", "https://mine.openai.azure.com/openai/v1", "responses"),
        ("openai:any", "https://mine.services.ai.azure.com/openai/v1", "responses"),
        ("openai:gpt-6-luna", "http://localhost:8000/v1", "chat"),
        ("openai:gpt-6-luna", "https://api.openai.com.example/v1", "chat"),
        ("openai-chat:any", None, "chat"),
        ("openai-responses:any", "http://localhost:8000/v1", "responses"),
    ],
)
def test_the_name_and_the_address_choose_the_api(spec, url, form, monkeypatch):
    """Nothing is sent: a model is only made."""
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up-0123456789")
    monkeypatch.setenv("OPENAI_BASE_URL", url or "")

    assert wire_format(load_model(spec)) == form


@pytest.mark.parametrize("way", WAYS)
def test_nothing_is_stored_and_reasoning_travels_encrypted(way, provider):
    provider.script = [Turn("Let me add.", reasoning="Sums.") + two_calls(), say("3 and 7.", reasoning="Done.")]
    agent = create_agent(MODEL, adding_board(), system_prompt="Be brief.")

    messages = way(agent)
    agent.invoke({"messages": [*messages, HumanMessage("Thanks")]})

    _, second, third = provider.requests
    assert all(body["store"] is False and "previous_response_id" not in body for body in provider.requests)
    assert kinds(second) == [
        "system",
        "user",
        "reasoning",
        "assistant",
        *["function_call"] * 2,
        *["function_call_output"] * 2,
    ]
    assert second["input"][2]["encrypted_content"] and second["input"][3]["phase"] == "commentary"
    assert third["input"][: len(second["input"])] == second["input"]
    assert kinds(third)[-3:] == ["reasoning", "assistant", "user"]
    assert messages[-1].content == "3 and 7."
    assert messages[-1].usage_metadata["output_token_details"] == {"reasoning": 2}


def test_tools_are_flat_and_not_strict(provider):
    invoked(create_agent(MODEL, adding_board()))

    [add] = [tool for tool in provider.requests[0]["tools"] if tool["name"] == "add"]
    assert (add["type"], add["strict"], add["parameters"]["required"]) == ("function", False, ["a", "b"])


def test_reasoning_is_left_out_when_its_call_is_gone_or_cannot_be_read(provider):
    provider.script = [two_calls()]
    model = load_model(MODEL)
    reply = model.invoke("Hi")
    results = [ToolMessage("3", tool_call_id=made["id"]) for made in reply.tool_calls]

    model.invoke([HumanMessage("Hi"), reply.model_copy(update={"tool_calls": []}), HumanMessage("Stop")])
    assert kinds(provider.requests[-1]) == ["user", "user"]

    provider.rules.signed.clear()  # As with another account's key.
    assert model.invoke([HumanMessage("Hi"), reply, *results]).text == "Done."
    assert "reasoning" not in kinds(provider.requests[-1])


def test_a_model_that_does_not_reason_is_asked_for_none(provider):
    provider.default = lambda body: fail(400, "Encrypted content is not supported.") if "include" in body else "Hi."
    model = load_model(MODEL)

    assert [model.invoke("Hi").text for _ in range(2)] == ["Hi.", "Hi."]
    assert len(provider.requests) == 3


def test_images_go_in_questions_and_in_results(provider):
    Image.new("RGB", (4, 4)).save(file := io.BytesIO(), "PNG")
    data = base64.b64encode(file.getvalue()).decode()
    content = [{"type": "text", "text": "See"}, {"type": "image", "base64": data, "mime_type": "image/png"}]
    asked = AIMessage("", tool_calls=[{"id": "c1", "name": "look", "args": {}}])

    load_model(MODEL).invoke([HumanMessage(content), asked, ToolMessage(content, tool_call_id="c1")])

    question, _, result = provider.requests[0]["input"]
    image = {"type": "input_image", "image_url": f"data:image/png;base64,{data}", "detail": "auto"}
    assert question["content"] == result["output"] == [{"type": "input_text", "text": "See"}, image]


def test_options_take_this_apis_form(provider):
    options = {"reasoning_effort": "low", "reasoning": {"summary": "auto"}, "verbosity": "low", "service_tier": "flex"}

    invoked(create_agent(MODEL, adding_board(), max_tokens=77, model_options=options))

    body = provider.requests[0]
    assert (body["reasoning"], body["text"]) == ({"summary": "auto", "effort": "low"}, {"verbosity": "low"})
    assert (body["service_tier"], body["max_output_tokens"]) == ("flex", 77)
    assert not body.keys() & {"reasoning_effort", "verbosity", "max_tokens"}


def test_structured_output(provider):
    class Sum(BaseModel):
        total: int

    provider.script = [two_calls(), '{"total": 10}']

    assert create_agent(MODEL, adding_board(), response_format=Sum).invoke(QUESTION)["structured_response"].total == 10
    assert provider.requests[0]["text"]["format"]["schema"]["required"] == ["total"]


@pytest.mark.parametrize("way", WAYS)
def test_a_failure_inside_a_200_has_its_cause(way, provider):
    failed = {"status": "failed", "output": [], "error": {"code": "server_error", "message": "It broke"}}
    provider.script = [
        fail(200, "Rate limit reached. Please try again in 1.5s.", code="rate_limit_exceeded"),
        fail(200, "You have run out", code="insufficient_quota"),
        Turn(raw=[{"type": "response.failed", "response": failed}]),
    ]
    agent = create_agent(MODEL, adding_board())

    error = failure(agent, way)
    assert isinstance(error, RateLimitError) and error.retry_after == 1.5
    assert "no credit" in str(failure(agent, way))
    assert "It broke" in str(failure(agent, way))


@pytest.mark.parametrize("way", [invoked, streamed])
def test_an_answer_that_was_cut_off_says_so(way, provider):
    provider.script = [say("Once upon", finish="length")]

    assert "token limit in the middle" in way(create_agent(MODEL, adding_board()))[-1].content


@pytest.mark.parametrize("way", [invoked, streamed])
def test_chat_openai_gets_the_same_one_line(way, provider):
    from langchain_openai import ChatOpenAI

    provider.default = fail(200, "Slow down", code="rate_limit_exceeded")

    error = failure(create_agent(ChatOpenAI(model="test", use_responses_api=True), adding_board()), way)

    assert isinstance(error, RateLimitError) and ": Slow down. Try again" in str(error)
