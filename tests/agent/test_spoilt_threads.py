"""Refusals that would come back with every later request of a thread."""

import json

import pytest

from pegboard import Board, create_agent
from pegboard.errors import ModelError
from support.agents import answer, invoke_sync, thread
from support.providers import call, fail, say

pytestmark = pytest.mark.slow


WINDOW = 8192


@pytest.fixture
def board():
    board = Board()
    board.add_tool(lambda: "SPOILT", "page", description="Read.", read_only=True)
    board.add_tool(lambda text: "Noted.", "note", description="Note.", read_only=True)
    return board


def refusing(is_bad, refusal):
    return lambda body: refusal if is_bad(body) else "Done."


def is_spoilt(body):
    return "SPOILT" in json.dumps(body)


def is_too_long(body):
    return len(json.dumps(body)) // 4 > WINDOW


@pytest.mark.parametrize(
    ("status", "wording"),
    [
        (400, "Input length 9000 exceeds the maximum allowed input length of 8192 tokens."),
        (400, "InternalError.Algo.InvalidParameter: Range of input length should be [1, 8192]"),
        (400, "Invalid request: Your request exceeded model token limit: 8192 (requested: 9000)"),
        (400, "prompt token count of 9000 exceeds the limit of 8192"),
        (422, "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8192. Given: 9000 `inputs`"),
        (400, "too many tokens: total number of tokens in the prompt cannot exceed 8192 - received 9000"),
        (400, "max_tokens must be at least 1, got -808."),
        (400, "Prompt exceeds max length"),
    ],
)
def test_a_full_window_is_known_in_any_wording(provider, board, status, wording):
    provider.default = refusing(is_too_long, fail(status, wording))
    agent = create_agent("openai:test", board, checkpointer=True)

    assert [answer(invoke_sync(agent, "some words here " * 600, thread())) for _ in range(4)] == ["Done."] * 4
    assert any(map(is_too_long, provider.requests))


def test_a_full_window_with_no_wording_fails_one_question(provider, board):
    provider.default = refusing(is_too_long, fail(400, "Bad Request"))
    agent, question = create_agent("openai:test", board, checkpointer=True), "some words here " * 600
    for _ in range(3):
        invoke_sync(agent, question, thread())
    with pytest.raises(ModelError, match="Bad Request"):
        invoke_sync(agent, question, thread())

    assert answer(invoke_sync(agent, question, thread())) == "Done."
    assert "summary of the conversation" in str(provider.requests[-1]) and "left out" not in str(provider.requests[-1])


def test_a_rate_limit_on_tokens_is_no_full_window(provider, board):
    provider.default = fail(429, "Too many tokens, please wait before trying again.")

    with pytest.raises(ModelError, match="limiting requests"):
        create_agent("openai:test", board).invoke({"messages": "Hi"})


@pytest.mark.parametrize("first", [call("page"), call("note", text="SPOILT")], ids=["a result", "a call"])
@pytest.mark.parametrize("refusal", [fail(403, "Attention Required!"), fail(400, "Disallowed special token.")])
def test_what_is_refused_for_an_unknown_reason_fails_one_question(provider, board, first, refusal):
    provider.script, provider.default = ["Hello.", first], refusing(is_spoilt, refusal)
    agent = create_agent("openai:test", board, checkpointer=True)
    invoke_sync(agent, "Hi", thread())
    with pytest.raises(ModelError):
        invoke_sync(agent, "Read it", thread())
    assert len(provider.requests) == 3

    assert answer(invoke_sync(agent, "Never mind", thread())) == "Done."
    provider.requests.clear()
    assert "SPOILT" in str(invoke_sync(agent, "And?", thread())["messages"])
    [sent] = provider.requests
    assert all(kept in str(sent) for kept in ("Hello.", "Read it", "Never mind"))


def test_a_filter_that_stops_the_models_own_answer_does_not_end_the_thread(provider, board):
    provider.script, provider.default = ["SPOILT"], refusing(is_spoilt, fail(400, "Content Exists Risk"))
    agent = create_agent("openai:test", board, checkpointer=True)
    invoke_sync(agent, "Hi", thread())
    with pytest.raises(ModelError):
        invoke_sync(agent, "More", thread())

    assert answer(invoke_sync(agent, "Anything?", thread())) == "Done."


def test_a_guess_that_does_not_help_is_not_kept(provider, board):
    provider.script, provider.default = ["Hello."], fail(400, "Down for repairs.")
    agent = create_agent("openai:test", board, checkpointer=True)
    invoke_sync(agent, "Hi", thread())
    for question in ("One", "Two"):
        with pytest.raises(ModelError, match="repairs"):
            invoke_sync(agent, question, thread())
    assert len(provider.requests) == 5
    provider.default = "Done."

    invoke_sync(agent, "Three", thread())

    assert "left out" not in str(provider.requests[-1])


@pytest.mark.parametrize(
    ("is_bad", "wording"),
    [
        (lambda message: len(message.get("tool_calls", [])) > 1, "This model only supports single tool-calls at once!"),
        (lambda message: message["role"] == "system", "System role not supported"),
        (lambda message: message["content"] is None, "argument of type 'NoneType' is not iterable"),
    ],
    ids=["two calls in a turn", "a system message", "null content"],
)
def test_a_templates_rule_is_learnt_from_one_refusal(provider, board, is_bad, wording):
    refused = []

    def reply(body):
        if any(map(is_bad, body["messages"])):
            refused.append(body)
            return fail(400, wording)
        return call("page") + call("note", text="a") if len(body["messages"]) < 3 else "Done."

    provider.default = reply
    agent = create_agent("openai:test", board, checkpointer=True, system_prompt="Be brief.")

    assert [answer(invoke_sync(agent, question, thread())) for question in ("Hi", "Again")] == ["Done."] * 2
    assert len(refused) == 1
    assert all(kept in str(provider.requests[-1]) for kept in ("Be brief.", "SPOILT", "Noted."))


def test_reasoning_that_a_gateway_cannot_look_up_is_left_out(provider, board):
    lost = fail(404, "Item with id 'rs_1' not found. Items are not persisted when `store` is set to false.")
    provider.script = [say("Hello.", reasoning="A greeting.")]
    provider.default = refusing(lambda body: any(item.get("type") == "reasoning" for item in body["input"]), lost)
    agent = create_agent("openai-responses:test", board, checkpointer=True)
    invoke_sync(agent, "Hi", thread())

    assert answer(invoke_sync(agent, "Again", thread())) == "Done."
    assert len(provider.requests) == 3
