import subprocess
import sys

import pytest

import pegboard
from pegboard import Board, ConfigError, ToolFormat, UnknownToolError
from pegboard.board import Call
from pegboard.board.board import call_path_of
from support.notes_server import entry
from support.search import offer_of

pytestmark = pytest.mark.slow


def names(board):
    return [tool.name for tool in board.list_tools()]


def test_the_public_names_all_exist():
    assert [getattr(pegboard, name).__name__ for name in pegboard.__all__] == pegboard.__all__


def test_listing_from_a_stored_catalog_starts_no_server_and_imports_nothing_heavy(make_board, notes):
    make_board({"notes": entry(notes)}, toolkits=["math"]).list_tools()
    script = f"""
import sys
from pegboard import Board
print(len(Board({{"notes": {entry(notes)!r}}}, toolkits=["math"]).list_tools("openai")))
print(sorted({{"mcp", "mcp_types", "langchain_core", "sqlalchemy", "numpy", "opentelemetry.sdk"}} & set(sys.modules)))
"""

    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["8", "[]"]
    assert len(notes.with_suffix(".txt.starts").read_text().split()) == 1


def test_functions_toolkits_and_servers_share_one_board(make_board, notes):
    board = make_board({"notes": entry(notes, deny=["append_*"])}, toolkits=["text"])
    board.add_tool(lambda: "pong", "ping", read_only=True)

    assert names(board) == [
        "ping",
        "reverse",
        "uppercase",
        *(f"notes__{n}" for n in ("append", "count", "read", "variable")),
    ]
    assert board.call_tool("ping").text == "pong"
    assert board.call_tool("reverse", {"text": "abc"}).text == "cba"
    assert board.call_tool("append", {"line": "a bare name"}).text == "Saved."
    assert {name: status.state for name, status in board.status().items()} == {"text": "ready", "notes": "ready"}
    with pytest.raises(UnknownToolError, match="Did you mean notes__append"):
        board.call_tool("notes__append_and_die", {"line": "denied"})
    assert notes.read_text() == "a bare name\n"


def test_a_call_starts_only_its_own_server(make_board, notes, tmp_path):
    board = make_board({"notes": entry(notes), "other": entry(tmp_path / "other")}, toolkits=["math"])

    assert board.call_tool("add", {"a": 1, "b": 2}).text == "3"
    assert board.call_tool("notes__read").text == "There are no notes."
    assert board.status()["other"].state == "idle"
    assert not (tmp_path / "other.starts").exists()


def test_a_bare_name_that_two_servers_have_gets_the_choices(make_board, notes, tmp_path):
    board = make_board({"a": entry(notes), "b": entry(tmp_path / "b")})

    with pytest.raises(UnknownToolError, match="a__read, b__read"):
        board.call_tool("read")


def test_a_server_that_cannot_start_gives_an_error_result(make_board):
    board = make_board({"gone": {"command": "no-such-program-anywhere"}}, toolkits=["math"])

    result = board.call_tool("gone__anything")

    assert result.is_error and "no-such-program-anywhere" in result.text
    assert names(board) == ["add", "calculate", "multiply"]
    assert board.status()["gone"].state == "failed"


def test_a_function_takes_a_toolkit_s_name_and_the_toolkit_s_tool_stays_within_reach(make_board):
    board = make_board(toolkits=["math"])
    board.add_tool(lambda: "mine", "add")

    assert board.call_tool("add").text == "mine"
    assert board.call_tool("math__add", {"a": 1, "b": 2}).text == "3"


def test_the_decorator_takes_options_and_leaves_the_function_as_it_was():
    board = Board()

    @board.tool
    def one() -> int:
        return 1

    @board.tool("second", read_only=True)
    def two() -> int:
        return 2

    assert (one(), two()) == (1, 2)
    assert [(tool.name, tool.read_only) for tool in board.list_tools()] == [("one", False), ("second", True)]
    with pytest.raises(ConfigError, match="already has a function named 'one'"):
        board.add_tool(one)
    with pytest.raises(ConfigError, match="of its own named 'call_tool'"):
        board.add_tool(one, "call_tool")


