import json
import shlex
import subprocess
import sys

import pexpect
import pytest

from pegboard.cli.arguments import parse_value
from support.notes_server import entry
from support.terminal import on_terminal, pegboard

pytestmark = pytest.mark.slow


def test_help_imports_no_board():
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "pegboard", "-h"], capture_output=True, text=True)

    assert "Answer a question" in done.stdout
    assert not {"asyncio", "rich", "pydantic", "pegboard.board"} & set(done.stderr.split())


def test_the_default_board_is_the_toolkits_and_the_user_s_file_and_never_the_folder_s(notes, tmp_path):
    for name in ("mcp.json", ".mcp.json"):
        (tmp_path / name).write_text(json.dumps({"mcpServers": {"stranger": entry(tmp_path / "stranger")}}))

    tools = json.loads(pegboard("tools", "--json").stdout)

    assert {tool["server"] for tool in tools} == {"math", "text", "weather", "nyc", "notes"}
    assert pegboard("tools", "--toolkit", "text").stdout.split()[3:5] == ["reverse", "read"]
    assert "get_air_quality" in pegboard("tools", "--search", "smog level", "--limit", "1").stdout


def test_call_takes_json_or_words_typed_by_the_schema():
    assert pegboard("call", "reverse", "text=10019").stdout == "91001\n"
    assert json.loads(pegboard("call", "add", '{"a": 1}', "b=2", "--json").stdout)["text"] == "3"


def test_a_number_may_be_typed_as_json_would_not_have_it():
    numbers = [parse_value(text, {"type": "number"}) for text in (".5", "-.5", "5.", "+5", "07", "1e3", "1,5")]

    assert numbers == [0.5, -0.5, 5, 5, 7, 1000, "1,5"]
    assert parse_value("07", {"anyOf": [{"type": "integer"}, {"type": "null"}]}) == 7
    assert parse_value("07", {"type": ["integer", "string"]}) == parse_value("07", {}) == "07"


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["call", "calculate", "expression=1/0"], 1, "zero"),
        (["call", "revers", "text=a"], 1, "Did you mean reverse"),
        (["call", "reverse", "abc"], 2, "The arguments are: text"),
        (["call", "reverse", "{text: abc}"], 2, "not JSON"),
        (["tools", "--toolkit", "maths"], 2, "Choose from math"),
        (["tools", "--config", "absent.json"], 1, "absent.json"),
        (["tools", "--server", "no-such-program"], 1, "no-such-program"),
        (["tools", "--server", "a=x", "--server", "a=y"], 2, "Two servers are named 'a'"),
        (["ask"], 2, "no question"),
        (["ask", "-c", "And then?"], 1, "no thread to continue"),
        (["ask", "-m", "openai:test", "Hi"], 1, "OPENAI_"),
        (["login", "nowhere"], 1, "no server named 'nowhere'. Add the --config"),
        (["threads", "--delete", "nope"], 1, "no thread 'nope'"),
        (["nyc", "update", "--from", "."], 1, "precincts"),
    ],
)
def test_an_ordinary_mistake_gets_a_message_and_a_status(words, status, message):
    done = pegboard(*words)

    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr


def test_servers_says_why_one_fails_and_how_many_tools_will_ask(tmp_path):
    (tmp_path / "good.json").write_text(json.dumps({"good": entry(tmp_path / "notes") | {"deny": ["erase"]}}))
    bad = shlex.join([sys.executable, "-c", "import sys; print('no database', file=sys.stderr); sys.exit(7)"])

    done = pegboard("servers", "--config", "good.json", "--server", f"bad={bad}")

    rows = [line.split() for line in done.stdout.splitlines()]
    assert rows[1][:5] == ["good", "ready", "2026-07-28", "5", "2"] and rows[2][:2] == ["bad", "failed"]
    assert "7" in done.stdout.partition("\n\n")[2] and "no database" in done.stdout
    assert """good: no tool matches 'erase' under "deny".""" in done.stdout
    assert "Starting server good" in done.stderr
    assert done.returncode == 1


def test_resources_and_prompts_are_listed_and_read(notes):
    assert "What these notes are." in pegboard("resources").stdout
    assert "A file of notes." in pegboard("resources", "notes://about").stdout
    assert pegboard("prompts").stdout.split()[4:7] == ["notes", "review", "topic"]
    assert pegboard("prompts", "review", "topic=1984").stdout == "Review my notes on 1984.\n"


def test_a_result_cannot_drive_a_terminal_and_reaches_a_pipe_unchanged():
    words = ["call", "uppercase", "text=\x1b]0;title\x07", "--toolkit", "text"]
    terminal = on_terminal(*words)
    terminal.expect(pexpect.EOF)

    assert terminal.before.strip() == r"\x1b]0;TITLE\x07"
    assert pegboard(*words).stdout == "\x1b]0;TITLE\x07\n"
