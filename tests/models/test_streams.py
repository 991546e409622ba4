"""Chat Completions as servers really stream it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pegboard.agent.models import load_model
from pegboard.agent.models.chat_parser import ChatParser
from pegboard.errors import ModelError
from support.providers import Turn

A, B = '{"a": 1}', '{"a": 2}'
ONE, TWO = [("add", {"a": 1})], [("add", {"a": 1}), ("add", {"a": 2})]
END = {"choices": [{"delta": {}, "finish_reason": "stop"}]}


def piece(arguments=None, name=None, **fields):
    return {"choices": [{"delta": {"tool_calls": [{**fields, "function": {"name": name, "arguments": arguments}}]}}]}


def text(content):
    return {"choices": [{"delta": {"content": content}}]}


def answer(provider, raw):
    provider.script = [Turn(raw=raw)]
    return load_model("openai:test").invoke("Hi", stream=True)


GARBLED = {
    "no index": ([piece(A[:3], "add", id="x"), piece(A[3:]), piece(B, "add", id="y")], TWO),
    "no index, id and name each time": ([piece(A[:3], "add", id="x"), piece(A[3:], "add", id="x")], ONE),
    "no index, no id": ([piece(A, "add", id=""), piece(B, "add", id="")], TWO),
    "one index for all": ([piece(A, "add", index=0, id="x"), piece(B, "add", index=0, id="y")], TWO),
    "one index, no id": ([piece(A, "add", index=0), piece(B, "add", index=0)], TWO),
    "one index and one id": ([piece(A, "add", index=0, id="x"), piece(B, "add", index=0, id="x")], TWO),
    "one index, second call in pieces": (
        [piece(A, "add", index=0), piece("", "add", index=0), piece(B[:3], index=0), piece(B[3:], index=0)],
        TWO,
    ),
    "one id for all": ([piece(A, "add", index=0, id="x"), piece(B, "add", index=1, id="x")], TWO),
    "a new id each time": ([piece(A[:3], "add", index=0, id="x"), piece(A[3:], index=0, id="y")], ONE),
    "a new id and the name each time": (
        [piece(part, "add", index=0, id=f"x{n}") for n, part in enumerate(["", A[:3], A[3:]])],
        ONE,
    ),
    "a new index each time": ([piece("", "add", index=0, id="x"), piece(A[:3], index=1), piece(A[3:], index=2)], ONE),
    "interleaved": (
        [piece(A[:3], "add", index=0, id="x"), piece(B, "add", index=1, id="y"), piece(A[3:], index=0)],
        TWO,
    ),
    "name in parts": ([piece(None, "a", index=0, id="x"), piece(None, "dd", index=0), piece(A, index=0)], ONE),
    "name last": ([piece(A, index=0, id="x"), piece(None, "add", index=0)], ONE),
    "name again at the end": ([piece(A, "add", index=0, id="x"), piece("", "add", index=0)], ONE),
    "all so far each time": ([piece(A[:3], "add", index=0, id="x"), piece(A[:6], index=0), piece(A, index=0)], ONE),
    "whole again at the end": (
        [piece(A[:3], "add", index=0, id="x"), piece(A[3:], index=0), piece('{"a":1}', "add", index=0, id="x")],
        ONE,
    ),
    "a placeholder first": ([piece("{}", "add", index=0, id="x"), piece(A[:3], index=0), piece(A[3:], index=0)], ONE),
    "a placeholder last": ([piece(A, "add", index=0, id="x"), piece("{}", index=0)], ONE),
    "an object": ([piece({"a": 1}, "add", index=0, id=7)], ONE),
    "encoded twice": ([piece(json.dumps(A), "add", index=0, id="x")], ONE),
    "an empty call": ([piece(A, "add", index=0, id="x"), piece("", "", index=1, id="")], ONE),
    "no arguments": ([piece("", "add", index=0, id="x"), piece("", "add", index=0, id="y")], [("add", {})] * 2),
}


@pytest.mark.parametrize(("events", "calls"), GARBLED.values(), ids=GARBLED)
def test_a_garbled_call_with_one_reading_is_taken(events, calls, provider):
    reply = answer(provider, [*events, END])

    assert [(call["name"], call["args"]) for call in reply.tool_calls] == calls
    assert len({call["id"] for call in reply.tool_calls}) == len(calls) and not reply.invalid_tool_calls


@pytest.mark.parametrize("parts", [['{"a": ', '{"b": 1}'], [A, B], ['{"a": "x', "{}"]])
def test_arguments_with_no_sure_reading_are_never_run(parts, provider):
    reply = answer(provider, [piece("", "add", index=0, id="x"), *(piece(part, index=0) for part in parts), END])

    assert (len(reply.tool_calls), len(reply.invalid_tool_calls)) == (0, 1)


@pytest.mark.parametrize(
    "raw",
    [
        [text("Hi"), "[DONE]"],
        [{"choices": [], "prompt_filter_results": []}, "null", text(None), text("Hi"), END],
        [b": ping\r\n\r\n", b"data:" + json.dumps(text("Hi")).encode() + b"\r\n\r\n", b"data: [DONE]"],
        [text([{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}]), text("Hi"), END],
        {"choices": [{"message": {"content": "Hi"}}]},
        json.dumps({"choices": [{"message": {"content": "Hi"}}], "usage": {}}, indent=1).encode(),
    ],
)
def test_an_answer_may_be_framed_loosely(raw, provider):
    assert answer(provider, raw).content == "Hi"


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ({"object": "error", "message": "Engine died", "code": 500}, "Engine died"),
        (b'error: {"code": 500, "message": "Slot lost"}\n\n', "Slot lost"),
        ({"choices": [{"delta": {}, "finish_reason": "error"}]}, "gave up"),
        (b'data: {"choices": [{"delta": {"cont\n\n', "in the middle"),
    ],
)
def test_a_failure_after_some_words_is_no_answer(last, cause, provider):
    with pytest.raises(ModelError, match=cause):
        answer(provider, [text("The answer is"), last, "[DONE]"])


@given(st.lists(st.text(), max_size=4), st.integers(1, 40))
def test_text_survives_any_division_of_the_bytes(words, size):
    events = [*map(text, words), END]
    data = "".join(f"data: {json.dumps(event, ensure_ascii=False)}\n\n" for event in events).encode()
    reply = ChatParser("openai:test")

    for start in range(0, len(data), size):
        reply.feed(data[start : start + size])
    reply.finish()

    assert reply.whole().content == "".join(words)
