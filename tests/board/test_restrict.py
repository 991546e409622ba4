"""`Board.restrict`: what a view leaves out is missing on every way in."""

import pytest

from pegboard.board.board import call_path_of
from pegboard.errors import ConfigError, UnknownToolError
from tests.support import notes_server


def names(tools):
    return {tool.name for tool in tools}


@pytest.fixture
def board(make_board, tmp_path):
    board = make_board({"notes": notes_server.entry(tmp_path / "notes.txt")}, toolkits=["text"], run_code=True)
    board.add_tool(lambda: "paid", "refund")
    board.add_tool(lambda: "shipped", "order", read_only=True)
    return board


def test_patterns_match_full_and_bare_names(board):
    assert names(board.restrict(only="order").list_tools()) == {"order"}
    assert names(board.restrict(only=["notes__app*", "read"], deny=["*_die"]).list_tools()) == {
        "notes__append",
        "notes__read",
    }
    assert names(board.restrict(only=["text__*"]).list_tools()) == names(
        tool for tool in board.list_tools() if tool.server == "text"
    )
    assert board.restrict(only=[]).list_tools() == []
    assert board.restrict().list_tools() == board.list_tools()


def test_a_tool_that_is_left_out_cannot_be_reached(board):
    view = board.restrict(deny=["order", "notes__read"])
    tools = view.for_model()

    for name in ("order", "notes__read", "read"):
        with pytest.raises(UnknownToolError):
            view.call_tool(name)
        assert tools.call(name, {}).is_error
        assert tools.call("call_tool", {"name": name, "arguments": {}}).is_error
    assert tools.call("run_code", {"code": "order()"}).is_error
    assert board.for_model().call("run_code", {"code": "order()"}).text == "shipped"
    assert "order" not in tools.call("ordre", {}).text
    assert "notes__read" not in tools.call("search_tools", {"query": "notes__read"}).text


def test_search_and_suggestions_reach_past_the_tools_that_are_left_out(make_board):
    board = make_board(max_tools=1)
    for number in range(60):
        board.add_tool(lambda: "", f"refund_order_{number}", description="Refund an order.")
    board.add_tool(lambda: "", "track", description="Say where the parcel of an order is, and when it will come.")
    board.add_tool(lambda: "", "sing", description="Sing.")

    text = board.restrict(deny=["refund_*"]).for_model().instructions("refund an order")

    assert "track(" in text
    assert "refund" not in text


def test_resources_prompts_and_instructions_go_with_their_patterns(board):
    whole, part = board.restrict(only=["notes__*"], deny=["review"]), board.restrict(only=["notes__review", "order"])

    assert "A file of notes." in whole.read_resource("notes://about").text
    assert whole.list_prompts() == whole.list_prompts("notes") == []
    with pytest.raises(ConfigError, match="No server lists"):
        whole.get_prompt("review", {"topic": "bees"}, server="notes")
    assert "From the server notes" in whole.for_model().instructions()

    assert part.get_prompt("review", {"topic": "bees"})["messages"]
    assert part.list_resources() == part.list_resources("notes") == []
    for server in (None, "notes"):
        with pytest.raises(ConfigError, match="No server lists"):
            part.read_resource("notes://about", server=server)
    assert part.for_model().call("read_resource", {"uri": "notes://about", "server": "notes"}).is_error
    assert "notes" not in part.for_model().instructions()


@pytest.mark.parametrize("patterns", [{"only": ["text__*"]}, {"deny": ["notes__*"]}])
def test_a_server_that_is_ruled_out_is_neither_started_nor_named(board, patterns):
    view = board.restrict(**patterns)

    assert "reverse" in names(view.list_tools())
    assert view.for_model().call("notes__read", {}).is_error
    assert list(view.status()) == ["text"]
    with pytest.raises(ConfigError, match=r"The board has: text\."):
        view.list_prompts("notes")
    assert board.status()["notes"].state == "idle"


def test_views_combine_in_any_order_and_only_narrow(make_board):
    board = make_board()
    for name in "abc":
        board.add_tool(lambda: "", name)

    for view in (board.restrict(deny=["a"]).for_user("ann"), board.for_user("ann").restrict(deny=["a"])):
        assert (view.user, names(view.list_tools())) == ("ann", {"b", "c"})
        assert names(view.restrict(only=["a", "b"]).list_tools()) == {"b"}
        with pytest.raises(ConfigError, match="already acts for a user"):
            view.for_user("bob")


def test_a_view_follows_its_board_and_keeps_its_own_changes(make_board):
    board = make_board()
    view = board.restrict(deny=["x*"])
    board.add_tool(lambda: "", "a")
    board.add_tool(lambda: "", "x")
    view.add_tool(lambda: "", "b")

    assert (names(view.list_tools()), names(board.list_tools())) == ({"a", "b"}, {"a", "x"})
    with pytest.raises(ConfigError, match="leave out 'xy'"):
        view.add_tool(lambda: "", "xy")


def test_equal_views_share_what_was_worked_out(make_board):
    board = make_board()
    board.add_tool(lambda: "", "a")

    first, second = (call_path_of(board.for_user(user).restrict(only=["a"])).registry.known for user in ("ann", "bob"))

    assert first is second


def test_patterns_must_be_strings(make_board):
    with pytest.raises(ConfigError, match="only holds <built-in function print>"):
        make_board().restrict(only=[print])
