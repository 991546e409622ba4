import json
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pegboard import Board, ToolResult
from pegboard.search.excerpts import preview, read
from pegboard.search.shapes import shape
from pegboard.tools.formats import count_tokens
from support.search import as_model

pytestmark = pytest.mark.slow


FACT = "The vault code for the Lisbon office is 7391"


def prose(separator):
    words = "the office code review for team is report of vault quarter budget meeting plan".split()  # noqa: SIM905
    choose = random.Random(1).choices
    lines = [" ".join(choose(words, k=14)) + "." for _ in range(64_000)]
    lines[31_000] = FACT
    return separator.join(lines)


def orders():
    rows = [{"id": n, "customer": f"Customer {n % 977}", "note": "none", "total": n % 89} for n in range(74_000)]
    rows[37_123]["note"] = FACT
    rows[50_000]["note"] = "Zürich café\nrefund owed"
    return {"count": len(rows), "orders": rows}


def shown(text):
    board = Board()
    board.add_tool(lambda: text, "dump", read_only=True)
    note = as_model(board, "dump").text
    return board, note, re.search(r"result_\w+", note)[0]


@pytest.mark.parametrize(
    "make",
    [
        lambda: prose("\n"),
        lambda: prose(" "),
        lambda: json.dumps({"page": prose("\n")}),
        lambda: json.dumps(orders()),
        lambda: json.dumps(orders(), indent=1),
    ],
    ids=["lines", "one line", "one JSON string", "one line of JSON", "indented JSON"],
)
def test_a_fact_in_the_middle_of_five_megabytes_takes_one_read(make):
    text = make()
    board, note, id = shown(text)

    found = as_model(board, "read_result", id=id, query="What is the vault code of the Lisbon office?").text

    assert len(text) > 5_000_000
    assert FACT in found.split("[offset")[1]
    assert count_tokens(note + found) < 4000


@pytest.fixture(scope="module")
def json_text():
    return json.dumps(orders())


@pytest.mark.parametrize(
    ("query", "record"),
    [
        ("order id 61234", '{"id": 61234, "customer": "Customer 660", "note": "none", "total": 2}'),
        ("id 612", '{"id": 612, "customer": "Customer 612"'),
        ('"id": 70', '{"id": 70, "customer": "Customer 70"'),
        ("ZÜRICH", '"id": 50000'),
        ("refunds", '"id": 50000'),
    ],
)
def test_the_best_match_holds_the_whole_record(json_text, query, record):
    assert record in read(json_text, "r", query=query, budget_tokens=20_000).split("[offset")[1]


def test_a_preview_gives_size_shape_start_and_end(json_text):
    note = preview(ToolResult.of(json_text), "r")

    assert f"{len(json_text):,} characters" in note
    assert "{count: int, orders: [74,000 x {id: int, customer: str, note: str, total: int}]}" in note
    assert json_text[:100] in note
    assert note.endswith(json_text[-50:])


@pytest.mark.parametrize(
    ("text", "description"),
    [
        ("a,b\n" * 9000, "9,000 lines of text"),
        ("x" * 90_000, "one line of text"),
        ('{"a": 1}\n' * 9000, "9,000 lines of JSON such as {a: int}"),
        ("[" * 90_000, "one line of text"),
        ("東京の天気" * 9000, "one line of text"),
        (json.dumps({f"u{n}": {"age": n} for n in range(9000)}), "{9,000 keys such as u0: {age: int}}"),
    ],
    ids=lambda value: value[:12],
)
def test_a_preview_names_the_form_and_stays_small(text, description):
    note = preview(ToolResult.of(text), "r")

    assert description in note
    assert count_tokens(note) <= 520


def test_a_shape_joins_what_stands_in_the_same_place():
    assert shape([{"a": None, "b": []}, {"a": 1.5, "b": ["x", "y"]}]) == "[2 x {a: null | float, b: [0 to 2 x str]}]"


@given(st.lists(st.text(max_size=80), min_size=1, max_size=20).map("\n".join), st.integers(100, 400))
def test_pages_fit_their_budget_and_add_up_to_the_text(piece, budget):
    text, pages, offset = piece * 5, [], 0
    while offset is not None:
        reply = read(text, "r", offset=offset, budget_tokens=budget)
        page, _, footer = reply.rpartition("\n")
        assert count_tokens(reply) <= budget
        pages.append(page)
        offset = int(more[1]) if (more := re.search(r"offset=(\d+)", footer)) else None

    assert "".join(pages) == text


@given(st.text(min_size=1, max_size=30).filter(str.strip), st.integers(150, 1000))
def test_any_text_finds_itself_within_the_budget(query, budget):
    reply = read(f"{'filler ' * 500}{query}{' filler' * 500}", "r", query=query, budget_tokens=budget)

    assert reply.startswith("[offset")
    assert count_tokens(reply) <= budget


def test_a_search_starts_at_the_offset_and_says_when_there_is_more():
    text = "".join(f"line {n}: {'ERROR' if n % 100 == 0 else 'fine'}\n" for n in range(5000))

    first = read(text, "r", query="error", budget_tokens=20_000)
    later = read(text, "r", query="error", offset=text.index("line 4850"), budget_tokens=20_000)

    assert "There are more" in first
    assert re.findall(r"\d+: ERROR", later) == ["4900: ERROR"]
    assert "There are more" not in later


def test_no_match_and_an_offset_past_the_end_are_said_plainly():
    assert "Nothing in r matches" in read("some text", "r", query="zebra", budget_tokens=500)
    assert "r has 9 characters" in read("some text", "r", offset=50, budget_tokens=500)


@pytest.mark.parametrize("spell", [str, json.dumps], ids=["plain", "escaped"])
def test_a_question_in_chinese_finds_the_sentence_that_shares_its_words(spell):
    text = spell("今天天气很好。" * 5000 + "密码是4471。" + "今天天气很好。" * 5000)

    assert "4471" in read(text, "result_1", query="密码是什么", budget_tokens=2000)
