import asyncio

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_model_call
from langchain_core.messages import AIMessage

from pegboard import Board, Decision, create_agent
from pegboard.agent.turns import CallFinished, CallStarted, Progress, Text, Waiting, run_turn, stream_turn
from pegboard.errors import ThreadError
from pegboard.testing import ScriptedModel, call, say
from support import providers
from support.agents import lines

pytestmark = pytest.mark.anyio


async def events_of(*arguments, **options):
    return [event async for event in stream_turn(*arguments, **options)]


def words(events):
    return [event.text for event in events if isinstance(event, Text)]


def run_statuses(board):
    board.tracer.flush()
    return [run.status for run in board.store.traces.list()]


async def test_a_turn_is_a_stream_of_events_that_ends_in_its_outcome(board):
    step = [AIMessage("Counting."), call("desk__count_to_two")]
    step[1].tool_calls[0]["id"] = "c1"

    *events, outcome = await events_of(create_agent(ScriptedModel([step, say("It is two.")]), board), "Go")

    assert events == [
        Text("Counting."),
        CallStarted("c1", "desk__count_to_two", {}),
        Progress("c1", "desk__count_to_two", 1, 2, "at 1"),
        Progress("c1", "desk__count_to_two", 2, 2, "at 2"),
        CallFinished("c1", "desk__count_to_two", {}, "counted", is_error=False),
        Text("\n\nIt"),
        Text(" is"),
        Text(" two."),
    ]
    assert (outcome.answer, outcome.pending, outcome.limit) == ("It is two.", [], None)
    assert outcome.tool_calls == [{"name": "desk__count_to_two", "arguments": {}, "is_error": False}]
    assert outcome.run_id and outcome.thread_id


async def test_without_streaming_the_provider_is_not_asked_to(provider):
    provider.script = ["One whole answer."]

    events = await events_of(create_agent("openai:test", Board()), "Go", stream=False)

    assert words(events) == ["One whole answer."] and not provider.requests[0].get("stream")


@pytest.mark.parametrize("stream", [True, False])
async def test_a_limits_message_is_the_answer(board, stream):
    agent = create_agent(ScriptedModel(lambda _: call("missing")), board, max_steps=1)

    *events, outcome = await events_of(agent, "Go", stream=stream)

    assert (words(events), outcome.limit) == ([outcome.answer], "max_steps")
    assert outcome.tool_calls == [{"name": "missing", "arguments": {}, "is_error": True}]


async def test_a_small_models_words_are_given_only_once_they_are_checked(monkeypatch):
    @wrap_model_call
    async def check(request, handler):
        await handler(request)
        return AIMessage("The tool's own result.")

    monkeypatch.setattr("pegboard.agent.graph.is_small", lambda _: True)
    agent = create_agent(ScriptedModel([say("A made-up figure.")]), Board(), middleware=[check])

    assert words(await events_of(agent, "Go")) == ["The tool's own result."]


async def test_a_paused_turn_is_listed_and_goes_on_as_the_same_run(desk, log):
    board = desk(trace=True)
    steps = [call("desk__append", path=str(log), line=line) for line in "ab"]
    agent = create_agent(ScriptedModel([*steps, say("Done.")]), board, checkpointer=True)

    *_, waiting, first = await events_of(agent, "Go", thread="t")

    assert waiting == Waiting(first.pending) and first.answer == ""
    assert [each.waiting for each in board.store.threads.waiting()] == [first.pending]
    assert run_statuses(board) == ["waiting"]

    yes = {"thread": "t", "decisions": [Decision()], "pause": first.pending[0]["pause"]}
    await run_turn(agent, **yes)
    with pytest.raises(ThreadError, match="answered already"):
        await run_turn(agent, **yes)
    with pytest.raises(ThreadError, match="1 decision"):
        await run_turn(agent, thread="t", decisions=[Decision(), Decision()])
    last = await run_turn(agent, thread="t", decisions=[Decision(arguments={"path": str(log), "line": "B"})])

    assert (last.answer, last.run_id, lines(log)) == ("Done.", first.run_id, ["a", "B"])
    assert [each["arguments"]["line"] for each in last.tool_calls] == ["a", "B"]
    assert (board.store.threads.waiting(), run_statuses(board)) == ([], ["ok"])


