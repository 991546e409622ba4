"""Tables as a batch's input, and what each line of its output holds."""

import json
from contextlib import closing
from pathlib import Path

import pytest
from typer.testing import CliRunner

from pegboard.cli.app import app
from pegboard.errors import ConfigError
from pegboard.workers.questions import MAX_LINE, Questions
from support.providers import Bill, Provider, Turn, fail, say

CLEAN = 'id,question,team\n007,"Café, or ""tea""?",ops\n8,"Two\nlines",\n'
ROWS = [("007", 'Café, or "tea"?', {"team": "ops"}), ("8", "Two\nlines", {"team": ""})]
TABS = CLEAN.replace(",", "\t").replace("é\t", "é,")
A_CENT = Bill(fresh=3600, read=0, output=100)
# As release 0.1.0 wrote it.
OLD_OUTPUT = (
    '{"id": 1, "question": "a", "answer": "A", '
    '"run_id": "e53c31a56f3ab5dd", "thread_id": "batch-865dc02c9252-232fbf4ff27b748b6a2e"}\n'
    '{"id": 2, "question": "b", "answer": "B", '
    '"run_id": "6ef5537eed520afa", "thread_id": "batch-865dc02c9252-fcbeba696b07b04329f4"}\n'
    '{"id": 3, "question": "c", "error": "ValueError: No.", '
    '"run_id": "c7b54bed64e19301", "thread_id": "batch-865dc02c9252-a3840b5b437cea165e5f"}\n'
)


def read(content, name="in.csv", encoding=None):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with closing(Questions(Path(name), encoding)) as questions:
        return [(each.id, each.problem or each.text, each.fields) for each in questions.unanswered()]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (CLEAN, "in.csv"),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), "IN.CSV"),
        (CLEAN.replace("\n", "\r"), "in.csv"),
        ("sep=;\n" + TABS.replace("\t", ";"), "in.csv"),
        (TABS, "in.tsv"),
        (TABS.encode("utf-16"), "in.txt"),
        ("Our questions,,\n,,\n\n" + CLEAN + ",,\n\ufeffid,question,team\n", "in.csv"),
        (' ID , Question ,team,,\n007, "Café, or ""tea""?", ops,,\n8,"Two\nlines"', "in.csv"),
    ],
)
def test_a_table_is_read_however_it_was_saved(content, name):
    assert read(content, name) == ROWS


def test_a_code_page_is_not_guessed():
    with pytest.raises(ConfigError, match=r"Line 2 of in\.csv is not UTF-8.*--encoding cp1252"):
        read(CLEAN.encode("cp1252"))

    assert read(CLEAN.encode("cp1252"), encoding="cp1252") == ROWS
    with pytest.raises(ConfigError, match="as western"):
        read(CLEAN, encoding="western")


def test_one_column_keeps_its_commas_and_rows_take_their_line_as_id():
    assert read('Question\n"a,\nb"\nc, d; e\n') == [(2, "a,\nb", {}), (4, "c, d; e", {})]


def test_a_bad_row_gets_an_error_and_stops_nothing():
    rows = read("id,question\n1,Is it 1,000?\n2,\n3,c\n3,d\n")

    for (_, text, _), part in zip(rows, ["more cells", 'no "question"', "c", "as line 4 does"], strict=True):
        assert part in text


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("id,prompt\n1,a\n", "no column named \"question\". It begins 'id,prompt'"),
        ('id,question\n1,a\n2,"open\n3,c\n', "row at line 3"),
        ('id,question\n1,"Hi" in French?\n', "row at line 2"),
        ("question,Question\na,b\n", "2 columns named 'question'"),
        ("id,question\n", "no questions"),
        pytest.param("question\n" + "x" * (MAX_LINE + 5), "Line 2 of in.csv is over", id="long"),
    ],
)
def test_a_table_that_cannot_be_trusted_is_refused_whole(content, problem):
    with pytest.raises(ConfigError, match=problem):
        read(content)


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setattr("logging.root.handlers", [])
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with Provider() as provider:
        yield provider.apply(monkeypatch)


def batch(file, model):
    words = ["batch", file, "-o", "out.jsonl", "-j", "1", "--toolkit", "text", "-m", model]
    done = CliRunner().invoke(app, words, catch_exceptions=False)
    return done.stderr, [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]


def test_a_line_has_the_other_columns_and_what_its_run_took_even_if_it_failed(provider):
    Path("in.csv").write_text("question,answer,model,Team\nOne,gold,T,ops\nTwo,silver,S,dev\n")
    reverse = Turn(calls=(("reverse", {"text": "ab"}),), bill=A_CENT)
    provider.script = [reverse, say("ba", bill=A_CENT), reverse, fail(400)]

    _, (first, second) = batch("in.csv", "openai:gpt-4o")

    calls = [{"name": "reverse", "arguments": {"text": "ab"}, "is_error": False}]
    assert [first[name] for name in ("answer", "input_answer", "input_model", "Team")] == ["ba", "gold", "T", "ops"]
    assert (first["usage"]["input_tokens"], first["usage"]["cost"], second["usage"]["cost"]) == (7200, 0.02, 0.01)
    assert all((line["model"], line["tool_calls"]) == ("openai:gpt-4o", calls) for line in (first, second))
    assert first["seconds"] > 0 and "answer" not in second
    assert batch("in.csv", "openai:gpt-4o")[1][1]["answer"] == "Done."


def test_a_line_has_no_secret_from_the_model_and_no_names_that_differ_only_in_case(provider):
    Path("in.csv").write_text("Question,Answer,Model\nOne,gold,T\n")
    provider.script = [
        Turn(calls=(("reverse", {"text": provider.key, "name": provider.key}),)),
        f"It is {provider.key}",
    ]

    _, [line] = batch("in.csv", "openai:gpt-4o")

    assert provider.key not in json.dumps(line) and line["answer"] == "It is [redacted-secret]"
    assert (line["input_Answer"], line["input_Model"]) == ("gold", "T")


def test_another_model_is_told_of_the_old_answers_and_gets_no_credit_for_them(provider):
    Path("in.txt").write_text("a\nb\n")
    _, lines = batch("in.txt", "openai:old")

    assert "Kept" not in batch("in.txt", "openai:old")[0]
    assert "Kept the old answers in out.jsonl: 2 answers from openai:old" in batch("in.txt", "openai:new")[0]

    Path("in.txt").write_text("a\nb\nc\n")
    Path("out.jsonl").write_text(json.dumps(lines[0]) + "\n")
    assert [line["model"] for line in batch("in.txt", "openai:new")[1]] == ["openai:old", "openai:old", "openai:new"]
    assert len(provider.requests) == 3


def test_the_first_release_s_output_is_finished(provider):
    Path("in.jsonl").write_text('{"id": 1, "question": "a", "team": "ops"}\n{"question": "b"}\n{"question": "c"}\n')
    Path("out.jsonl").write_text(OLD_OUTPUT)

    said, lines = batch("in.jsonl", "openai:new")

    assert "2 answers from a model that was not recorded" in said
    assert [line["answer"] for line in lines] == ["A", "B", "Done."] and len(provider.requests) == 1
    assert lines[2]["thread_id"] == json.loads(OLD_OUTPUT.splitlines()[2])["thread_id"]
