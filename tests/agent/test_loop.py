import asyncio
import io
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents.middleware import ModelRetryMiddleware, dynamic_prompt
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.state import CompiledStateGraph
from pydantic import BaseModel

from pegboard import Board, ConfigError, create_agent
from pegboard.testing import ScriptedModel, call, say
from support.agents import DESK, answer, invoke_async, invoke_sync, lines, statuses, texts, thread


def test_a_question_goes_through_a_server_and_a_function(make_agent, invoke, board):
    board.add_tool(lambda a, b: a + b, "add", description="Add.")
    model = ScriptedModel([[call("desk__search_mail", query="rent"), call("add", a=1, b=2)], say("Done.")])

    state = invoke(make_agent(model, board, system_prompt="Be brief."), "Go")

    assert [(m.type, m.text) for m in state["messages"]] == [
        ("human", "Go"),
        ("ai", ""),
        ("tool", "1 mail about rent"),
        ("tool", "3"),
        ("ai", "Done."),
    ]
    assert state.keys() == {"messages"}
    system = model.requests[0].messages[0].text
    assert system.startswith("Be brief.") and "Paths are absolute." in system


def test_the_stream_has_only_the_models_and_the_tools_messages(board):
    model = ScriptedModel([call("desk__search_mail", query="x"), say("Done.")])
    agent = create_agent(model, board, checkpointer=True).with_config(thread())

    updates = [(node, *update) for chunk in agent.stream({"messages": "Go"}) for node, update in chunk.items()]

    assert isinstance(agent, CompiledStateGraph)
    assert updates == [("model", "messages"), ("tools", "messages"), ("model", "messages")]


@pytest.mark.parametrize("options", [{}, {"stream_mode": ["updates"]}, {"subgraphs": True}, {"version": "v2"}])
@pytest.mark.anyio
async def test_no_form_of_the_stream_shows_the_middlewares_nodes(options):
    agent = create_agent(ScriptedModel([say("Done.")]), Board())

    [part] = [part async for part in agent.astream({"messages": "Go"}, **{"stream_mode": "updates", **options})]

    assert "Done." in repr(part) and "BoardMiddleware" not in repr(part)


def test_a_turns_reads_run_at_the_same_time(make_agent, invoke, board, tmp_path):
    model = ScriptedModel([[call("desk__meet", place=str(tmp_path))] * 2, say("Done.")])

    assert texts(invoke(make_agent(model, board), "Go")) == ["met", "met"]


def test_two_edits_of_one_file_in_one_turn_are_both_made(make_agent, invoke, board, log):
    log.write_text("a b")
    edits = [call("desk__edit_file", path=str(log), old=old, new=old.upper()) for old in "ab"]

    invoke(make_agent(ScriptedModel([edits, say("Done.")]), board), "Go")

    assert log.read_text() == "A B"


def test_one_connection_serves_invoke_from_anywhere(monkeypatch):
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    model = ScriptedModel(lambda sent: say(sent[-1].text) if sent[-1].type == "tool" else call("desk__process_id"))

    async def inside_a_loop():
        return invoke_sync(agent, "Go")

    with Board({"desk": DESK}) as board, ThreadPoolExecutor(3) as threads:
        agent = create_agent(model, board)
        states = [
            *threads.map(lambda _: invoke_sync(agent, "Go"), range(3)),
            invoke_sync(agent, "Go"),
            asyncio.run(inside_a_loop()),
            invoke_async(agent, "Go"),
            invoke_async(agent, "Go"),
        ]

    [process_id] = {answer(state) for state in states}
    assert process_id.isdigit()


@pytest.mark.anyio
async def test_a_call_does_not_block_the_callers_loop(board, log, tmp_path):
    model = ScriptedModel([call("desk__append", path=str(log), line="x", until=str(tmp_path / "go")), say("Done.")])
    run = asyncio.create_task(create_agent(model, board).ainvoke({"messages": "Go"}))

    while not lines(log):
        await asyncio.sleep(0.01)
    (tmp_path / "go").touch()

    assert statuses(await run) == ["success"]


def test_the_agents_own_tools_run_as_ever_and_win_a_clash_of_names(make_agent, invoke, board):
    @tool
    def count(runtime: ToolRuntime) -> int:
        """Count the messages."""
        return len(runtime.state["messages"])

    board.add_tool(lambda: "the board's", "count", description="Count.")
    model = ScriptedModel([call("count"), say("Done.")])

    assert texts(invoke(make_agent(model, board, tools=[count]), "Go")) == ["2"]
    assert model.requests[0].tool_names.count("count") == 1