async def test_a_turn_can_answer_langchains_own_pause(board):
    review = HumanInTheLoopMiddleware({"desk__search_mail": True})
    model = ScriptedModel([call("desk__search_mail", query="x"), say("Done.")])
    agent = create_agent(model, board, middleware=[review], checkpointer=True)

    assert (await run_turn(agent, "Go", thread="t")).pending[0]["name"] == "desk__search_mail"
    assert (await run_turn(agent, thread="t", decisions=[Decision()])).answer == "Done."


async def test_a_failed_turn_ends_its_run_and_can_go_on():
    board = Board(trace=True)
    agent = create_agent(ScriptedModel([TimeoutError("slow"), say("Done.")]), board, checkpointer=True)

    with pytest.raises(TimeoutError):
        await run_turn(agent, "Go", thread="t")

    assert run_statuses(board) == ["error"]
    assert (await run_turn(agent, thread="t")).answer == "Done."
    assert (await run_turn(agent, thread="t")).answer == "Done."
    assert run_statuses(board) == ["ok"] and board.store.traces.list()[0].answer == "Done."
    with pytest.raises(ThreadError, match="no thread"):
        await run_turn(agent, thread="other")
    with pytest.raises(ThreadError):
        await run_turn(agent, thread="t", board=board.for_user("bob"))


@pytest.mark.parametrize("how", ["cancel", "close"])
async def test_a_stopped_turn_stops_its_tool_and_ends_its_run(how):
    board, started, stopped = Board(trace=True), asyncio.Event(), asyncio.Event()

    @board.tool
    async def wait() -> None:
        """Wait for ever."""
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    agent = create_agent(ScriptedModel([call("wait"), say("Done.")]), board, checkpointer=True)
    events = stream_turn(agent, "Go", thread="t")
    await anext(events)
    await started.wait()
    if how == "close":
        await events.aclose()
    else:
        reading = asyncio.ensure_future(anext(events))
        await asyncio.sleep(0)
        reading.cancel()
        await asyncio.wait([reading])

    assert stopped.is_set() and run_statuses(board) == ["cancelled"]
    assert (await run_turn(agent, "Next", thread="t")).answer == "Done."


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(("model", "reason"), [("openai:test", "length"), ("anthropic:test", "max_tokens")])
async def test_an_answer_that_was_cut_off_says_so_once_and_can_be_continued(provider, model, reason, stream):
    provider.script = [providers.say("First, open the", finish=reason)]
    agent = create_agent(model, Board(store=":memory:"), checkpointer=True)

    *events, outcome = await events_of(agent, "Go", thread="t", stream=stream)

    assert outcome.answer.startswith("First, open the\n\nThe model reached its token limit")
    assert ("".join(words(events)), outcome.limit) == (outcome.answer, "max_tokens")
    rest = await run_turn(agent, "Go on", thread="t")
    assert (rest.answer, rest.limit) == ("Done.", None)


@pytest.mark.parametrize(
    ("ending", "limit"),
    [
        ({"done_reason": "length"}, "max_tokens"),
        ({"incomplete_details": {"reason": "max_output_tokens"}}, "max_tokens"),
        ({"stop_reason": "model_context_window_exceeded"}, "max_tokens"),
        ({"finish_reason": "content_filter"}, "content_filter"),
        ({"stop_reason": "refusal"}, "content_filter"),
        ({"incomplete_details": None, "finish_reason": "stop"}, None),
    ],
)
async def test_each_providers_word_for_an_unfinished_answer_is_known(ending, limit):
    outcome = await run_turn(create_agent(ScriptedModel([AIMessage("Half", response_metadata=ending)]), Board()), "Go")

    assert (outcome.limit, outcome.answer == "Half") == (limit, limit is None)
