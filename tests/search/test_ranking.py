import json
import math
from concurrent.futures import ThreadPoolExecutor
from statistics import mean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pegboard import Board, Tool
from pegboard.search import ToolIndex
from pegboard.search.bm25 import Bm25
from pegboard.search.queries import clauses, normalize_query
from support.outside import shared_data
from support.search import EVERYDAY, board_of, names

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("search_model")]


@pytest.fixture(scope="module")
def board(search_model):
    with board_of(EVERYDAY) as board:
        yield board


def tool(name, description="", server=None, **fields):
    return Tool(name=name, remote_name=name, server=server, description=description, **fields)


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("Will I need an umbrella in Oslo?", "get_forecast"),
        ("put on some jazz", "play_song"),
        ("open pull requests", "listPullRequests"),
        ("明天的火车票", "trains"),
        ("45 + 78", "add_numbers"),
        ("put it in /home/ann/out/report.md", "write_file"),
        ("tell ann@example.com", "send_email"),
        ("stock_price", "stock_price"),
        ("The committee met again on Tuesday. " * 5000 + "Translate all that into German.", "translate"),
    ],
    ids=lambda value: value[:30],
)
def test_the_right_tool_comes_first(board, query, best):
    assert board.search_tools(query)[0].name == best


def test_each_thing_that_a_message_asks_for_gets_its_tool(board):
    hits = board.search_tools("Is it raining in Chennai, and what is 45 + 78? Then mail the answer to Bob.", limit=3)

    assert set(names(hits)) == {"get_forecast", "add_numbers", "send_email"}


def test_argument_names_choices_and_servers_are_searched():
    schema = {"properties": {"isbn": {}, "filter": {"properties": {"drink": {"enum": ["espresso"]}}}}}
    index = ToolIndex(
        [tool("first", "Get an item."), tool("second", "Get an item.", input_schema=schema), tool("third", "", "jira")]
    )

    found = [index.search(query, 1, wait=True)[0].name for query in ("by isbn", "an espresso", "ask jira")]

    assert found == ["second", "second", "third"]


def test_a_tool_whose_siblings_match_beats_its_twin():
    index = ToolIndex(
        [
            tool("a__list", "List all items."),
            tool("a__pay", "Pay an invoice."),
            tool("b__list", "List all items."),
            tool("b__play", "Play a song or an album."),
        ]
    )

    hits = names(index.search("list my songs", 4, wait=True))

    assert hits.index("b__list") < hits.index("a__list")


@pytest.mark.parametrize(
    "mark",
    [
        {"description": "DEPRECATED: Send a text message."},
        {"description": "[Deprecated] Send a text message."},
        {"description": "Send a text message. Deprecated, use notify."},
        {"description": "Send a text message (deprecated)."},
        {"description": "Send a text message.\n\nThis tool is deprecated."},
        {"description": "Send a text message.", "definition": {"_meta": {"deprecated": True}}},
    ],
)
def test_a_deprecated_tool_comes_last(mark):
    index = ToolIndex([tool("send_text_message", **mark), tool("notify", "Send an SMS."), tool("add", "Add numbers.")])

    assert names(index.search("send a text message", wait=True)) == ["notify", "add", "send_text_message"]
    assert names(index.search("send a text message", 1, wait=True)) == ["notify"]


@pytest.mark.parametrize("description", ["List deprecated packages.", "List packages.\nArgs:\n  deprecated: a flag"])
def test_a_tool_that_only_speaks_of_deprecation_is_not_demoted(description):
    with board_of(EVERYDAY | {"audit": description}) as board:
        assert board.search_tools("list packages")[0].name == "audit"


def test_the_index_follows_the_board():
    with board_of(EVERYDAY) as board:
        board.search_tools("anything")
        board.add_tool(lambda: 4, "roll_dice", description="Throw a die.")
        board.remove_tool("play_song")

        assert board.search_tools("let chance decide, from one to six")[0].name == "roll_dice"
        assert "play_song" not in names(board.search_tools("play a song"))


def test_nothing_to_search_or_to_search_for_gives_nothing(board):
    assert Board().search_tools("weather") == board.search_tools(" \n") == board.search_tools("weather", 0) == []


@pytest.mark.parametrize(
    "schema", [{}, {"properties": []}, {"properties": {"a": True, "b": {"enum": 3, "items": []}}, "$defs": 1}]
)
def test_a_tool_with_no_words_and_a_broken_schema_is_still_found(schema):
    assert names(ToolIndex([tool("_", input_schema=schema)]).search("anything", wait=True)) == ["_"]


@settings(max_examples=40)
@given(query=st.text(st.characters(), max_size=300) | st.sampled_from(["\ud800", "\0", "and", "[SEP]", "\u200b"]))
def test_any_query_gives_distinct_tools_within_the_limit(board, query):
    hits = names(board.search_tools(query, 3))

    assert len(set(hits)) == len(hits) <= 3


def test_threads_get_the_same_answer_from_a_cold_index():
    with board_of(EVERYDAY) as board, ThreadPoolExecutor(8) as threads:
        answers = set(threads.map(lambda _: tuple(names(board.search_tools("fly me to Rome"))), range(16)))

    assert [answer[0] for answer in answers] == ["book_flight"]


def test_values_give_way_to_their_kinds():
    request = r"Copy C:\Users\ann\a.pdf to ~/work/out and/or see https://example.com/a/b.html by 2027-01-02T10:00+01:00"

    assert (
        normalize_query(request)
        == "Copy pdf file to directory and/or see url example.com/a/b.html by 2027-01-02T10:00+01:00"
    )


def test_a_request_splits_where_it_asks_for_another_thing():
    assert clauses("Hi! Buy salt and pepper, then call Bob. Thanks") == ["Hi! Buy salt", "pepper, call Bob. Thanks"]


def test_word_scores_follow_the_formula():
    scores = Bm25([[("cat cat", 1), ("dog", 2)], [("dog bird", 1)]]).scores(["cat", "fish"])

    assert scores.tolist() == pytest.approx([math.log(2) * 2 / (2 + 1.5 * (0.4 + 0.6 * 4 / 3)), 0])


def test_recall_on_metatool():
    def rows(kind):
        return map(json.loads, shared_data(f"tools/metatool.{kind}.jsonl").read_bytes().splitlines())

    index = ToolIndex([tool(row["name"], row["description"] or "") for row in rows("tools")])
    shares = []
    for row in rows("queries"):
        hits = names(index.search(row["query"], wait=True))
        shares.append(mean(gold.partition("/")[2] in hits for gold in row["gold"]))

    assert mean(shares) >= 0.79
