"""`ToolContext`, `ask`, `timeout_seconds` and redefinition, outside a graph."""

import asyncio
import subprocess
import sys
import threading
from dataclasses import dataclass, replace

import pytest
from langchain.tools import ToolRuntime, tool
from langgraph.types import Command
from pydantic import BaseModel, PydanticInvalidForJsonSchema

from pegboard import ConfigError, Decision, ToolContext
from pegboard.board import HostToolset
from pegboard.servers import Listener


class Query(BaseModel):
    words: str


@dataclass
class Wrapped:
    about: ToolContext


async def say_yes(request):
    return Decision()


def as_host(board, name, arguments, **options):
    host = HostToolset(board, all_tools=True, reads_only=False)
    return asyncio.run(host.run(replace(host.make_call(name, arguments), **options), Listener()))


def test_the_context_is_hidden_and_filled_on_each_route(make_board):
    board, seen, db = make_board(run_code=True), [], object()

    @board.tool(read_only=True)
    def look(about: ToolContext, runtime: ToolRuntime | None = None, **extra):
        seen.append(about)
        assert (runtime.context, runtime.tool_call_id, runtime.state) == (about.context, about.call_id, {})

    ann = board.for_user("ann")
    tools = ann.for_model(thread="t1", context=db)
    results = [
        tools.call("look", {"about": {"user": "bob"}}, call_id="c1"),
        tools.call("run_code", {"code": "look()"}, call_id="c2"),
        ann.call_tool("look"),
        as_host(ann, "look", {}),
    ]

    assert [result.text for result in results if result.is_error] == []
    assert seen == [ToolContext("ann", "t1", "c1", db), ToolContext("ann", "t1", "c2", db), *[ToolContext("ann")] * 2]
    assert board.list_tools()[0].input_schema["properties"] == {}


def test_the_context_goes_beside_an_args_schema(make_board):
    board = make_board()

    @board.tool(args_schema=Query)
    def find(query: Query, about: ToolContext[dict]):
        return f"{query.words} for {about.user}"

    assert board.for_user("ann").call_tool("find", {"words": "tea"}).text == "tea for ann"


def test_a_model_never_gets_to_write_the_context(make_board):
    def nested(within: Wrapped): ...

    @tool
    def langchains(about: ToolContext):
        """Look."""

    with pytest.raises(ConfigError, match="nested has a ToolContext in within"):
        make_board().add_tool(nested)
    with pytest.raises(ConfigError, match="langchains has a ToolContext in about"):
        make_board().add_tool(langchains)
    with pytest.raises(PydanticInvalidForJsonSchema):
        langchains.tool_call_schema.model_json_schema()


def refunds(board, ask, **options):
    paid = []

    @board.tool(ask=ask, **options)
    def refund(dollars: int = 500):
        paid.append(dollars)

    return paid


async def over_fifty(arguments):
    return arguments["dollars"] > 50


@pytest.mark.parametrize("ask", [over_fifty, lambda arguments: arguments.pop("dollars") > 50])
def test_ask_sees_the_arguments_that_the_function_will_get(make_board, ask):
    board = make_board()
    paid, tools = refunds(board, ask), board.for_model()

    refused = [tools.call("refund", given).is_error for given in ({"dollars": "5"}, {"dollars": "90"}, {})]

    assert (refused, paid) == ([False, True, True], [5])
    assert "needs approval" in tools.call("refund").text
    assert not tools.call("refund", decision=True).is_error
    assert not board.call_tool("refund").is_error


def test_an_ask_that_raises_asks(make_board):
    board = make_board()
    paid = refunds(board, lambda arguments: arguments["cents"] > 50)

    assert (board.for_model().call("refund", {"dollars": 1}).is_error, paid) == (True, [])


def test_a_function_that_asks_is_a_write(make_board, tmp_path):
    asked = []
    board = make_board(approve=lambda request: not asked.append(request), run_code=True, store=tmp_path / "s.db")
    paid, tools = refunds(board, True, read_only=True), board.for_model(thread="t1")

    assert tools.call("run_code", {"code": "refund()"}).is_error
    assert as_host(board, "call_read_tool", {"name": "refund"}).is_error
    for toolset in (tools, board.for_model(thread="t1")):
        assert not toolset.call("refund", call_id="c1").is_error
    assert (paid, len(asked)) == ([500], 1)


