"""Real workers, on Temporal and Postgres."""

import json
import os
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from pegboard.store import Store
from support.databases import Postgres
from support.fleet import Workers, note_taker
from support.notes_server import entry
from support.outside import wait_until
from support.providers import Provider
from support.terminal import COMMAND, on_terminal, pegboard

pytestmark = pytest.mark.slow


BATCH = ["batch", "in.txt", "-o", "out.jsonl", "--queue"]


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def notes(tmp_path):
    (tmp_path / "notes.txt").touch()
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"notes": entry(tmp_path / "notes.txt")}}))
    return tmp_path / "notes.txt"


@pytest.fixture
def workers_env(postgres, address, monkeypatch):
    """The asking side gets Temporal's address and nothing else."""
    monkeypatch.setenv("TEMPORAL_ADDRESS", address)
    with Provider(default=note_taker) as provider:
        yield provider.env | {"PEGBOARD_DATABASE_URL": postgres.new_database(), "PEGBOARD_MODEL": "openai:test"}
        assert provider.refusals == []


def lines():
    return [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]


def test_a_batch_leaves_a_pause_for_the_command_line(tmp_path, notes, workers_env, monkeypatch):
    monkeypatch.setenv("TEMPORAL_NAMESPACE", "commands")
    Path("in.txt").write_text("milk\n")
    with Workers(tmp_path, workers_env, "--config", "mcp.json") as workers:
        worker = workers.start()
        assert pegboard(*BATCH).returncode == 1
        [line] = lines()
        command = f"pegboard ask --queue --thread {line['thread_id']}"
        assert line["error"].startswith("Waiting for approval of notes__append") and command in line["error"]
        assert command in pegboard("ask", "--thread", line["thread_id"], env=os.environ | workers_env).stderr

        screen = on_terminal(*command.split()[1:])
        screen.expect_exact("[y]es")
        screen.sendline("a")
        assert "milk: Saved." in screen.read()

        assert pegboard(*BATCH).returncode == 0
        assert [(each["answer"], each["run_id"]) for each in lines()] == [("milk: Saved.", line["run_id"])]
        assert lines()[0]["model"] == "openai:test" and lines()[0]["usage"]["input_tokens"] > 0
        reply = json.loads(pegboard("ask", "--queue", "--json", "eggs").stdout)
        assert reply["tool_calls"] == [{"name": "notes__append", "arguments": {"line": "eggs"}, "is_error": False}]

        worker.terminate()
        assert worker.wait(60) == 0
    assert notes.read_text() == "milk\neggs\n"


@pytest.mark.parametrize("option", ["--yes", "--model=openai:test", "-c"])
def test_what_the_workers_would_ignore_is_refused(option):
    done = pegboard("ask", "--queue", option, "Hi")

    assert done.returncode == 2 and "workers" in done.stderr


@pytest.mark.timeout(600)
def test_300_runs_outlive_their_workers_and_postgres(tmp_path, notes, postgres, workers_env, monkeypatch):
    monkeypatch.setenv("TEMPORAL_NAMESPACE", "kills")
    questions = [f"q{number}" for number in range(300)]
    Path("in.txt").write_text("\n".join(questions))

    with Workers(tmp_path, workers_env, "--config", "mcp.json", "--yes") as workers:
        alive = list(workers.wait_for(*(workers.start() for _ in range(3))))
        with subprocess.Popen([*COMMAND, *BATCH]) as batch:
            try:
                for writes in (20, 50, 90, 130, 170):
                    wait_until(lambda writes=writes: len(notes.read_text().split()) >= writes, 240)
                    if writes == 90:
                        postgres.restart(crash=True)
                    else:
                        alive.pop(0).kill()
                        alive.append(workers.start())
                batch.wait(300)
            finally:
                batch.kill()

    written = Counter(notes.read_text().split())
    answered = [line for line in lines() if "answer" in line]
    unknown = [line for line in lines() if "error" in line]
    with Store(workers_env["PEGBOARD_DATABASE_URL"]) as store:
        waiting = {thread.id for thread in store.threads.waiting()}
    print(f"{len(answered)} answered, {len(unknown)} wait on an unknown outcome, {written.total()} writes")
    assert sorted(line["question"] for line in lines()) == sorted(questions)
    assert set(written.values()) == {1}
    assert all(line["answer"] == f"{line['question']}: Saved." and written[line["question"]] for line in answered)
    assert [line for line in unknown if "outcome unknown" not in line["error"]] == []
    assert waiting == {line["thread_id"] for line in unknown}
    assert len(unknown) <= 4 * 8  # No more than the killed workers had in hand.
