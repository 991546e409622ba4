import asyncio
import json
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing

import pytest
from langgraph.errors import GraphInterrupt

from pegboard import tracing
from pegboard.errors import ConfigError
from pegboard.redaction.secrets import remember
from pegboard.store import Store
from pegboard.tools.result import ToolResult
from pegboard.tracing import Tracer, background
from pegboard.tracing.content import MAX_CHARACTERS
from support.outside import wait_until
from support.stores import contents


@pytest.fixture
def last_run(tracer, store):
    def read():
        tracer.flush()
        return store.traces.get(store.traces.list(limit=1)[0].id)

    return read


def tree(run, parent=None):
    return [{span.name: tree(run, span.id)} for span in run.spans if span.parent_id == parent]


def test_a_run_is_a_tree_named_by_the_conventions(tracer, last_run):
    run = tracer.start_run("Weather?", thread="t", user="ann", model="gpt-4o")
    with tracer.model_request("gpt-4o", "openai", lambda: [{"role": "user", "content": "Hi"}], parent=run) as span:
        span.first_token()
        calls = [{"name": "run_code", "args": {"code": "f()"}, "id": "c"}]
        span.finish(reasoning="Hm", tool_calls=calls, input_tokens=9, output_tokens=2, cached_tokens=4)
    with (
        tracer.tool_call("run_code", {"code": "f()"}, call_id="c", parent=run),
        tracer.tool_call("wx__now", {"city": "Oslo"}, server="wx") as inner,
    ):
        with tracing.step("start wx", name="wx"):
            tracing.note("reconnect", attempt=2)
        inner.finish(ToolResult.error("No such city."))
    run.finish("I cannot tell.")

    stored = last_run()
    assert (stored.id, stored.status, stored.user, stored.answer) == (run.id, "ok", "ann", "I cannot tell.")
    nested = {"execute_tool run_code": [{"execute_tool wx__now": [{"start wx": []}]}]}
    assert tree(stored) == [{"invoke_agent pegboard": [{"chat gpt-4o": []}, nested]}]
    _, request, _, call, start = stored.spans
    assert 0 < request.attributes["gen_ai.response.time_to_first_chunk"] <= request.duration + 1e-6
    assert request.attributes["gen_ai.output.messages"][0]["parts"] == [
        {"type": "reasoning", "content": "Hm"},
        {"type": "tool_call", "id": "c", "name": "run_code", "arguments": {"code": "f()"}},
    ]
    assert (call.status, call.error, call.attributes["error.type"]) == ("error", "No such city.", "tool_error")
    assert call.attributes["mcp.method.name"] == "tools/call"
    assert [(event["name"], event["attributes"]) for event in start.events] == [("reconnect", {"pegboard.attempt": 2})]


def test_a_call_outside_any_run_is_a_run_of_its_own(tracer, last_run):
    arguments = {"a": [1]}
    with tracer.tool_call("add", arguments, user="ann") as span:
        arguments["a"].append("changed by the tool")
        span.finish(ToolResult.of("1"))

    run = last_run()
    assert (run.question, run.answer, run.user, run.tools) == ('add {"a": [1]}', "1", "ann", ["add"])


def test_a_step_that_outlasts_a_pause_does_not_pause_the_run_again(tracer, last_run):
    paused = tracer.start_run("Pay", run_id="r")
    with paused.as_current():
        late = tracing.step("start slow")
    paused.finish(status="waiting")
    tracer.start_run("", run_id="r").finish("Paid.")
    tracer.flush()

    late.end()

    run = last_run()
    assert (run.status, run.answer, run.spans[1].status) == ("ok", "Paid.", "ok")


def test_runs_that_overlap_keep_their_own_spans(tracer, store):
    async def one(name):
        run = tracer.start_run(name)
        with tracer.tool_call(name, {}, parent=run):
            await asyncio.sleep(0)
            with tracer.tool_call(name, {}):
                await asyncio.sleep(0)
        run.finish()

    async def both():
        await asyncio.gather(one("a"), one("b"))

    asyncio.run(both())
    tracer.flush()
    assert {run.question: run.tools for run in store.traces.list()} == {"a": ["a", "a"], "b": ["b", "b"]}


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (ValueError("bad"), "error"),
        (GraphInterrupt(), "waiting"),
        (asyncio.CancelledError(), "cancelled"),
        (KeyboardInterrupt(), "cancelled"),
    ],
)
def test_an_exception_passes_through_and_only_a_failure_is_an_error(tracer, last_run, error, status):
    with pytest.raises(type(error)), tracer.tool_call("f", {}):
        raise error

    assert (last_run().status, last_run().error) == (status, "bad" if status == "error" else None)


