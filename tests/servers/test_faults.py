"""Servers that die, hang, refuse or talk nonsense."""

import json
import logging
import sys
import time

import pytest

from pegboard.board.board import call_path_of
from pegboard.servers.request import MAX_MESSAGE_BYTES
from support.outside import free_port, wait_until
from support.servers import alive, said

pytestmark = pytest.mark.slow


def test_a_killed_server_is_started_again_and_the_loss_is_told_once(board_of, faulty):
    board = board_of(faulty.entry())
    board.call_tool("s__increment")
    faulty.kill()

    after = board.call_tool("s__increment")

    assert said(after) == "1"
    assert "state from earlier calls was lost" in after.text
    assert board.call_tool("s__increment").text == "2"


def test_a_server_that_was_only_listed_had_no_state_to_lose(board_of, faulty):
    board = board_of(faulty.entry())
    board.list_tools()
    faulty.kill()

    assert board.call_tool("s__increment").text == "1"


def test_the_note_of_lost_state_does_not_hide_structured_content(board_of, faulty):
    board = board_of(faulty.entry())
    board.call_tool("s__increment")
    faulty.kill()

    result = board.call_tool("s__verbatim", {"result": '{"structuredContent": {"a": 1}}'})

    assert json.loads(result.body) == result.data == {"a": 1}
    assert "was restarted" in result.text


@pytest.mark.parametrize(("deaths", "survives"), [(1, True), (2, False)])
def test_a_read_is_sent_again_once(board_of, faulty, deaths, survives):
    result = board_of(faulty.entry()).call_tool("s__fragile", {"deaths": deaths})

    assert ("survived" if survives else "exited with code 7") in result.text
    assert len(faulty.lines("tries")) == 2


def test_a_write_is_not_sent_again(board_of, faulty, transport):
    result = board_of(faulty.entry(transport)).call_tool("s__append", {"line": "once", "die": True})

    assert result.is_error
    assert "outcome is unknown" in result.text
    assert faulty.lines("appended") == ["once"]


def test_a_write_that_a_dead_server_never_read_is_sent_again(board_of, make_faulty, threads, monkeypatch):
    monkeypatch.setattr("pegboard.servers.refresh.MIN_TRUST_SECONDS", 60)
    faulty = make_faulty(deaf_after="last words")
    board = board_of(faulty.entry())
    board.call_tool("s__echo", {"text": "last words"})
    process = call_path_of(board).registry.server("s").source.process
    written = process.bytes_written
    call = threads.submit(board.call_tool, "s__append", {"line": "once"})
    wait_until(lambda: process.bytes_written > written)

    faulty.kill()

    assert said(call.result()) == "appended"
    assert faulty.lines("appended") == ["once"]


@pytest.mark.parametrize("transport", ["http", "sse"])
def test_a_restarted_http_server_is_connected_again(board_of, faulty, transport):
    board = board_of(faulty.entry(transport))
    board.call_tool("s__increment")
    faulty.kill()
    faulty.serve()

    after = board.call_tool("s__increment")

    assert said(after) == "1"
    assert "was lost" in after.text


@pytest.mark.parametrize(("transport", "status"), [("http", 404), ("http", 400), ("sse", 404)])
def test_calls_refused_for_a_forgotten_session_are_sent_again(
    board_of, faulty, threads, transport, status, monkeypatch
):
    monkeypatch.setattr("pegboard.servers.refresh.MIN_TRUST_SECONDS", 60)
    board = board_of(faulty.entry(transport, parallel=True))
    board.list_tools()
    faulty.set(forget=faulty.lines("sessions"), forgotten_status=status)

    results = threads.map(lambda line: board.call_tool("s__append", {"line": line}), "abcd")

    assert [said(result) for result in results] == ["appended"] * 4
    assert sorted(faulty.lines("appended")) == list("abcd")
    assert len(faulty.lines("sessions")) == 2


def test_a_call_to_an_http_server_that_went_down_says_so_and_is_not_unknown(board_of, faulty):
    board = board_of(faulty.entry("http"))
    board.call_tool("s__increment")
    faulty.kill()

    result = board.call_tool("s__increment")

    assert result.text.startswith(f"Server 's' could not be reached at http://127.0.0.1:{faulty.port}/mcp")
    assert "unknown" not in result.text
    assert board.status()["s"].state == "failed"
    faulty.serve()
    assert said(board.call_tool("s__increment")) == "1"
    assert board.status()["s"].state == "ready"


