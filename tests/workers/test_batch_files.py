"""What a batch makes of its two files."""

import asyncio
import json
import tracemalloc
from contextlib import closing
from pathlib import Path

import pytest

from pegboard.agent.events import Outcome
from pegboard.errors import ConfigError, ModelError, RateLimitError, UnusableModelError
from pegboard.workers.answers import Answers
from pegboard.workers.batch import run_batch
from pegboard.workers.questions import MAX_LINE, Questions

pytestmark = pytest.mark.slow


OUT = Path("out.jsonl")


def batch(content, name="in.txt", failing=(), output=OUT):
    """Give the jobs that were run."""
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    jobs = []

    async def run(job):
        jobs.append(job)
        if job.question in failing:
            raise ModelError("No.")
        return Outcome(job.question.upper(), job.run_id, job.thread)

    with closing(Questions(Path(name))) as questions, Answers(output, questions) as answers:
        asyncio.run(run_batch(questions, answers, run, concurrency=2, on_line=lambda _: None))
    return jobs


def results():
    return [(line["id"], line.get("answer") or line["error"]) for line in map(json.loads, OUT.read_text().splitlines())]


def asked(jobs):
    return [job.question for job in jobs]


@pytest.mark.parametrize("content", ["a\nb\n", "a\nb", "\ufeffa\r\nb\r\n", "a\rb\r", " a \n\ufeffb\t\n\n \n"])
def test_text_is_read_however_it_was_saved(content):
    batch(content)

    assert results() == [(1, "A"), (2, "B")]


def test_ids_keep_their_type_and_default_to_the_line():
    batch('{"id": 0, "question": "a"}\n\n{"ID": "07", "Question": "b"}\n{"question": "c", "more": 1}\n')

    assert results() == [(0, "A"), ("07", "B"), (4, "C")]


def test_a_question_in_a_text_file_may_begin_with_a_bracket():
    assert asked(batch("[urgent] a\n{x} or y?\n")) == ["[urgent] a", "{x} or y?"]


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (b"not json", "is not JSON"),
        (b"[1]", "is not a JSON object"),
        (b'{"id": 5}', 'has no "question"'),
        (b'{"id": [], "question": "x"}', "neither text nor a number"),
        (b'{"id": NaN, "question": "x"}', "neither text nor a number"),
        (b'{"id": "1", "question": "x"}', "as line 1 does"),
        (b'{"id": 1, "question": "a"}', "as line 1 does"),
        (b'{"question": "caf\xe9"}', "is not UTF-8"),
        pytest.param(b"x" * (2 * MAX_LINE + 5), "is over 1,000,000 characters", id="long"),
    ],
)
def test_a_bad_line_gets_one_error_and_stops_nothing(line, problem):
    content = b'{"id": 1, "question": "a"}\n' + line + b'\n{"id": 3, "question": "c"}\n'

    assert asked(batch(content)) == ["a", "c"]
    assert batch(content) == []

    first, third, (_, error) = results()
    assert [first, third] == [(1, "A"), (3, "C")]
    assert error.startswith("Line 2 of in.txt") and problem in error


@pytest.mark.parametrize(
    ("content", "name", "problem"),
    [
        (b"PK\x03\x04\x14\x00", "in.xlsx", "if it is a workbook, as CSV"),
        ('[\n  {"question": "a"}\n]', "in.json", "not JSON Lines"),
        ('["a", "b"]', "in.json", "not JSON Lines"),
        ("\n\n", "in.txt", "no questions"),
    ],
)
def test_a_file_of_another_kind_is_refused_whole(content, name, problem):
    with pytest.raises(ConfigError, match=problem):
        batch(content, name)

    assert not OUT.exists()


def test_any_text_stays_on_its_line():
    question = "é\u2028\x85\n\ud83d"
    batch(json.dumps({"question": question}))

    assert results() == [(1, question.upper())]


def test_a_failed_question_is_tried_again_on_its_thread():
    [first] = batch("a\n", failing=["a"])
    assert results() == [(1, "No.")]

    assert batch("a\n") == [first]
    assert results() == [(1, "A")]


