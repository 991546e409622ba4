"""Middleware that filters `request.tools` filters the board's tools too."""

import langchain.agents
import pytest
from langchain.agents.middleware import AgentMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from pegboard import Board, BoardMiddleware, ConfigError, create_agent
from pegboard.testing import ScriptedModel, call, say
from tests.support import notes_server


class Keep(AgentMiddleware):
    def __init__(self, keeps):
        self.keeps, self.seen = keeps, []

    def wrap_model_call(self, request, handler):
        self.seen = [tool.name for tool in request.tools]
        return handler(request.override(tools=[tool for tool in request.tools if self.keeps(tool)]))

    async def awrap_model_call(self, request, handler):
        return await self.wrap_model_call(request, handler)


def pegboards(model, board, middleware, **options):
    return create_agent(model, board, middleware=[middleware], **options)


def around(model, board, middleware, **options):
    return langchain.agents.create_agent(model, middleware=BoardMiddleware(board).around(middleware), **options)


def listed_first(model, board, middleware, **options):
    return langchain.agents.create_agent(model, middleware=[middleware, BoardMiddleware(board)], **options)


def shop(ran, **options):
    board = Board(run_code=True, **options)
    board.add_tool(lambda: ran.append("refund"), "refund", description="Refund an order.")
    board.add_tool(lambda: ran.append("payroll"), "payroll", description="Read the refund payroll.", read_only=True)
    board.add_tool(lambda: "In transit.", "track", description="Track an order.", read_only=True)
    board.add_tool(lambda: "Open.", "hours", description="Give the opening hours.", read_only=True)
    return board


def results(state):
    return [message for message in state["messages"] if message.type == "tool"]


@pytest.mark.parametrize("build", [pegboards, around, listed_first])
@pytest.mark.parametrize("max_tools", [100, 1])
def test_a_tool_that_is_filtered_out_is_neither_shown_nor_found_nor_run(build, max_tools):
    ran, keep = [], Keep(lambda tool: tool.name not in ("refund", "payroll"))
    tries = [
        call("refund"),
        call("call_tool", name="refund"),
        call("run_code", code="payroll()"),
        call("search_tools", query="refund an order"),
        call("track"),
    ]
    model = ScriptedModel([tries, say("Done.")])

    state = build(model, shop(ran, max_tools=max_tools), keep).invoke({"messages": "Give me my money for the order"})

    *refused, found, tracked = results(state)
    assert {"refund", "payroll", "track"} <= set(keep.seen)
    assert ([each.status for each in refused], ran, tracked.text) == (["error"] * 3, [], "In transit.")
    first = model.requests[0]
    assert ("track" in first.tool_names) == (max_tools == 100)
    shown = str(first.tools) + "".join(message.text for message in first.messages)
    assert "track" in shown
    assert not any(name in text for name in ("refund", "payroll") for text in (shown, found.text))


@pytest.mark.anyio
async def test_a_filter_can_go_by_what_a_tool_is_and_change_between_steps():
    ran = []
    keep = Keep(lambda tool: tool.metadata["read_only"] or bool(model.requests))
    model = ScriptedModel([call("refund"), call("refund"), say("Done.")])

    state = await pegboards(model, shop(ran), keep).ainvoke({"messages": "Refund"})

    assert ["refund" in request.tool_names for request in model.requests] == [False, True, True]
    assert ([each.status for each in results(state)], ran) == (["error", "success"], ["refund"])


def test_a_filter_holds_across_a_pause_and_nobody_is_asked_about_what_it_dropped():
    ran, board = [], Board()
    for name in ("refund", "cancel"):
        board.add_tool(lambda name=name: ran.append(name), name, ask=True)
    saver, thread = InMemorySaver(), {"configurable": {"thread_id": "1"}}
    keep = Keep(lambda tool: tool.name == "cancel")

    model = ScriptedModel([[call("refund"), call("cancel")], say("Done.")])
    (pause,) = pegboards(model, board, keep, checkpointer=saver).invoke({"messages": "Go"}, thread)["__interrupt__"]
    resumed = create_agent(model, board, checkpointer=saver)
    state = resumed.invoke(Command(resume={"decisions": [{"type": "approve"}]}), thread)

    assert [each["name"] for each in pause.value["action_requests"]] == ran == ["cancel"]
    assert "no tool named" in results(state)[0].text


def test_a_servers_tools_resources_and_instructions_go_together(tmp_path):
    with shop([], servers={"notes": notes_server.entry(tmp_path / "notes.txt")}) as board:
        keep = Keep(lambda tool: tool.name == "track")
        # Its tools are not known yet, so a filter that is built into the graph now cannot be shown them.
        too_early = listed_first(ScriptedModel([say("Done.")]), board, keep)
        with pytest.raises(ConfigError, match=r"such as notes__append.*\.around\("):
            too_early.invoke({"messages": "Go"})

        for build in (around, listed_first):
            model = ScriptedModel([call("read_resource", uri="notes://about", server="notes"), say("Done.")])
            state = build(model, board, keep).invoke({"messages": "Go"})

            assert {"notes__append", "read_resource"} <= set(keep.seen)
            assert model.requests[0].tool_names == ["track", "run_code", "read_result"]
            assert [message.type for message in model.requests[0].messages] == ["human"]
            assert results(state)[0].status == "error"


def test_middleware_that_filters_nothing_changes_no_request():
    plain, watched = ScriptedModel([say("Hi.")]), ScriptedModel([say("Hi.")])
    board = shop([], max_tools=1)

    create_agent(plain, board).invoke({"messages": "Hi"})
    pegboards(watched, board, Keep(lambda tool: True)).invoke({"messages": "Hi"})

    assert plain.requests[0].tools == watched.requests[0].tools