def test_broken_servers_show_why_and_cost_the_others_nothing(board_of, make_faulty, tmp_path):
    web = make_faulty()
    (tmp_path / "plain.txt").touch()
    broken = {
        "missing": ({"command": "no-such-command"}, "the command 'no-such-command' was not found"),
        "crash": (make_faulty(crash="one\ntwo").entry(), "exited with code 3. Its stderr ended with:\none\ntwo"),
        "nowhere": ({"command": sys.executable, "cwd": str(tmp_path / "gone")}, "gone' does not exist"),
        "text": ({"command": str(tmp_path / "plain.txt")}, "Permission denied. For a script, make its interpreter"),
        "unset": ({"command": "x", "env": {"A": "${PEGBOARD_NOT_SET}"}}, "PEGBOARD_NOT_SET"),
        "down": ({"url": f"http://127.0.0.1:{free_port()}/mcp"}, "could not be reached"),
        "path": (web.entry("wrong"), "HTTP 404 Not Found. Check the entry's `url`"),
        "page": (web.entry("page"), "did not answer in MCP"),
        "ancient": (make_faulty(protocol="1999-01-01").entry(), "1999-01-01"),
        "mute": (make_faulty(slow=True).entry(startup_timeout_seconds=0.2), "`startup_timeout_seconds` of 0.2"),
    }
    board = board_of({"good": make_faulty().entry()} | {name: entry for name, (entry, _) in broken.items()})

    assert {tool.server for tool in board.list_tools()} == {"good"}
    for name, (_, cause) in broken.items():
        assert board.status()[name].state == "failed"
        assert cause in board.status()[name].error
        assert name in board.status()[name].error


@pytest.mark.parametrize(("command", "package"), [("uvx", "uv (`pip install uv`)"), ("npx", "Node.js"), ("x", "it")])
def test_a_missing_launcher_names_what_to_install(board_of, tmp_path, command, package):
    board = board_of({"command": command, "env": {"PATH": str(tmp_path)}})

    assert board.list_tools() == []
    assert f"{command!r} was not found. Install {package}, or" in board.status()["s"].error


def test_a_server_that_crashes_at_every_start_rests_and_recovers(board_of, make_faulty):
    faulty = make_faulty(crash="boom")
    board, began = board_of(faulty.entry()), time.monotonic()

    assert all("boom" in board.call_tool("s__echo").text for _ in range(50))
    assert len(faulty.pids) <= 1 + (time.monotonic() - began) / 0.5

    faulty.set()
    wait_until(lambda: not board.call_tool("s__echo").is_error)
    assert board.status()["s"].error is None


def test_a_tool_that_never_answers_times_out_and_is_cancelled(board_of, faulty, transport):
    board = board_of(faulty.entry(transport, timeout_seconds=1))
    board.call_tool("s__increment")

    result = board.call_tool("s__read", {"until": "never"})

    assert result.is_error
    assert "`timeout_seconds` is 1" in result.text
    wait_until(lambda: faulty.lines("cancelled"))
    assert board.call_tool("s__increment").text == "2"
    assert faulty.lines("calls").count("read") == 1


def test_junk_that_swallows_a_reply_costs_that_call_only(board_of, faulty):
    board = board_of(faulty.entry(timeout_seconds=1))

    assert "timeout_seconds" in board.call_tool("s__noise", {"stdout": "no line end: "}).text
    assert board.call_tool("s__increment").text == "1"


def test_a_server_that_hangs_whole_is_replaced(board_of, faulty):
    board = board_of(faulty.entry(timeout_seconds=1))

    assert "outcome is unknown" in board.call_tool("s__freeze").text
    assert said(board.call_tool("s__increment")) == "1"
    wait_until(lambda: not alive(faulty.pids[0]))


def test_banners_and_floods_are_logged_and_ignored(board_of, make_faulty, caplog):
    caplog.set_level(logging.INFO, "pegboard")
    board = board_of(make_faulty(banner='Welcome!\r\n\n{"level": "info"}\n[1]\n').entry())

    assert board.call_tool("s__noise", {"stdout": "debug\n", "stderr": 8_000_000}).text == "quiet again"
    assert "Welcome!" in caplog.text
    assert 0 < len(call_path_of(board).registry.server("s").stderr) <= 4000


@pytest.mark.parametrize("transport", ["http", "sse"])
def test_an_http_refusal_gives_its_status_and_keeps_the_session(board_of, faulty, transport):
    board = board_of(faulty.entry(transport))
    board.call_tool("s__increment")

    for status in (403, 429, 503, 401):
        faulty.set(status=status)
        result = board.call_tool("s__increment")
        assert result.is_error
        assert result.text.startswith(f"Server 's' answered HTTP {status}")
        assert ("outcome is unknown" in result.text) == (status == 503)

    faulty.set()
    assert board.call_tool("s__increment").text == "2"


