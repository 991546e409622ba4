import json
import subprocess
import threading
from functools import partial

import pexpect
import pytest

from support.outside import wait_until
from support.providers import call, echo, say
from support.terminal import COMMAND, enter_line, on_terminal, pegboard, without_styles

pytestmark = pytest.mark.slow


def said_by_user(request):
    return [message["content"] for message in request["messages"] if message["role"] == "user"]


def test_the_answer_goes_to_stdout_and_the_steps_to_stderr(provider):
    provider.script = [call("add", a=10, b=20), say("It is **30**.")]

    done = pegboard("ask", "Add", "these:", "--system", "Be brief.", "--temperature", "0.5", input="\ufeff10, 20\n")

    assert (done.returncode, done.stdout) == (0, "It is **30**.\n")
    assert done.stderr.splitlines() == ["→ add(a=10, b=20)", "← add: 30"]
    first = provider.requests[0]
    assert said_by_user(first) == ["Add these:\n\n10, 20"]
    assert "Be brief." in first["messages"][0]["content"] and first["temperature"] == 0.5


def test_the_answer_streams_into_a_pipe(provider):
    provider.script = [say("First second.", hold=(rest := threading.Event()))]

    with subprocess.Popen([*COMMAND, "ask", "Hi"], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        assert process.stdout.read(5) == b"First"
        rest.set()
        assert process.stdout.read() == b" second.\n"


def test_a_thread_goes_on_after_a_restart_and_can_be_deleted(provider):
    provider.script = [call("reverse", text="ab"), echo]

    first = json.loads(pegboard("ask", "--json", "Reverse ab").stdout)
    pegboard("ask", "-c", "Again")

    assert first.keys() == {"answer", "run_id", "thread_id", "tool_calls", "usage"}
    assert (first["answer"], first["tool_calls"]) == (
        "ba",
        [{"name": "reverse", "arguments": {"text": "ab"}, "is_error": False}],
    )
    assert said_by_user(provider.requests[-1]) == ["Reverse ab", "Again"]
    assert [(t["id"], t["title"]) for t in json.loads(pegboard("threads", "--json").stdout)] == [
        (first["thread_id"], "Reverse ab")
    ]
    pegboard("threads", "--delete", first["thread_id"])
    assert pegboard("threads", "--json").stdout == "[]\n"


def test_a_limit_ends_the_run_as_a_failure(provider):
    provider.default = call("add", a=1, b=1)

    done = pegboard("ask", "Loop", "--max-steps", "2")

    assert done.returncode == 1 and "max_steps" in done.stdout


def test_an_answer_that_was_cut_off_is_a_failure_and_a_new_thread_is_named(provider):
    provider.script = [say("First, open the", finish="length")]

    done = pegboard("ask", "How?", "--json", "--thread", "typo")

    assert done.returncode == 1 and "max_tokens" in json.loads(done.stdout)["answer"]
    assert "'typo' is new" in done.stderr


def test_with_no_terminal_a_write_is_refused_unless_allowed(provider, notes):
    provider.script = [call("notes__append", line="refused"), "No.", call("notes__append", line="allowed"), "Yes."]

    assert "--allow notes__append" in pegboard("ask", "Note it").stderr
    pegboard("ask", "Note it", "--allow", "notes__append")

    assert notes.read_text() == "allowed\n"


def test_a_terminal_offers_yes_no_edit_and_always(provider, notes):
    def append(line):
        return call("notes__append", line=line)

    turn = append("yes \x1b[2J\u202e") + append("no") + append("edit") + append("always")
    provider.script = [turn, append("unasked"), "All `done`, List<int>."]
    terminal = on_terminal("ask", "Note these")

    terminal.expect_exact("[a]lways:")
    assert "Run notes__append?" in terminal.before and r"yes \u001b[2J\u202e" in terminal.before
    dialogue = [
        ("y\r", '"no"'),
        ("", "[a]lways:"),
        ("n\r", "Reason"),
        ("Too short\r", '"edit"'),
        ("", "[a]lways:"),
        ("e\r", "Arguments:"),
        ('\x15{"line": "edited"}\r', '"always"'),
        ("", "[a]lways:"),
        ("a\r", "List<int>"),
    ]
    for keys, prompt in dialogue:
        terminal.send(keys)
        terminal.expect_exact(prompt)
    assert "All done" in without_styles(terminal.before)
    terminal.expect(pexpect.EOF)

    assert notes.read_text().split("\n")[1:] == ["edited", "always", "unasked", ""]
    assert "Too short" in json.dumps(provider.requests[1])
    assert "notes__append" in pegboard("approvals").stdout
    assert pegboard("approvals", "--revoke", "notes__*").stdout == "Revoked 1 approval.\n"


def test_a_pause_that_was_left_is_answered_by_another_process(provider, notes):
    provider.script = [call("notes__append", line="later"), "Saved it."]
    first = on_terminal("ask", "Note it", "--thread", "t")
    first.expect_exact("[a]lways:")
    first.sendintr()
    first.expect(pexpect.EOF)
    assert "Traceback" not in first.before and not notes.exists()
    assert "pegboard ask --thread t" in first.before
    assert "waiting" in pegboard("threads").stdout

    second = on_terminal("ask", "--thread", "t")
    second.expect_exact("[a]lways:")
    second.send("y\r")
    second.expect_exact("Saved it.")
    second.expect(pexpect.EOF)

    assert notes.read_text() == "later\n"


def test_chat_has_commands_and_history_and_ctrl_c_stops_the_turn_only(provider, home):
    provider.script = [say("Never finished.", hold=(rest := threading.Event())), "Reply two.", "Reply three."]
    terminal = on_terminal("chat", "--toolkit", "text")
    enter = partial(enter_line, terminal)

    enter("/help", "Start a new conversation")
    enter("/tools", "uppercase")
    enter("one", "Never")
    terminal.sendintr()
    terminal.expect_exact("Stopped.")
    rest.set()
    enter("two", "Reply two.")
    enter("/clear", "Thread")
    enter("three", "Reply three.")
    enter("/exit", "/exit")
    terminal.expect(pexpect.EOF)

    assert [said_by_user(request) for request in provider.requests] == [["one"], ["one", "two"], ["three"]]
    assert "+three" in (home / "chat-history").read_text()
    wait_until(lambda: not terminal.isalive())
    assert terminal.exitstatus == 0


def test_the_folder_s_env_file_gives_a_key_and_its_endpoint(provider, tmp_path, monkeypatch):
    names = ("OPENAI_BASE_URL", "OPENAI_API_KEY")
    (tmp_path / ".env").write_text("".join(f"{name}={provider.env[name]}\r\n" for name in names))
    for name in names:
        monkeypatch.delenv(name)

    assert pegboard("ask", "Hi").stdout == "Done.\n"