def test_arguments_with_langchains_own_names_reach_the_tool(invoke, board):
    names = ["config", "run_manager", "callbacks", "runtime", "self"]
    model = ScriptedModel([call("desk__echo", **{name: name for name in names}), say("Done.")])

    assert texts(invoke(create_agent(model, board), "Go")) == [" ".join(names)]


def test_structured_output_retries_and_dynamic_prompts_work(make_agent, board):
    class Count(BaseModel):
        mails: int

    prompt = dynamic_prompt(lambda request: "Today is Monday.")
    model = ScriptedModel([TimeoutError(), call("desk__search_mail", query="x"), call("Count", mails=1)])
    middleware = [ModelRetryMiddleware(initial_delay=0), prompt]

    state = invoke_sync(make_agent(model, board, middleware=middleware, response_format=ToolStrategy(Count)), "Go")

    assert state["structured_response"] == Count(mails=1)
    assert all(words in model.requests[-1].messages[0].text for words in ("Monday", "Paths are absolute"))


def forever(_):
    usage = {"input_tokens": 90, "output_tokens": 10, "total_tokens": 100}
    return call("ping").model_copy(update={"usage_metadata": usage})


@pytest.mark.parametrize(
    ("limit", "requests", "pings", "words"),
    [
        ({}, 100, 100, "100 steps (max_steps)"),
        ({"max_steps": 3}, 3, 3, "3 steps (max_steps)"),
        ({"max_tool_calls": 2}, 3, 2, "2 tool calls (max_tool_calls)"),
        ({"max_run_tokens": 350}, 4, 4, "350 tokens (max_run_tokens)"),
    ],
)
def test_a_limit_ends_an_endless_run_and_names_itself(make_agent, limit, requests, pings, words):
    board, model = Board(), ScriptedModel(forever)
    board.add_tool(lambda: "pong", "ping", description="Ping.", read_only=True)

    state = invoke_sync(make_agent(model, board, **limit), "Go")

    assert words in answer(state)
    assert (len(model.requests), texts(state).count("pong"), len(texts(state))) == (requests, pings, requests)


def test_each_message_starts_the_count_again(make_agent, board):
    model = ScriptedModel(lambda _: call("desk__search_mail", query="x"))
    agent = make_agent(model, board, max_steps=2, checkpointer=InMemorySaver())

    invoke_sync(agent, "Go", thread())
    invoke_sync(agent, "Go on", thread())

    assert len(model.requests) == 4


def test_tokens_are_estimated_for_a_model_that_reports_none(board):
    model = ScriptedModel(lambda _: call("desk__search_mail", query="x"))

    assert "max_run_tokens" in answer(invoke_sync(create_agent(model, board, max_run_tokens=500), "Go"))


@pytest.mark.parametrize("value", [0, -1, "5", 2.5, True])
def test_a_limit_must_be_a_positive_whole_number(value):
    with pytest.raises(ConfigError, match="max_steps"):
        create_agent(ScriptedModel([]), Board(), max_steps=value)


def test_ordinary_mistakes_get_a_clear_error():
    with pytest.raises(ConfigError, match=r"tools=\[\.\.\.\]"):
        create_agent(ScriptedModel([]), [print])
    with pytest.raises(ConfigError, match="thread_id"):
        invoke_sync(create_agent(ScriptedModel([]), Board(), checkpointer=InMemorySaver()), "Go")
    with pytest.raises(ConfigError, match="for_user"):
        invoke_sync(create_agent(ScriptedModel([]), Board()), "Go", context={"board": "ann"})


def test_a_script_that_runs_out_says_so():
    with pytest.raises(AssertionError, match="no step for request 2"):
        invoke_sync(create_agent(ScriptedModel([call("missing")]), Board()), "Go")


def test_a_scripted_model_streams_what_it_would_return():
    step = [AIMessage("One moment. "), call("add", a=1), call("add", a=2)]
    first, *rest = ScriptedModel([step]).stream("Go")

    whole = sum(rest, first)

    assert (whole.text, [each["args"] for each in whole.tool_calls]) == ("One moment. ", [{"a": 1}, {"a": 2}])
