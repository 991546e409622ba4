"""The real llama.cpp: with a tiny random model for the plumbing, and with the embedded model for two questions."""

import json
import os
import struct
import subprocess
import sys

import httpx2
import pytest

from pegboard import Board, ConfigError, create_agent
from pegboard.agent.local.convert import convert
from pegboard.agent.local.engine import PREPARING, thread_count
from pegboard.agent.local.grammar import grammar, parse
from pegboard.agent.local.weights import CHAT_TEMPLATE
from pegboard.agent.models import load_model
from pegboard.errors import ModelError
from support.outside import free_port

pytestmark = pytest.mark.slow


@pytest.fixture
def tiny(tmp_path, tiny_weights, monkeypatch):
    monkeypatch.setenv("PEGBOARD_LOCAL_THREADS", "1")
    for name, data in tiny_weights.items():
        (tmp_path / name).write_bytes(data)
    convert(tmp_path.joinpath, tmp_path / "tiny model.gguf", CHAT_TEMPLATE)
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


def test_the_next_run_reads_only_the_question_and_survives_a_damaged_copy(tiny, home, monkeypatch):
    def tokens_read(window):  # Each size of window has an engine of its own, as each run has.
        monkeypatch.setenv("PEGBOARD_CONTEXT_TOKENS", str(window))
        agent = create_agent(f"local:{tiny}", Board(toolkits=["text"]), max_tokens=1)
        usage = agent.invoke({"messages": "Hi"})["messages"][-1].usage_metadata
        return usage["input_tokens"] - usage["input_token_details"]["cache_read"]

    assert tokens_read(8192) > 3000
    saved = {path: path.stat() for path in (home / "cache" / "prompts").iterdir()}
    assert len(saved) == 2
    assert os.name == "nt" or all(stat.st_mode & 0o077 == 0 for stat in saved.values())

    assert tokens_read(8448) < 100
    with_tools = max(saved, key=lambda path: saved[path].st_size)
    with_tools.write_bytes(with_tools.read_bytes()[:5000])
    assert 100 < tokens_read(8704) < 1000
    assert with_tools.stat().st_size == saved[with_tools].st_size


def test_a_saved_prompt_holds_no_question_and_is_not_replaced_by_another_callers(tiny, home):
    model = load_model(f"local:{tiny}", max_tokens=1)
    for toolkit in ("text", "math"):
        create_agent(model, Board(toolkits=[toolkit])).invoke({"messages": "QZJX"})
    saved = {path: path.read_bytes() for path in (home / "cache" / "prompts").iterdir()}

    def is_saved(word):  # In the tiny model, a letter's token is its code less 30.
        return any(struct.pack("4i", *(ord(letter) - 30 for letter in word)) in state for state in saved.values())

    assert (len(saved), is_saved("Moby"), is_saved("QZJX")) == (3, True, False)

    start = [{"role": "user", "content": "Hi"}]
    read = model.invoke(start, id_slot=PREPARING)
    model.engine.finish_preparing([{"role": "user", "content": "Another caller's"}])
    model.engine.save(start, read.usage_metadata["input_tokens"])
    assert not model.engine.resume_preparing(start)


def test_even_a_random_model_can_write_only_a_well_formed_call(tiny):
    properties = {
        'odd "name"\\': {"enum": ["a\\b", 'é"', 3]},
        "flag": {"anyOf": [{"type": "boolean"}, {"type": "null"}]},
        "inner": {"$ref": "#/$defs/Inner"},
    }
    inner = {"type": "object", "properties": {"kind": {"const": "x"}}, "required": ["kind"]}
    rules = grammar({"pick-one": {"properties": properties, "required": list(properties), "$defs": {"Inner": inner}}})
    model = load_model(f"local:{tiny}")
    # The tokens are bytes. These end the thought early, and rule out "Answer" and "Unable".
    bias = [["\n", 30], ["A", False], ["U", False]]

    for seed in range(5):
        reply = model.invoke("Go", grammar=rules, temperature=5, seed=seed, logit_bias=bias, max_tokens=900)
        (name, arguments), *_ = parse(reply.text).calls

        assert name == "pick-one"
        assert arguments['odd "name"\\'] in ["a\\b", 'é"', 3]
        assert isinstance(arguments["flag"], bool)
        assert arguments["inner"] == {"kind": "x"}


def test_a_question_past_the_window_is_refused(tiny):
    with pytest.raises(ModelError, match="too long"):
        create_agent(f"local:{tiny}", Board()).invoke({"messages": "word " * 9000})


def test_a_window_meant_for_a_large_model_is_not_the_embedded_ones(tiny, monkeypatch):
    monkeypatch.setattr("pegboard.agent.local.weights.fetch", lambda: tiny)
    monkeypatch.setenv("PEGBOARD_CONTEXT_TOKENS", "200000")

    assert load_model("local").profile["max_input_tokens"] == 16384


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
def test_the_embedded_model_follows_a_chain_on_the_default_board(tmp_path):
    question = "Get the phone number of the 19th precinct, then reverse it"
    command = [sys.executable, "-c", "from pegboard.cli import main; main()", "ask", "--json", question]

    done = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    run = json.loads(done.stdout)
    assert "0060-254-212" in run["answer"]
    assert [call["name"] for call in run["tool_calls"]] == ["get_precinct_info", "reverse"]
