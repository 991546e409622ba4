"""`pegboard eval`, and a run as a case."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from pegboard.cli.app import app
from pegboard.errors import ConfigError, PegboardError
from pegboard.store import Store
from support.evaluations import cases_from
from support.outside import ROOT
from support.providers import Bill, Turn, call, fail, say
from support.terminal import pegboard

A_CENT = Bill(fresh=3600, read=0, output=100)
OWN_CODE = """
from pathlib import Path
from pegboard import Board

def make_board(**options):
    board = Board(**options)
    board.add_tool(lambda: Path("sent").write_text("x"), "send", description="Send it.")
    return board

def asks_sometimes(**options):
    board = Board(**options)
    board.add_tool(lambda: Path("sent").write_text("x"), "send", description="Send it.", ask=lambda _: False)
    return board

def approves(**options):
    board = Board(approve=lambda _: True, **options)
    board.add_tool(lambda: Path("sent").write_text("x"), "send", description="Send it.", ask=True)
    return board

def untraced(**options):
    return Board()

async def short(line):
    return len(line["answer"]) <= line["most"] or f"It is over {line['most']}."
"""


@pytest.fixture
def run(monkeypatch):
    """Run a command in this process."""
    monkeypatch.setattr("logging.root.handlers", [])
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("sys.path", [*sys.path])
    yield lambda *words: CliRunner().invoke(app, list(words), catch_exceptions=False)
    sys.modules.pop("own", None)


def write(*lines):
    Path("cases.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return "eval", "cases.jsonl", "-j", "1"


@pytest.mark.parametrize(
    ("fields", "answer", "called", "faults"),
    [
        ({"expect": ["STRASSE 5", "café", 391]}, "Straße\u202f5, cafe\u0301: 391", [], []),
        ({"expect": "a.c", "forbid": ["B", "z"]}, "abc", [], ['The answer lacks "a.c".', 'The answer has "B".']),
        ({"expect": 0}, "1", [], ['The answer lacks "0".']),
        ({"tools": ["a", "b"]}, "", ["c", "a", "c", "b"], []),
        ({"tools": ["a", "b"]}, "", ["b", "a"], ["It should call a, then b, and called b, a."]),
        ({"tools": ["a", "a"]}, "", ["a"], ["It should call a, then a, and called a."]),
        ({"Tools": "a"}, "", [], ["It should call a, and called no tool."]),
        ({"tools": []}, "", ["a"], ["It should call no tool, and called a."]),
        ({"tools": None, "expect": ""}, "", ["a"], []),
    ],
)
def test_what_makes_a_run_wrong(fields, answer, called, faults):
    [case] = cases_from([{"question": "Q", **fields}])

    assert case.faults(answer, called) == faults


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"expected": "a"}, 'Case 2 of cases.jsonl has "expected", which is not checked. Name it "expect"'),
        ({"expected_tools": ["a"]}, 'Name it "tools"'),
        ({"expect": ["a", ""]}, "none empty"),
        ({"forbid": {"a": 1}}, "Give text or a list"),
        ({"question": ""}, 'Line 2 of cases.jsonl has no "question"'),
    ],
)
def test_a_case_that_would_be_misread_is_refused(fields, problem):
    with pytest.raises(ConfigError, match=problem):
        cases_from([{"question": "Fine"}, {"question": "Q", **fields}])


@pytest.mark.slow
def test_the_report_has_each_model_s_figures_and_then_each_failure(provider):
    def model(body):
        if body["model"] == "gpt-4o" and body["messages"][-1]["content"] == "Reverse ab":
            return Turn(calls=(("reverse", {"text": "ab"}),), bill=A_CENT)
        return say("ba" if body["model"] == "gpt-4o" else "Hi \x1b[31m", bill=A_CENT)

    provider.default = model
    words = write({"id": "r", "question": "Reverse ab", "expect": "BA", "tools": ["reverse"]}, {"question": "Hi"})

    done = pegboard(*words[:2], "-m", "openai:gpt-4o", "-m", "openai:weak", "--repeat", "2", "--toolkit", "text")

    rows = [line.split() for line in done.stdout.splitlines()]
    assert rows[1][:7] == ["openai:gpt-4o", "4", "of", "4", "100%", "22,200", "$0.0600"]
    assert rows[2][:7] == ["openai:weak", "2", "of", "4", "50%", "14,800", "–"]
    assert done.stdout.splitlines()[4:8] == [
        "✗ openai:weak, case r, repeat 1: Reverse ab",
        '  The answer lacks "BA".',
        "  It should call reverse, and called no tool.",
        r"  Answer: Hi \x1b[31m",
    ]
    assert done.returncode == 1 and "Under the pass mark of 100%: openai:weak." in done.stderr
    with Store() as store:
        assert store.traces.get(rows[8][2]).model == "weak"
        assert store.threads.list() == []


def test_a_table_of_cases_as_json_with_a_pass_mark_and_options(provider, run):
    Path("cases.csv").write_text(
        'Question;Expect;Tools;Team;Earlier\nOne;"do\nne";[];ops;Zero\nTwo;"[""x"", ""y""]";reverse, reverse;dev;\n'
    )
    provider.default = say("Done.", bill=A_CENT)
    words = ["eval", "cases.csv", "-m", "openai:gpt-4o", "--json", "--option", "seed=7", "--toolkit", "text"]

    done = run(*words, "--min-pass", "50%")

    [result] = json.loads(done.stdout)
    first, second = result["cases"]
    assert (done.exit_code, result["passed"], result["total"], result["cost"]) == (0, 1, 2, 0.03)
    assert (first["passed"], first["Team"], first["usage"]["cost"], len(second["reasons"])) == (True, "ops", 0.02, 3)
    assert ["Zero", "Done.", "One"] in [[m["content"] for m in body["messages"][-3:]] for body in provider.requests]
    assert {body["seed"] for body in provider.requests} == {7}
    assert run(*words, "--min-pass", "0.51").exit_code == 1


def test_a_run_at_its_cost_limit_is_wrong(provider, run):
    provider.default = Turn(calls=(("reverse", {"text": "ab"}),), bill=A_CENT)

    done = run(*write({"question": "Q", "tools": "reverse"}), "-m", "openai:gpt-4o", "--max-cost", "0.02", "--json")

    [result] = json.loads(done.stdout)
    assert (result["passed"], result["cost"]) == (0, 0.02) and "(max_cost)" in result["cases"][0]["reasons"][0]


def test_a_model_that_is_refused_stops_alone(provider, run):
    provider.script = ["Done.", fail(401, "Incorrect API key provided")]
    words = write({"question": "One"}, {"question": "Two"}, {"question": "Three"})

    done = run(*words, "-m", "openai:a", "-m", "openai:b", "--min-pass", "0", "--json")

    first, second = json.loads(done.stdout)
    assert (done.exit_code, first["passed"], first["total"], second["passed"]) == (1, 1, 3, 3)
    assert "OPENAI_API_KEY" in first["error"] and "openai:a has no result for 2 runs" in done.stderr


def test_mistakes_are_found_before_anything_is_spent(provider, run):
    with pytest.raises(ConfigError, match="does not name a model"):
        run(*write({"question": "Q"}), "-m", "openai:a", "-m", "opnai:b")
    with pytest.raises(ConfigError, match=r"Did you mean reverse\?"):
        run(*write({"question": "Q", "tools": "revers"}))
    for share in ("90", "nan", "most"):
        assert run(*write({"question": "Q"}), "--min-pass", share).exit_code == 2

    assert provider.requests == []


@pytest.mark.slow
def test_a_write_counts_as_called_and_runs_only_if_allowed(provider, notes, run):
    provider.script = [call("notes__append", line="milk"), "Done."] * 2
    words = write({"question": "Note milk", "tools": ["notes__append"]})

    assert run(*words).exit_code == 0 and not notes.exists()
    assert run(*words, "--allow", "notes__append").exit_code == 0 and notes.read_text().split() == ["milk"]


def test_a_board_and_a_check_of_one_s_own(provider, run):
    Path("own.py").write_text(OWN_CODE)
    provider.script = [call("send")]
    words = write({"question": "A", "most": 9}, {"question": "B", "most": 2}, {"question": "C"})
    own = ["--board", "own.py:make_board", "--check", "own.py:short", "--json"]

    assert "would run unasked: send" in run(*words, *own).stderr and not provider.requests
    assert "**options" in run(*words, "--board", "own.py:untraced").stderr
    assert "has no function other" in run(*words, "--check", "own.py:other").stderr
    [result] = json.loads(run(*words, *own, "--allow", "send").stdout)

    reasons = [line["reasons"] for line in result["cases"]]
    assert reasons == [[], ["It is over 2."], ["The check short raised KeyError: 'most'"]]
    assert Path("sent").exists()


@pytest.mark.parametrize(("board", "problem"), [("asks_sometimes", "unasked: send"), ("approves", "approve function")])
def test_a_board_s_own_rules_let_no_write_run(board, problem, provider, run):
    Path("own.py").write_text(OWN_CODE)
    provider.script = [call("send")]
    words = *write({"question": "Send it"}), "--board", f"own.py:{board}"

    assert problem in run(*words).stderr and not Path("sent").exists()
    assert run(*words, "--yes").exit_code == 0 and Path("sent").exists()


def test_a_run_becomes_a_case_that_it_passes_and_a_worse_one_fails(provider, run):
    both = call("multiply", a=17, b=23) + call("reverse", text="drawer")
    good = ["Hello, Ann.", call("reverse", wrong=1), both, "17 times 23 is 391, and a reward."]
    provider.script = [*good, *good, "Hello.", "About 400."]
    run("ask", "--thread", "t", "I am Ann.")
    run("ask", "--thread", "t", "17 * 23, and drawer backwards?")

    Path("cases.jsonl").write_text(line := run("runs", "last", "--case").stdout)

    case = json.loads(line)
    assert (case["earlier"], case["question"]) == (["I am Ann."], "17 * 23, and drawer backwards?")
    assert (sorted(case["expect"]), case["tools"]) == (["391", "reward"], ["multiply", "reverse"])
    assert [run("eval", "cases.jsonl").exit_code for _ in range(2)] == [0, 1]


def test_a_single_call_is_no_case(run):
    run("call", "reverse", "text=ab", "--toolkit", "text")

    with pytest.raises(PegboardError, match="no question to an agent"):
        run("runs", "last", "--case")


SUITE = """
[files]
[[case]]
kind = "follow-up"
ask = ["Hello", "Product"]
expect = ['(?<!\\d)7006652(?!\\d)']
[[case]]
kind = "one tool"
ask = ["From memory"]
expect = ['391']
[[case]]
kind = "one tool"
ask = ["Gives up"]
expect = ['391']
[[case]]
kind = "two tools"
ask = ["Together"]
overlap = "/v1/air-quality"
[[case]]
kind = "two tools"
ask = ["In turn"]
overlap = "/v1/air-quality"
"""


@pytest.mark.slow
def test_our_own_evaluation_runs_on_the_command(provider):
    Path("suite.toml").write_text(SUITE)
    product = call("multiply", a=1234, b=5678)
    london, tokyo, chennai = (call("get_air_quality", location=city) for city in ("London", "Tokyo", "Chennai"))
    provider.script = ["Hi.", product, "7,006,652", "391", product, "I could not find 391.", london + tokyo, "Clean."]
    provider.script += [chennai, london, "Clean."]
    command = [sys.executable, ROOT / "benchmarks" / "evaluate.py", "-m", "openai:test", "--questions", "suite.toml"]

    done = subprocess.run(command, capture_output=True, text=True)

    verdicts = [line[3:].split(",")[0] for line in done.stdout.splitlines() if line[:1].isdigit()]
    wrong = ["WRONG (no call succeeded)", "WRONG (gave up)", "WRONG (the calls did not overlap)"]
    assert verdicts == ["right", *wrong[:2], "right", wrong[2]], done.stdout + done.stderr
    assert done.returncode == 1 and "openai:test: 2 of 5 (40%)" in done.stdout
