import json
import re
import time

import pexpect
import pytest
from typer.testing import CliRunner

from pegboard import Board, tracing
from pegboard.cli.app import app
from pegboard.store import Store
from pegboard.tools import ToolResult
from pegboard.web.outline import extent, outline
from support.terminal import on_terminal, pegboard

pytestmark = pytest.mark.slow


HOSTILE = "<script>x</script> ![a](b) \x1b]0;title\x07\x1b[2J\r\u202egnp.exe"
SHOWN = r"<script>x</script> ![a](b) \x1b]0;title\x07\x1b[2J\r\u202egnp.exe"


def runs(*words):
    return CliRunner().invoke(app, ["runs", *words], catch_exceptions=False)


def listed(*words):
    return [run["id"] for run in json.loads(runs("--json", *words).stdout)]


@pytest.fixture(autouse=True)
def own_logging(monkeypatch):
    monkeypatch.setattr("logging.root.handlers", [])


@pytest.fixture
def tracer():
    with Board(trace=True) as board:
        yield board.tracer


@pytest.fixture
def stored(tracer):
    run = tracer.start_run("Weather in Oslo?", thread="t1", model="gpt-4o", run_id="aa11")
    with tracer.model_request("gpt-4o", "openai", list, parent=run) as request:
        request.finish(reasoning="Look it up.", input_tokens=10_000, output_tokens=1000, cached_tokens=0)
    with tracer.tool_call("run_code", {"code": "…"}, parent=run) as script:
        with tracer.tool_call("get_weather", {"city": "Olso"}) as inner:
            tracing.note("resend", reason="gone")
            inner.finish(ToolResult.error("No such city."))
        script.finish(ToolResult.of("first\n" + "long " * 100))
    run.finish("Cold.")
    tracer.start_run("Größe?", user="ann", run_id="aa22").finish(error="The model is down.")
    tracer.flush()


def test_the_table_has_the_newest_first(stored):
    header, newer, older = runs().stdout.splitlines()

    assert header.split() == ["RUN", "STARTED", "STATUS", "TIME", "CALLS", "TOKENS", "COST", "USER", "QUESTION"]
    assert re.fullmatch(r"aa22 .* error .* 0 +– +– +ann +Größe\?", newer)
    assert re.fullmatch(r"aa11 .* ok .* 2 \(1 failed\) +11,000 +\$0\.0350 +- +Weather in Oslo\?", older)


def test_filters_and_search(stored):
    assert listed() == listed("--since", "1h") == ["aa22", "aa11"]
    for option in ["--status error", "--search GRÖSSE", "--search down", "--user ann", "--limit 1"]:
        assert listed(*option.split()) == ["aa22"], option
    for option in ["--thread t1", "--tool get_weather", "--model gpt-4o", "--search run_code", "--failed-call"]:
        assert listed(*option.split()) == ["aa11"], option
    assert listed("--since", "2999-01-01") == listed("--until", "1h") == []
    assert listed("--until", time.strftime("%Y-%m-%d")) == ["aa22", "aa11"]
    assert "No run matches." in runs("--search", "zebra").stderr
    assert "older runs" in runs("--limit", "1").stderr


def test_spend_and_a_threads_totals(stored):
    assert [line.split() for line in runs("--by", "user").stdout.splitlines()] == [
        ["USER", "RUNS", "REQUESTS", "TOKENS", "COST"],
        ["(no", "user)", "1", "1", "11,000", "$0.0350"],
        ["ann", "1", "0", "–", "–"],
        ["(all)", "2", "1", "11,000", "$0.0350"],
    ]
    [model] = json.loads(runs("--by", "model", "--status", "ok", "--json").stdout)
    assert (model["model"], model["input_tokens"], model["cost"]) == ("gpt-4o", 10_000, pytest.approx(0.035))
    assert "The whole thread: 1 run · 11,000 tokens · $0.0350" in runs("--thread", "t1").stderr


def test_a_run_is_a_tree_with_timings(stored):
    lines = [re.sub(r" +[\d.]+ m?s +━+ *", " TIME ", line).rstrip() for line in runs("aa1").stdout.splitlines()]

    assert lines[2:11] + lines[-2:] == [
        "Question  Weather in Oslo?",
        "",
        "agent TIME",
        "├─ gpt-4o TIME 10,000 in, 1,000 out",
        "└─ run_code TIME",
        '   │ → code="…"',
        lines[8],
        "   └─ get_weather TIME error",
        '        → city="Olso"',
        "",
        "Answer    Cold.",
    ]
    assert re.fullmatch("   │ ← first( long)+ ?l?o?n?g?…", lines[8])
    assert lines[11:13] == ['        · resend reason="gone"', "        ✗ No such city."]
    whole = runs("aa11", "--full").stdout
    assert ("Look it up." in whole, whole.count("long")) == (True, 100)
    assert "Error     The model is down." in runs("last").stdout
    assert "Cold." in runs("last", "--status", "ok").stdout


def test_time_spent_paused_is_left_out_of_the_bars(tracer):
    paused = tracer.start_run("Send it", run_id="bb")
    paused.started = time.time() - 3600
    paused.finish(status="waiting")
    tracer.flush()
    assert "waits for a yes" in runs("bb").stdout
    tracer.start_run("", run_id="bb").finish("Sent.")
    tracer.flush()

    with Store(None) as store:
        first, second = rows = outline(store.traces.get("bb"))
    assert (second.label, second.start) == ("agent, resumed", pytest.approx(first.seconds))
    assert extent(rows) < 600


def test_json_of_one_run_has_its_spans(stored):
    run = json.loads(runs("aa11", "--json").stdout)

    assert (run["id"], run["status"], run["answer"], run["cost"]) == ("aa11", "ok", "Cold.", pytest.approx(0.035))
    names = ["invoke_agent pegboard", "chat gpt-4o", "execute_tool run_code", "execute_tool get_weather"]
    assert [span["name"] for span in run["spans"]] == names


def test_hostile_text_cannot_drive_the_terminal(tracer):
    run = tracer.start_run(HOSTILE, thread=HOSTILE, run_id="cc")
    for result in (ToolResult.of(HOSTILE), ToolResult.error(HOSTILE)):
        with tracer.tool_call(HOSTILE, {HOSTILE: HOSTILE}, parent=run) as span:
            span.finish(result)
    run.finish(HOSTILE, error=HOSTILE)
    tracer.flush()

    terminal = on_terminal("runs", "cc", "--full")
    terminal.expect(pexpect.EOF)
    screen = re.sub(r"\x1b\[\d+m", "", terminal.before).replace("\r\n", "\n")
    for output in (screen, runs("cc").stdout, runs().stdout):
        assert SHOWN in output
        assert not set(output) & set("\x1b\x07\r\u202e")
    assert runs("cc", "--json").stdout.isascii()


def test_mistakes_name_the_next_move(stored):
    for words, status, message in [
        (["zz"], 1, "There is no run 'zz'. `pegboard runs` lists them."),
        (["aa"], 1, "Give more of the id."),
        (["--status", "eror"], 2, "Did you mean error?"),
        (["--by", "days"], 2, "Did you mean day?"),
        (["--since", "yesterday"], 2, "Give an age such as"),
    ]:
        done = pegboard("runs", *words)
        assert (done.returncode, done.stdout, message in done.stderr) == (status, "", True), done.stderr


def test_with_no_runs_it_says_how_to_make_one():
    assert "pegboard ask" in runs().stderr
    assert listed() == []
