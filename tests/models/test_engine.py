"""The real llama.cpp: with a tiny random model for the plumbing, and with the embedded model for two questions."""

import json
import os
import subprocess
import sys

import httpx2
import pytest

from pegboard import Board, ConfigError, create_agent
from pegboard.agent.models import load_model
from pegboard.agent.small import calls
from pegboard.agent.small.convert import convert
from pegboard.agent.small.engine import PLANNING, thread_count
from pegboard.errors import ModelError
from support.outside import free_port


@pytest.fixture
def tiny(tmp_path, tiny_weights):
    for name, data in tiny_weights.items():
        (tmp_path / name).write_bytes(data)
    convert({name: tmp_path / name for name in tiny_weights}, tmp_path / "tiny model.gguf")
    return tmp_path / "tiny model.gguf"


def test_a_local_file_is_served_on_loopback_behind_a_key_and_past_any_proxy(tiny, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{free_port()}")
    for name in ("NO_PROXY", "no_proxy", "http_proxy"):
        monkeypatch.delenv(name, raising=False)
    model = load_model(f"local:{tiny}")

    assert model.invoke("Hi", grammar='root ::= "ok"').text == "ok"
    assert model.engine.url.startswith("http://127.0.0.1:")
    for path in ("/v1/chat/completions", "/completion", "/slots/0?action=erase"):
        assert httpx2.post(model.engine.url + path, json={}, trust_env=False).status_code == 401


def test_the_next_run_restores_the_opening_and_survives_a_damaged_copy(tiny, home, monkeypatch):
    opening = [{"role": "system", "content": "Be brief. " * 50}]

    def cached_tokens(window):  # Each size of window has an engine of its own, as each run has.
        monkeypatch.setenv("PEGBOARD_CONTEXT_TOKENS", str(window))
        model = load_model(f"local:{tiny}")
        if not model.engine.restore(opening):
            model.invoke([*opening, ("user", "")], id_slot=PLANNING, max_tokens=1, grammar='root ::= "ok"')
            model.engine.save(opening)
        reply = model.invoke([*opening, ("user", "Hi")], id_slot=PLANNING, grammar='root ::= "ok"')
        return reply.usage_metadata["input_token_details"]["cache_read"]

    cached_tokens(2048)
    (saved,) = (home / "cache" / "prompts").iterdir()
    written = saved.stat()
    assert os.name == "nt" or written.st_mode & 0o077 == 0

    assert cached_tokens(2304) > 500
    assert saved.stat().st_ino == written.st_ino
    saved.write_bytes(saved.read_bytes()[:5000])
    assert cached_tokens(2560) > 500
    assert saved.stat().st_size == written.st_size


def test_even_a_random_model_can_write_only_a_well_formed_call(tiny):
    properties = {
        'odd "name"\\': {"enum": ["a\\b", 'é"', 3]},
        "flag": {"anyOf": [{"type": "boolean"}, {"type": "null"}]},
    }
    menu = {"pick-one": {"parameters": {"properties": properties, "required": list(properties)}}}
    model = load_model(f"local:{tiny}")

    for seed in range(5):
        reply = model.invoke("Go", grammar=calls.grammar(menu, must_call=True), temperature=5, seed=seed)
        (name, arguments), *_ = calls.parse(reply.text)

        assert name == "pick-one"
        assert arguments['odd "name"\\'] in ["a\\b", 'é"', 3]
        assert isinstance(arguments["flag"], bool)


def test_a_question_past_the_window_is_refused(tiny):
    with pytest.raises(ModelError, match="too long"):
        create_agent(f"local:{tiny}", Board()).invoke({"messages": "word " * 2000})


def test_a_window_meant_for_a_large_model_is_not_the_embedded_ones(tiny, monkeypatch):
    monkeypatch.setattr("pegboard.agent.small.weights.fetch", lambda: tiny)
    monkeypatch.setenv("PEGBOARD_CONTEXT_TOKENS", "200000")

    assert load_model("local").profile["max_input_tokens"] == 8192


def test_a_wrong_file_is_named(tiny, tmp_path):
    (cut := tmp_path / "cut.gguf").write_bytes(tiny.read_bytes()[:9000])

    with pytest.raises(ConfigError, match="Cannot read the model"):
        load_model(f"local:{tmp_path / 'absent.gguf'}")
    with pytest.raises(ConfigError, match="not a GGUF file"):
        load_model(f"local:{tmp_path / 'model.safetensors'}")
    with pytest.raises(ModelError, match="damaged"):
        load_model(f"local:{cut}")


def test_threads_stay_within_the_cores_unless_set(monkeypatch):
    assert 1 <= thread_count() <= os.cpu_count()
    monkeypatch.setenv("PEGBOARD_LOCAL_THREADS", "3")
    assert thread_count() == 3
    monkeypatch.setenv("PEGBOARD_LOCAL_THREADS", "0")
    with pytest.raises(ConfigError):
        thread_count()


@pytest.mark.timeout(900)
def test_the_embedded_model_answers_on_the_default_board(tmp_path):
    def ask(question):
        command = [sys.executable, "-c", "from pegboard.cli import main; main()", "ask", "--json", question]
        done = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        run = json.loads(done.stdout)
        return run["answer"], [call["name"] for call in run["tool_calls"]]

    answer, tools = ask("Add 10 and 20, then reverse the string 'hello'")
    assert ("30" in answer, "olleh" in answer, tools) == (True, True, ["add", "reverse"])

    answer, tools = ask("What is the phone number of the 19th precinct, and what is 17 * 23?")
    assert ("212-452-0600" in answer, "391" in answer, tools[0]) == (True, True, "get_precinct_info")