def test_threads_are_found_again_after_a_kill_before_any_line():
    Path("in.txt").write_text("a\n")
    with closing(Questions(Path("in.txt"))) as questions, Answers(OUT, questions) as answers:
        thread = answers.thread_of(next(questions.unanswered()))

    assert [job.thread for job in batch("a\n")] == [thread]


@pytest.mark.parametrize("clear", [Path.unlink, lambda path: path.write_text("")])
def test_without_the_old_output_a_batch_starts_afresh(clear):
    [first] = batch("a\n")
    clear(OUT)

    assert batch("a\n")[0].thread != first.thread


def test_the_output_may_be_cut_at_any_byte():
    batch("a\né\n")
    whole = OUT.read_bytes()
    for size in range(whole.index(b"\n"), len(whole)):
        OUT.write_bytes(whole[:size])
        batch("a\né\n")
        assert results() == [(1, "A"), (2, "É")] and OUT.read_bytes().startswith(whole[: whole.index(b"\n")])


def test_lines_that_moved_are_not_asked_again():
    batch("a\nb\na\n")

    assert asked(batch("new\nb\na\na\na\n")) == ["new", "a"]
    assert sorted(results()) == [(1, "NEW"), (2, "B"), (3, "A"), (4, "A"), (5, "A")]


def test_an_edited_question_is_asked_and_the_old_answer_kept():
    batch('{"id": 1, "question": "a"}\n{"id": 2, "question": "b"}')

    assert asked(batch('{"id": "2", "question": "b"}\n{"id": 1, "question": "z"}')) == ["z"]
    assert results() == [(1, "A"), ("2", "B"), (1, "Z")]


@pytest.mark.parametrize("content", ["My diary", "My diary\n", '{"id": 1, "question": "a"}\n'])
def test_some_other_file_is_not_written_to(content):
    OUT.write_text(content)

    with pytest.raises(ConfigError, match="not from a batch"):
        batch("a\n")

    assert OUT.read_text() == content


def test_a_dash_is_not_taken_for_a_file_s_name():
    with pytest.raises(ConfigError, match="is not a file"):
        batch("a\n", output=Path("-"))

    assert not Path("-").exists()


def test_the_input_is_not_the_output_under_any_name():
    Path("in.txt").touch()
    OUT.hardlink_to("in.txt")

    with pytest.raises(ConfigError, match="is the file of questions"):
        batch("a\n")

    assert OUT.read_text() == "a\n"


def test_one_batch_at_a_time_writes_to_a_file():
    batch("a\n")
    with (
        closing(Questions(Path("in.txt"))) as questions,
        Answers(OUT, questions),
        pytest.raises(ConfigError, match="Another batch"),
    ):
        batch("b\n", output=OUT.absolute())

    assert results() == [(1, "A")]


def test_neither_file_is_held_in_memory():
    async def run(job):
        return Outcome("x" * 1000, job.run_id, job.thread)

    Path("in.txt").write_text("".join(f"{number} {'q' * 1000}\n" for number in range(3000)))
    tracemalloc.start()
    try:
        for _ in range(2):
            with closing(Questions(Path("in.txt"))) as questions, Answers(OUT, questions) as answers:
                asyncio.run(run_batch(questions, answers, run, concurrency=8, on_line=lambda _: None))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert answers.answered == 3000
    assert peak < 1_000_000


@pytest.mark.parametrize("cause", [UnusableModelError("Wrong key."), RateLimitError("Tomorrow.", 86_400)])
def test_a_failure_that_all_would_meet_begins_no_more_runs_and_lets_those_in_hand_end(cause):
    Path("in.txt").write_text("slow\nrefused\nlater\n")
    jobs, refused = [], asyncio.Event()

    async def run(job):
        jobs.append(job)
        if job.question == "refused":
            refused.set()
            raise cause
        await refused.wait()
        return Outcome("SLOW", job.run_id, job.thread)

    with (
        closing(Questions(Path("in.txt"))) as questions,
        Answers(OUT, questions) as answers,
        pytest.raises(type(cause)),
    ):
        asyncio.run(run_batch(questions, answers, run, concurrency=2, on_line=lambda _: None))

    assert (asked(jobs), results()) == (["slow", "refused"], [(1, "SLOW")])
    rest = batch("slow\nrefused\nlater\n")
    assert (asked(rest), rest[0].thread) == (["refused", "later"], jobs[1].thread)
