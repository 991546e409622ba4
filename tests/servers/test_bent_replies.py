"""A reply that breaks the specification gives all that can be read of it, alike on every transport."""

import json

import pytest

from support.outside import wait_until

pytestmark = pytest.mark.slow


PNG = "iVBORw0KGgo="
NO_ID = '{"jsonrpc": "2.0", "id": null, "error": {"code": %d, "message": "Too odd"}}'


def result(value):
    return '{"jsonrpc": "2.0", "id": $ID, "result": %s}' % json.dumps(value)  # noqa: UP031


def blocks(*content):
    return result({"content": content})


READABLE = [
    (blocks({"type": "text", "text": "Found"}, {"type": "json", "json": {"a": 1}}), 'Found\n{"a": 1}'),
    (blocks({"type": "json", "data": [1]}, None, "plain", 5), "[1]\nplain\n5"),
    (blocks({"type": "text", "text": {"a": "é"}}, {"type": "text"}, {"text": "untyped"}), '{"a": "é"}\nuntyped'),
    (blocks({"type": "text", "text": "kept", "annotations": {"priority": 5}, "_meta": []}), "kept"),
    (blocks({"type": "text", "text": "kept", "annotations": None, "data": None}), "kept"),
    (blocks({"type": "text", "text": "half \ud83d"}), "half ?"),
    (blocks({"type": "text", "text": "a$b"}).replace("$b", "\u2028\tb"), "a\u2028\tb"),
    (blocks({"type": "hologram", "size": 3}), '{"type": "hologram", "size": 3}'),
    (blocks({"type": "video", "data": "aB" * 400, "n": 1}), '{"type": "video", "data": "[binary]", "n": 1}'),
    (blocks({"type": "image", "data": PNG}), "[image: image/png"),
    (blocks({"type": "image", "data": PNG, "mimeType": 5}), "[image: image/png"),
    (blocks({"type": "image", "data": f"data:image/png;base64,{PNG}"}), "[image: image/png"),
    (blocks({"type": "image", "source": {"data": PNG, "media_type": "image/png"}}), "[image: image/png"),
    (blocks({"type": "resource", "resource": {"uri": "a.txt", "text": [1], "mimeType": 5}}), "[resource: a.txt]\n[1]"),
    (blocks({"type": "resource", "uri": "file:///a", "text": "flat"}), "[resource: file:///a]\nflat"),
    (blocks({"type": "resource_link", "uri": "file:///a", "size": "big"}), "[link: file:///a"),
    (result({"content": "done", "isError": "false", "_meta": []}), "done"),
    (result({"content": {"type": "text", "text": "lone"}}), "lone"),
    (result({"content": None, "structuredContent": {"a": 1}, "isError": None}), '{"a": 1}'),
    (result({"structuredContent": [1]}), '{"result": [1]}'),
    (result({"success": True, "rows": [1]}), '{"success": true, "rows": [1]}'),
    (result({"toolResult": {"content": [{"type": "text", "text": "old"}]}}), "old"),
    (result("bare"), "bare"),
    ('{"id": $ID, "result": {"content": "no version"}, "error": null}', "no version"),
    ('{"jsonrpc": "2.0", "id": $ID.0, "result": {"content": "double"}}', "double"),
    (f"[{result('in a batch')}]", "in a batch"),
]
FAILED = [
    (result({"content": "No", "isError": "true"}), "No"),
    (result({"content": "No", "is_error": True}), "No"),
    ('{"jsonrpc": "2.0", "id": $ID, "error": "No such row"}', "No such row"),
    ('{"jsonrpc": "2.0", "id": $ID, "error": {"code": "ENOENT", "message": "Gone"}}', "ENOENT"),
    ('{"jsonrpc": "2.0", "id": $ID, "error": {"code": -32603, "message": "Oops", "data": "disk full"}}', "disk full"),
    (NO_ID % -32602, "Too odd"),
    ('{"jsonrpc": "2.0", "error": {"code": -32600, "message": "Too odd"}}', "Too odd"),
]


@pytest.fixture(params=["stdio", "http", "json", "sse"])
def answered(request, board_of, faulty):
    """Gives what comes of a write that is answered with this text."""
    board = board_of(faulty.entry(request.param.replace("json", "http"), timeout_seconds=10))

    def call(reply):
        faulty.set(json=request.param == "json", replies={"tools/call": [reply]})
        return board.call_tool("s__increment")

    return call


def test_what_can_be_read_is_given(answered):
    for reply, start in READABLE:
        found = answered(reply)
        assert not found.is_error and found.text.startswith(start), (reply, found.text)
    for empty in (result(None), result({}), '{"jsonrpc": "2.0", "id": $ID}'):
        assert (answered(empty).is_error, answered(empty).text) == (False, "")


def test_a_failure_stays_a_failure(answered):
    for reply, words in FAILED:
        found = answered(reply)
        assert found.is_error and words in found.text and "unknown" not in found.text, (reply, found.text)