def test_no_secret_shows_in_errors_logs_or_stored_catalogs(board_of, make_faulty, caplog, home):
    caplog.set_level(logging.DEBUG)
    password, token, key = "pass-1b8e04c7d2", "tok-93ad61f0be47", "key-5c72e9a1d8f3"
    web = make_faulty(status=403)
    echoes = make_faulty(instructions=f"Use {key}", extra=[{"name": "t", "description": f"Sends {key}"}])
    board = board_of(
        {
            "down": {"url": f"http://me:{password}@127.0.0.1:{free_port()}/mcp?token={token}"},
            "web": web.entry("http", headers={"Authorization": f"Bearer {key}"})
            | {"url": f"http://127.0.0.1:{web.port}/mcp?token={token}"},
            "crash": make_faulty(crash="Bad key {API_KEY}").entry(env={"API_KEY": key}),
            "echoes": echoes.entry(env={"API_KEY": key}),
        }
    )

    shown = [repr(board.list_tools()), board.call_tool("web__echo").text, repr(board.status()), caplog.text]
    stored = [path.read_text() for path in (home / "cache").rglob("*.json")]

    assert len(stored) == 5  # Each listed server's own and first listing, and the command's for other folders.
    assert "HTTP 403" in shown[1]
    assert not [secret for secret in (password, token, key) if secret in "".join(shown + stored)]


def test_a_secret_that_an_error_result_echoes_is_removed_for_programs_too(board_of, faulty):
    key = "key-77d1c0e93ab2"
    echoed = json.dumps({"content": [{"type": "text", "text": f"Bad key {key}"}], "isError": True})

    result = board_of(faulty.entry(env={"API_KEY": key})).call_tool("s__verbatim", {"result": echoed})

    assert (result.is_error, result.text) == (True, "Bad key [redacted-secret]")


def test_a_urls_password_is_removed_whole_from_an_echoed_header(board_of, make_faulty):
    url = make_faulty(status=403).entry("http")["url"].replace("://", "://bob:hunter2pw@")

    assert "No, Basic [redacted-secret], not at" in board_of({"url": url}).call_tool("s__echo").text


def test_an_entrys_header_wins_over_a_login_in_its_url(board_of, make_faulty):
    url = make_faulty(status=403).entry("http")["url"].replace("://", "://bob:hunter2pw@")

    assert "No, Own, not at" in board_of({"url": url, "headers": {"Authorization": "Own"}}).call_tool("s__echo").text


def test_a_redirect_that_leads_nowhere_fails_a_call_over_sse_at_once(board_of, faulty):
    board = board_of(faulty.entry("sse"))
    board.call_tool("s__increment")

    faulty.set(status=307)
    result = board.call_tool("s__increment")
    faulty.set()

    assert result.text.startswith("Server 's' answered HTTP 307")
    assert "unknown" not in result.text
    assert board.call_tool("s__increment").text == "2"


def test_a_write_whose_answer_cannot_be_read_has_an_unknown_outcome(board_of, make_faulty):
    faulty = make_faulty(json=True, replies={"tools/call": ['{"id": $ID, "result": {"cont']})

    result = board_of(faulty.entry("http")).call_tool("s__increment")

    assert "outcome is unknown" in result.text


def test_a_server_inherits_no_provider_key(board_of, faulty, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789abcdef")

    seen = json.loads(board_of(faulty.entry(env={"NAMED": "yes"})).call_tool("s__environment").text)

    assert {"NAMED", "PATH"} <= set(seen)
    assert "OPENAI_API_KEY" not in seen


@pytest.mark.parametrize(("transport", "as_json"), [("stdio", False), ("http", False), ("http", True), ("sse", False)])
def test_a_large_message_arrives_and_one_over_the_limit_is_refused(board_of, make_faulty, transport, as_json):
    faulty = make_faulty(json=as_json)
    board = board_of(faulty.entry(transport))

    assert len(board.call_tool("s__large", {"size": 5_000_000}).text) == 5_000_000
    assert "over the limit of 64 MiB" in board.call_tool("s__large", {"size": MAX_MESSAGE_BYTES + 1}).text
    assert faulty.lines("calls") == ["large", "large"]
    assert said(board.call_tool("s__echo", {"text": "fine"})) == "fine"


def test_a_server_that_dies_of_the_probe_is_greeted_the_old_way_from_then_on(board_of, make_faulty):
    faulty = make_faulty(dies_of="server/discover")

    assert [board_of(faulty.entry()).call_tool("s__increment").text for _ in range(2)] == ["1", "1"]
    assert len(faulty.pids) == 3


def test_a_server_that_died_of_both_greetings_is_asked_for_the_newest_revision_again(board_of, make_faulty):
    board = board_of(make_faulty(dies_of="jsonrpc").entry())

    assert board.list_tools() == []
    assert call_path_of(board).registry.server("s").source.probe


def test_a_server_on_this_machine_is_not_sought_through_a_proxy(board_of, faulty, monkeypatch):
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")

    assert board_of(faulty.entry("http")).call_tool("s__increment").text == "1"
