"""`pegboard batch` on one machine."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from support.fleet import note_taker
from support.notes_server import entry
from support.outside import wait_until
from support.providers import Provider, fail, say
from support.terminal import COMMAND, on_terminal, pegboard

pytestmark = pytest.mark.slow


BATCH = ["batch", "in.txt", "-o", "out.jsonl", "-m", "openai:test"]
WITHOUT_TEMPORAL = "import sys; sys.modules['temporalio'] = None; from pegboard.cli import main; main()"


def lines():
    return sorted(map(json.loads, Path("out.jsonl").read_text().splitlines()), key=lambda line: line["id"])


def test_a_killed_batch_finishes_with_no_answer_or_write_doubled(home):
    notes, questions = Path("notes.txt").absolute(), [f"q{number}" for number in range(12)]
    (home / "mcp.json").write_text(json.dumps({"mcpServers": {"notes": entry(notes, allow=["append"])}}))
    Path("in.txt").write_text("\n".join(questions))
    held, killed = [], threading.Event()

    def model(body):
        turn = note_taker(body)
        if isinstance(turn, str) and not turn.startswith(("q0:", "q1:")):
            held.append(turn)
            killed.wait(240)
        return turn

    with Provider(default=model) as provider:
        env = os.environ | provider.env
        with subprocess.Popen([*COMMAND, *BATCH, "-j", "3"], env=env) as first:
            try:
                wait_until(lambda: len(held) == 3, 240)
            finally:
                first.kill()
                killed.set()
        assert (len(lines()), len(notes.read_text().split())) == (2, 5)
        done = pegboard(*BATCH, env=env)

    assert (done.returncode, done.stdout) == (0, "")
    assert "Answered 12 of 12 questions" in done.stderr
    assert [line["answer"] for line in lines()] == [f"{question}: Saved." for question in questions]
    assert sorted(notes.read_text().split()) == sorted(questions)


def test_a_terminal_shows_progress_through_a_429_and_a_failure(monkeypatch):
    Path("in.txt").write_text("a\nb\nc\n")
    with Provider([*[fail(429)] * 3, "A.", fail(400, "Bad \x1b[31mrequest"), "C."]) as provider:
        provider.apply(monkeypatch)
        screen = on_terminal(*BATCH, "-j", "1", "--toolkit", "math")
        shown = screen.read()
        screen.close()

    assert screen.exitstatus == 1
    assert "0/3" in shown and "Slowing down" in shown and "Answered 2 of 3 questions, 1 failed" in shown
    assert "\x1b[31mrequest" not in shown
    assert [line.get("answer") for line in lines()] == ["A.", None, "C."]
    assert lines()[1]["run_id"] in pegboard("runs", "--json").stdout


def test_a_wrong_key_stops_the_batch_and_half_an_answer_is_an_error(monkeypatch):
    Path("in.txt").write_text("a\nb\nc\n")
    with Provider(["A.", say("Half\n\nof", finish="length"), "C."]) as provider:
        provider.apply(monkeypatch)
        stopped = pegboard(*BATCH, "-j", "1", "--toolkit", "math", env=os.environ | {"OPENAI_API_KEY": "wrong-key"})
        assert (stopped.returncode, stopped.stderr.count("OPENAI_API_KEY")) == (1, 1)
        assert (len(provider.requests), lines()) == (1, [])

        assert pegboard(*BATCH, "-j", "1", "--toolkit", "math").returncode == 1

    assert [line.get("answer") for line in lines()] == ["A.", None, "C."]
    assert lines()[1]["error"].startswith("The model reached its token limit")


def test_only_the_queue_needs_temporal():
    Path("in.txt").write_text("a\n")

    def run(*words):
        command = [sys.executable, "-c", WITHOUT_TEMPORAL, *words]
        return subprocess.run(command, env=os.environ | provider.env, input="", capture_output=True, text=True)

    with Provider() as provider:
        assert "pip install '.[temporal]'" in run("worker").stderr
        assert "pip install '.[temporal]'" in run(*BATCH[:4], "--queue").stderr
        assert run(*BATCH, "--toolkit", "math").returncode == 0

    assert lines()[0]["answer"] == "Done."
