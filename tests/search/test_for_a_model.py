"""What a search gives a model: a tool by its name, matches that fit, and the general tools that a message implies."""

import json

import pytest

from pegboard import Board, Tool
from pegboard.board.matches import SEARCH_TOKENS
from pegboard.search import ToolIndex
from pegboard.tools.formats import count_tokens
from support.search import as_model, names

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("search_model")]


def tool(name, description="", server="s"):
    return Tool(name=f"{server}__{name}", remote_name=name, server=server, description=description)


@pytest.fixture(scope="module")
def index(search_model):
    trains = [tool(f"get_train_{n}", "Get a train. Get the list of train tickets.", "rail") for n in range(20)]
    general = [tool("write_file", "Writes."), tool("getCurrentTime", "The clock."), tool("fetch", "Retrieves.")]
    old = tool("list", "DEPRECATED: use get_train_1.", "attic")
    return ToolIndex([*trains, *general, tool("get", "Boil an egg.", "a"), tool("get", "Get trains.", "b"), old])


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("a__get", ["a__get"]),
        (" `A__GET()` ", ["a__get"]),
        ("get", ["b__get", "a__get"]),
        ("list", ["attic__list"]),
        ("getcurrenttime", ["s__getCurrentTime"]),
    ],
)
def test_an_exact_name_comes_first_with_or_without_its_prefix(index, query, first):
    hits = names(index.search(query, wait=True))

    assert hits[: len(first)] == first
    assert len(set(hits)) == 5


@pytest.mark.parametrize(
    ("more", "last"),
    [
        ("and save them to tickets.md", ["s__write_file"]),
        ("for next Friday", ["s__getCurrentTime"]),
        ("as on https://rail.example/a", ["s__fetch"]),
        ("for tomorrow, and save them to tickets.md", ["s__write_file", "s__getCurrentTime"]),
        ("for 2031-05-02", []),
    ],
)
def test_an_implied_tool_takes_a_last_place(index, more, last):
    hits = names(index.search(f"Get the list of train tickets {more}", wait=True))

    assert len(hits) == 5
    assert sorted(name for name in hits if name.startswith("s__")) == sorted(last)
    assert hits[0].startswith("rail__")


def test_of_several_general_tools_that_of_the_server_named_for_the_job_is_taken():
    trains = [tool(f"get_train_{n}", "Get train tickets.", "rail") for n in range(9)]
    index = ToolIndex([*trains, tool("fetch", server="genes"), tool("fetch", server="fetch")])

    assert index.search("Get train tickets as on https://rail.example", wait=True)[-1].name == "fetch__fetch"


def test_implied_tools_leave_most_places_to_the_ranking(index):
    query = "Get the list of train tickets for tomorrow"

    assert "s__getCurrentTime" not in names(index.search(query, 2, wait=True))
    assert names(index.search(query, 3, wait=True))[-1] == "s__getCurrentTime"


def test_a_part_of_the_tools_is_searched_by_the_same_rules(index):
    among = {"a__get", "s__getCurrentTime", *(f"rail__get_train_{n}" for n in range(10, 20))}
    hits = names(index.search("Get train tickets for tomorrow from https://rail.example", wait=True, among=among))

    assert (len(hits), hits[-1]) == (5, "s__getCurrentTime")
    assert set(hits) <= among
    assert "b__get" not in names(index.search("get", wait=True, among=among))


@pytest.fixture(scope="module")
def wordy(search_model):
    def report(region: str, year: int = 2030) -> str:
        return "done"

    with Board() as board:
        for number in range(30):
            board.add_tool(report, f"report_{number}", description=f"Make a report.\n{'Mind the gap. ' * 300}Fin.")
        yield board


def test_wordy_matches_fit_and_say_how_to_get_the_rest(wordy):
    text = as_model(wordy, "search_tools", query="make a report", limit=15).text

    assert text.count("(region: string, year?: integer = 2030)") == 15
    assert count_tokens(text) < SEARCH_TOKENS + 100
    assert "exact name" in text


def test_a_search_for_a_name_gives_that_tools_whole_schema(wordy):
    first, *others = as_model(wordy, "search_tools", query="report_7").text.split("\n\n")

    assert first.startswith("report_7(") and "Fin." in first
    assert json.loads(first.partition("JSON Schema: ")[2]) == wordy.search_tools("report_7")[0].input_schema
    assert others and not any("Mind the gap" in other for other in others)