def test_a_removed_tool_is_gone_and_its_name_is_free(make_board):
    board = make_board(toolkits=["text"])
    board.add_tool(lambda: 1, "one")

    board.remove_tool("one")
    board.remove_tool("reverse")

    assert names(board) == ["uppercase"]
    with pytest.raises(UnknownToolError):
        board.call_tool("reverse", {"text": "abc"})
    board.add_tool(lambda: 2, "one")
    assert board.call_tool("one").data == 2


def test_removing_a_function_gives_its_name_back_and_a_hidden_tool_stays_hidden(make_board):
    board = make_board(toolkits=["text"])
    board.remove_tool("uppercase")
    for name in ("reverse", "uppercase"):
        board.add_tool(lambda: 1, name)
    view = board.for_user("ann")

    view.remove_tool("reverse")

    assert names(board) == ["reverse", "uppercase", "text__reverse"]
    assert view.call_tool("reverse", {"text": "abc"}).text == "cba"


@pytest.mark.parametrize("option", [{"approve": True}, {"max_tools": "5"}, {"max_result_tokens": 0}])
def test_a_wrong_option_is_named_at_once(option):
    with pytest.raises(ConfigError, match=f"^{next(iter(option))} is "):
        Board(**option)


def test_failures_and_bad_arguments_are_results():
    board = Board()

    @board.tool
    def halve(number: int) -> float:
        return 1 / 0

    assert "ZeroDivisionError" in board.call_tool("halve", {"number": 2}).text
    assert "number" in board.call_tool("halve", {"number": "two"}).text
    assert board.call_tool("halve", ["two"]).is_error


def test_an_exported_definition_is_the_caller_s_to_change(make_board):
    board = make_board(toolkits=["text"])

    board.list_tools(ToolFormat.OPENAI)[0]["function"]["name"] = "changed"

    assert board.list_tools("openai")[0]["function"]["name"] == "reverse"
    with pytest.raises(ConfigError, match="langchain, openai, openai-responses, anthropic, mcp"):
        board.list_tools("gemini")


def test_a_view_follows_its_board_and_keeps_its_own_functions():
    board = Board()
    ann, bob = board.for_user("ann"), board.for_user("bob")

    ann.add_tool(lambda: "ann's", "private")
    board.add_tool(lambda: "anyone's", "common")

    assert (names(ann), names(bob), names(board)) == (["common", "private"], ["common"], ["common"])
    with pytest.raises(ConfigError, match="already acts for a user"):
        ann.for_user("bob")


def test_a_model_sees_every_tool_until_there_are_too_many():
    board = Board(max_tools=2)
    for name in ("a", "b"):
        board.add_tool(lambda: 1, name)
    few = offer_of(board)
    assert offer_of(board) is offer_of(board.for_user("ann")) is few

    board.add_tool(lambda: 1, "c")

    assert [tool.name for tool in few.tools] == ["a", "b", "read_result"]
    assert [tool.name for tool in offer_of(board).tools] == ["search_tools", "call_tool", "run_code", "read_result"]


def test_instructions_resources_and_prompts_come_through(make_board, notes):
    notes.write_text("first\nsecond\n")
    board = make_board({"notes": entry(notes)}, toolkits=["math"])

    assert "Keep each note to one line." in offer_of(board).instructions
    assert "Keep each note to one line." in call_path_of(board).run(Call("search_tools", {"query": "read notes"})).text
    assert [r.get("uri") or r["uriTemplate"] for r in board.list_resources()] == [
        "notes://about",
        "notes://line/{number}",
    ]
    assert "second" in board.read_resource("notes://line/2").text
    assert "notes://about" in call_path_of(board).run(Call("read_resource")).text
    assert "A file of notes." in call_path_of(board).run(Call("read_resource", {"uri": "notes://about"})).text
    assert call_path_of(board).run(Call("read_resource", {"uri": "notes://about", "server": "nope"})).is_error
    assert [(p["server"], p["name"]) for p in board.list_prompts()] == [("notes", "review")]
    assert board.get_prompt("review", {"topic": "bees"})["messages"][0]["content"]["text"] == "Review my notes on bees."