def test_allow_and_always_cover_a_function_that_asks(make_board):
    allowed, other = make_board(allow=["refund"]), make_board()
    paid = [refunds(allowed, True), refunds(other, True)]

    allowed.for_model().call("refund")
    other.for_model().call("refund", decision=Decision(always=True))
    other.for_model().call("refund", {"dollars": 7})

    assert paid == [[500], [500, 7]]


def test_a_hosts_call_goes_to_the_boards_approve_if_the_function_asks(make_board):
    board = make_board(approve=lambda request: Decision(False, reason="Too much."))
    paid = refunds(board, over_fifty)

    assert not as_host(board, "refund", {"dollars": 5}).is_error
    assert "Too much." in as_host(board, "refund", {}).text
    assert "Too much." in as_host(board, "refund", {}, approve=say_yes).text
    assert paid == [5]


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


@pytest.mark.parametrize("is_async", [False, True])
def test_a_function_is_given_up_after_its_time(make_board, release, is_async):
    board, cancelled = make_board(), threading.Event()
    board.add_tool(lambda: release.wait(60), "blocks", read_only=True, timeout_seconds=0.05)
    board.add_tool(lambda: "Quick.", "quick", timeout_seconds=60)

    @board.tool(read_only=True, timeout_seconds=0.05)
    async def waits():
        try:
            await asyncio.sleep(60)
        finally:
            cancelled.set()

    @board.tool(timeout_seconds=60)
    def times_out_itself():
        raise TimeoutError("The database did.")

    def text_of(name):
        return (asyncio.run(board.acall_tool(name)) if is_async else board.call_tool(name)).text

    assert text_of("blocks") == "blocks failed: did not finish within 0.05 s"
    assert (text_of("waits"), cancelled.is_set()) == ("waits failed: did not finish within 0.05 s", True)
    assert text_of("quick") == "Quick."
    assert text_of("times_out_itself") == "times_out_itself failed: TimeoutError: The database did."


def test_a_write_that_ran_out_of_time_is_not_repeated_unasked(make_board, release):
    board = make_board()
    board.add_tool(lambda: release.wait(60), "charge", timeout_seconds=0.05)
    tools = board.for_model(thread="t1")

    assert "outcome is unknown" in tools.call("charge").text
    assert "was sent before" in tools.call("charge").text


def test_a_function_that_hangs_does_not_keep_python_from_exiting():
    program = """
import threading, pegboard
board = pegboard.Board()
board.add_tool(lambda: threading.Event().wait(), "hangs", timeout_seconds=0.05)
assert board.call_tool("hangs").is_error
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=120).returncode == 0


@pytest.mark.parametrize("options", [{"ask": "yes"}, *({"timeout_seconds": each} for each in (0, "5", True))])
def test_a_bad_option_is_refused(make_board, options):
    with pytest.raises(ConfigError, match=f"{min(options)} is "):
        make_board().add_tool(lambda: "", "name", **options)


def test_a_command_outside_a_graph_is_an_error_that_says_the_function_ran(make_board):
    board = make_board()
    board.add_tool(lambda: Command(goto="billing"), "transfer")

    assert (
        board.for_model().call("transfer").text == "transfer ran, and returned a Command, which only a graph can apply."
    )


@pytest.mark.parametrize(
    "cell",
    [
        "@board.tool\ndef price(): return {}",
        "def price(): return {}\nboard.add_tool(price)",
        "@board.tool\n@tool\ndef price():\n 'Price.'\n return {}",
    ],
)
def test_running_a_cell_again_replaces_its_function(make_board, cell):
    board = make_board()
    notebook, view = {"__name__": "__main__", "board": board, "tool": tool}, board.for_user("ann")

    for price in (1, 1, 2):
        exec(cell.format(price), notebook)
        assert view.call_tool("price").text == str(price)
    assert len(board.list_tools()) == 1


def test_one_requests_closure_does_not_replace_anothers(make_board):
    board = make_board()

    def handle(user):
        @board.tool
        def my_orders():
            return user

    handle("ann")
    handle("ann")
    with pytest.raises(ConfigError, match="already has a function named 'my_orders'"):
        handle("bob")
    assert board.call_tool("my_orders").text == "ann"


def test_another_function_of_the_same_name_is_still_refused(make_board):
    def for_table(table):
        def query():
            return table

        return query

    def other(): ...

    board = make_board()
    board.add_tool(for_table("orders"))
    for add in (lambda: board.add_tool(for_table("payroll")), lambda: board.tool("query")(other)):
        with pytest.raises(ConfigError, match="already has a function named 'query'"):
            add()
