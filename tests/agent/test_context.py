"""What a request holds when the board or the conversation is large."""

import json
from itertools import pairwise

import pytest
from langchain_core.tools import StructuredTool

from pegboard import Board, create_agent
from pegboard.testing import ScriptedModel, call, say
from pegboard.tools.formats import count_tokens
from pegboard.tools.names import tool_name
from support import providers
from support.agents import answer, invoke_async, invoke_sync, texts, thread
from support.outside import shared_data

pytestmark = pytest.mark.slow


SEARCH = providers.call("call_tool", name="desk__search_mail", arguments={"query": "rent"})


def without_cache_marks(value):
    if isinstance(value, dict):
        return {key: without_cache_marks(item) for key, item in value.items() if key != "cache_control"}
    return [without_cache_marks(item) for item in value] if isinstance(value, list) else value


def rows(name):
    return [json.loads(line) for line in shared_data(f"tools/{name}.jsonl").read_text().splitlines()]


def test_suggestions_reach_the_model_and_stay_out_of_the_transcript(make_agent, invoke, desk):
    model = ScriptedModel([call("call_tool", name="desk__search_mail", arguments={"query": "rent"}), say("Done.")])

    state = invoke(make_agent(model, desk(max_tools=1)), "Search the mailbox for rent")

    first = model.requests[0]
    assert {"search_tools", "call_tool"} <= set(first.tool_names) and "desk__search_mail" not in first.tool_names
    assert first.messages[-1].text.startswith("Search the mailbox for rent")
    assert "desk__search_mail(query: string)" in first.messages[-1].text
    assert [message.text for message in state["messages"]] == [
        "Search the mailbox for rent",
        "",
        "1 mail about rent",
        "Done.",
    ]
    assert state["messages"][1].tool_calls[0]["name"] == state["messages"][2].name == "desk__search_mail"


@pytest.mark.parametrize("max_tools", [1, 100])
@pytest.mark.parametrize("model", ["openai:test", "groq:test", "anthropic:test"])
def test_within_a_thread_a_request_only_adds_to_the_one_before(provider, desk, model, max_tools):
    step = SEARCH if max_tools == 1 else providers.call("desk__search_mail", query="rent")
    provider.script = [step, "Found.", step, step, "Found."]
    for question in ("Search the mailbox", "Now read a file", "Thanks"):
        invoke_sync(create_agent(model, desk(max_tools=max_tools), checkpointer=True), question, thread())

    assert len(provider.requests) == 6
    for before, after in pairwise(map(without_cache_marks, provider.requests)):
        assert json.dumps({**after, "messages": after["messages"][: len(before["messages"])]}) == json.dumps(before)
    blocks = [block for sent in after["messages"] for block in sent.get("tool_calls") or sent["content"]]
    called = {block.get("function", block).get("name") for block in blocks if isinstance(block, dict)} - {None}
    assert called == {"call_tool" if max_tools == 1 else "desk__search_mail"}


@pytest.mark.parametrize("catalog", ["livemcp", "smithery"])
def test_thousands_of_tools_make_a_small_first_request_and_one_tool_takes_two(provider, catalog):
    board = Board()
    for name, row in {tool_name(row["server"], row["name"]): row for row in rows(f"{catalog}.tools")}.items():
        about = {"description": row.get("description") or name, "args_schema": row["inputSchema"]}
        board.add_tool(StructuredTool(name=name, func=lambda **_: "ok", **about), read_only=True)
    board.add_tool(lambda: "4 knots", "tide_speed", description="The tidal current in the harbour.", read_only=True)
    agent = create_agent("openai:test", board)

    for row in rows("livemcp.queries"):
        invoke_sync(agent, row["query"])
    assert max(count_tokens(json.dumps(body, ensure_ascii=False)) for body in provider.requests) <= 2500

    def use_the_suggestion(body):
        assert "tide_speed()" in body["messages"][-1]["content"]
        return providers.call("call_tool", name="tide_speed", arguments={})

    provider.requests.clear()
    provider.script = [use_the_suggestion, providers.echo]
    assert answer(invoke_sync(agent, "How fast is the tidal current in the harbour?")) == "4 knots"
    assert len(provider.requests) == 2


def chatty(sent):
    if "<messages>" in sent[0].text:
        return say("SUMMARY")
    return say("Noted.") if sent[-1].type == "tool" else call("page")


@pytest.fixture
def pages():
    board = Board()
    board.add_tool(lambda: "word " * 200, "page", description="Read a page.", read_only=True)
    return board


def size(request):
    return sum(count_tokens(message.text) for message in request.messages) + count_tokens(json.dumps(request.tools))


def test_a_long_conversation_stays_in_the_window_and_keeps_its_transcript(pages):
    model = ScriptedModel(chatty, profile={"max_input_tokens": 4000})
    agent = create_agent(model, pages, checkpointer=True)

    for number in range(24):
        state = invoke_async(agent, f"Question {number}", thread())

    assert (len(state["messages"]), state["messages"][0].text) == (96, "Question 0")
    assert max(map(size, model.requests)) < 4000
    assert 2 <= len(model.requests) - 48 <= 4
    assert "SUMMARY" in model.requests[-1].messages[0].text and model.requests[-1].messages[1].type != "tool"


def test_one_long_run_is_summarised_without_streaming_the_summary(pages):
    model = ScriptedModel(
        lambda sent: say("SUMMARY") if "<messages>" in sent[0].text else call("page"),
        profile={"max_input_tokens": 4000},
    )

    streamed = create_agent(model, pages, max_steps=30).stream({"messages": "Go"}, stream_mode="messages")

    assert not any("SUMMARY" in message.text for message, _ in streamed)
    assert len(model.requests) > 30 and max(map(size, model.requests)) < 4000


def test_summaries_can_be_turned_off(pages):
    model = ScriptedModel(lambda _: call("page"), profile={"max_input_tokens": 4000})

    state = invoke_sync(create_agent(model, pages, max_steps=30, summarize=False), "Go")

    assert len(texts(state)) == len(model.requests) == 30 and size(model.requests[-1]) > 4000


def test_many_results_in_one_turn_share_the_window():
    board = Board()
    board.add_tool(lambda: "word " * 7000, "page", description="Read a page.", read_only=True)
    model = ScriptedModel([[call("page")] * 20, say("Done.")], profile={"max_input_tokens": 128_000})

    invoke_sync(create_agent(model, board), "Go")

    assert size(model.requests[-1]) < 64_000