def test_secrets_are_removed_even_where_a_text_is_cut_or_one_is_learnt_late(tracer, store, last_run):
    secret = f'{uuid.uuid4().hex}"\\{uuid.uuid4().hex}'
    run = tracer.start_run(f"Use {secret}")
    with tracer.tool_call("login", {secret: [secret]}, parent=run) as span:
        tracer.flush()
        remember(secret)
        tracing.note("retry", why=ValueError(secret))
        span.finish(ToolResult.error("x" * (MAX_CHARACTERS * 3 // 4 - 40) + secret + "x" * MAX_CHARACTERS))
    run.finish(secret, error=ValueError(secret))

    assert last_run().question.startswith("Use ")
    assert secret[:32] not in repr(contents(store))


def test_large_and_odd_values_are_bounded_and_stay_json(tracer, last_run):
    loop = []
    loop.append(loop)
    arguments = {"path": "a.txt", "nan": float("nan"), "raw": b"\xff", "loop": loop, "text": "x" * 5_000_000}
    with tracer.tool_call("write", {**arguments, "rows": [{"n": n} for n in range(100_000)]}) as span:
        span.finish(ToolResult.of("start " + "y" * 5_000_000 + " end"))

    [span] = last_run().spans
    assert len(json.dumps(span.attributes, allow_nan=False)) < 3 * MAX_CHARACTERS
    assert span.attributes["gen_ai.tool.call.arguments"]["path"] == "a.txt"
    result = span.attributes["gen_ai.tool.call.result"]
    assert result.startswith("start ") and result.endswith(" end") and "characters left out" in result


def test_each_message_is_kept_once_however_long_the_run(tracer, last_run):
    image = {"type": "image", "base64": "AAAA"}
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": ["Count", image]}]
    run = tracer.start_run("Count")
    for step in range(60):
        with tracer.model_request("m", "p", messages.copy, parent=run):
            messages += [{"role": "assistant", "content": ""}, {"role": "tool", "content": str(step)}]
    run.finish()

    parts = [
        part for span in last_run().spans[1:] for m in span.attributes["gen_ai.input.messages"] for part in m["parts"]
    ]
    texts = [part.get("content") or part["response"] for part in parts]
    assert texts == ["Be brief.", "Count", "[image]", *map(str, range(59))]


def test_a_call_does_not_wait_for_a_busy_store(tracer, store, last_run):
    store.threads.list()
    with closing(sqlite3.connect(store.path)) as other:
        other.execute("BEGIN IMMEDIATE")
        with tracer.tool_call("f", {}):
            pass
        assert store.traces.list() == []

    assert last_run().status == "ok"


def test_a_broken_store_costs_one_warning_and_no_call(tmp_path, caplog):
    (tmp_path / "store.db").write_text("Dear diary,\n" * 50)
    tracer = Tracer(Store(tmp_path / "store.db"))
    for _ in range(3):
        with tracer.tool_call("f", {}):
            pass
        tracer.flush()

    assert ["damaged" in message for message in caplog.messages] == [True]


def test_a_long_run_keeps_saying_that_it_is_alive(tracer, store, monkeypatch):
    monkeypatch.setattr(background, "IDLE_SECONDS", 0.05)
    run = tracer.start_run("Slow")
    tracer.flush()

    wait_until(lambda: (row := contents(store)["pegboard_runs"][0]).seen > row.changed)
    run.finish()


def test_a_wrong_limit_is_named(monkeypatch):
    monkeypatch.setenv("PEGBOARD_TRACE_DAYS", "a week")
    with pytest.raises(ConfigError, match="PEGBOARD_TRACE_DAYS is 'a week'"):
        Tracer(Store())


def test_a_killed_run_shows_as_interrupted_with_the_steps_that_it_finished(store):
    code = """
from pegboard.store import Store
from pegboard.tracing import Tracer
tracer = Tracer(Store())
run = tracer.start_run("Two steps", run_id="r")
with tracer.tool_call("first", {}, parent=run):
    pass
with tracer.tool_call("second", {}, parent=run):
    input()
"""
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE) as process:
        wait_until(lambda: (run := store.traces.get("r")) and len(run.spans) == 3)
        assert store.traces.get("r").status == "running"
        process.kill()

    run = wait_until(lambda: store.traces.list(status="interrupted") and store.traces.get("r"), 90)
    assert [span.status for span in run.spans] == ["interrupted", "ok", "interrupted"]


def test_with_nothing_listening_nothing_is_loaded_or_kept(home):
    code = """
import sys
from pegboard import tracing
from pegboard.tools.result import ToolResult
tracer = tracing.Tracer(None)
run = tracer.start_run("Hello")
with tracer.model_request("m", "p", lambda: 1 / 0, parent=run) as span:
    span.finish(text="Hi")
with tracer.tool_call("f", {}, parent=run) as span, tracing.step("s"):
    tracing.note("n")
    span.finish(ToolResult.of("x"))
run.finish("Hi")
tracer.flush()
assert run.id and not {"opentelemetry", "sqlalchemy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert list(home.iterdir()) == []