def test_json_that_is_labelled_as_text_is_read(board_of, make_faulty):
    assert (
        board_of(make_faulty(json=True, content_type="text/plain").entry("http")).call_tool("s__increment").text == "1"
    )


def test_a_compressed_reply_is_repaired_and_limited_like_any_other(board_of, make_faulty, monkeypatch):
    monkeypatch.setattr("pegboard.servers.http_bodies.MAX_MESSAGE_BYTES", 100_000)
    board = board_of(make_faulty(gzip=True).entry("http"))

    assert board.call_tool("s__verbatim", {"result": r'{"content": "half \ud83d"}'}).text == "half ?"
    assert "over the limit" in board.call_tool("s__large", {"size": 200_000}).text


def test_an_event_of_several_lines_is_still_one_message(board_of, make_faulty):
    lines = '{"jsonrpc": "2.0", "id": $ID, "result":\r\ndata: {"content": "whole"}\r\ndata: }'

    assert board_of(make_faulty(replies={"tools/call": [lines]}).entry("http")).call_tool("s__echo").text == "whole"


def test_an_internal_error_with_no_id_does_not_prove_that_a_write_failed(board_of, make_faulty):
    found = board_of(make_faulty(replies={"tools/call": [NO_ID % -32603]}).entry()).call_tool("s__increment")

    assert "error -32603: Too odd" in found.text and "outcome is unknown" in found.text


def test_an_error_that_answers_a_notification_fails_no_request(board_of, make_faulty):
    faulty = make_faulty(replies={"notifications/initialized": [NO_ID % -32601]})

    assert board_of(faulty.entry()).call_tool("s__increment").text == "1"


def test_an_error_with_no_id_is_given_to_neither_of_two_calls(board_of, faulty, threads):
    board = board_of(faulty.entry())
    first = threads.submit(board.call_tool, "s__read", {"until": "go"})
    wait_until(lambda: faulty.lines("calls"))

    assert board.call_tool("s__noise", {"stdout": NO_ID % -32603 + "\n"}).text == "quiet again"
    faulty.touch("go")
    assert first.result().text == "read"


def test_a_line_of_a_json_log_is_no_reply(board_of, faulty):
    line = '{"level": "warn", "error": "slow disk"}\n'

    assert board_of(faulty.entry()).call_tool("s__noise", {"stdout": line}).text == "quiet again"


@pytest.mark.parametrize("stray", ["Loading...", "50%\r", "\x1b]0;title\x07"])
def test_a_reply_after_output_with_no_line_end_is_read(board_of, faulty, stray):
    assert board_of(faulty.entry()).call_tool("s__noise", {"stdout": stray}).text == "quiet again"


def test_a_message_that_a_log_quotes_is_no_reply(board_of, make_faulty):
    lines = f"upstream said: {result('theirs')}\n{result('ours')}"

    assert board_of(make_faulty(replies={"tools/call": [lines]}).entry()).call_tool("s__echo").text == "ours"


@pytest.mark.parametrize(
    "greeting",
    [
        {"protocolVersion": "2024-10-07", "capabilities": {"tools": True, "prompts": False}},
        {"protocolVersion": "1.0", "capabilities": [], "serverInfo": {"name": "php", "version": 1}},
        {"capabilities": {"tools": [], "logging": None}, "serverInfo": {"name": "n"}, "instructions": ["a"]},
    ],
)
def test_a_sloppy_handshake_is_taken(board_of, make_faulty, greeting):
    assert (
        board_of(make_faulty(replies={"initialize": [result(greeting)]}).entry()).call_tool("s__increment").text == "1"
    )


def test_one_bad_resource_or_prompt_costs_only_itself(board_of, make_faulty):
    replies = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"resources": {}, "prompts": {}}},
        "resources/list": {"resources": [{"uri": "a://1", "size": "big"}, {"name": "nowhere"}, 5]},
        "resources/read": {"contents": [{"text": {"a": 1}}]},
        "prompts/list": {"prompts": [{"name": "greet", "description": 5}, {}]},
        "prompts/get": {"messages": [{"role": "system", "content": "Be kind."}]},
    }
    board = board_of(make_faulty(replies={method: [result(value)] for method, value in replies.items()}).entry())

    assert [each["uri"] for each in board.list_resources()] == ["a://1"]
    assert board.read_resource("a://1", server="s").body == '{"a": 1}'
    (prompt,) = board.list_prompts()
    assert board.get_prompt(prompt["name"])["messages"] == [
        {"role": "user", "content": {"type": "text", "text": "Be kind."}}
    ]


def test_a_server_that_ignores_the_newest_greeting_starts_in_a_short_time(board_of, make_faulty):
    faulty = make_faulty(replies={"server/discover": []})

    assert board_of(faulty.entry(startup_timeout_seconds=6)).call_tool("s__increment").text == "1"
    assert len(faulty.pids) == 1
