"""A write is never run twice without a person knowing."""

import asyncio

import pytest
from langchain.agents.middleware import SummarizationMiddleware, wrap_tool_call
from langgraph.checkpoint.memory import InMemorySaver

from pegboard import Board, BoardMiddleware, create_agent
from pegboard.store.checkpoints import checkpointer
from pegboard.testing import ScriptedModel, call, say
from support import providers
from support.agents import APPROVE, DESK, answer, asked, invoke_sync, lines, resume, statuses, texts, thread
from support.graphs import graph_around

pytestmark = pytest.mark.slow


class Crash(BaseException):
    pass


@wrap_tool_call
def crash_after_the_call(request, handler):
    handler(request)
    raise Crash


@pytest.fixture(params=["store", "memory"])
def saver(request, board):
    return checkpointer(board.durable_store()) if request.param == "store" else InMemorySaver()


@pytest.fixture
def append(log):
    return call("desk__append", path=str(log), line="a")


def cancel_during_a_write(agent, log):
    async def run():
        task = asyncio.create_task(agent.ainvoke({"messages": "Go"}, thread()))
        while not lines(log):
            assert not task.done()
            await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(run())


def test_after_a_crash_the_recorded_result_is_used(make_agent, invoke, board, saver, log, append):
    with pytest.raises(Crash):
        crashing = make_agent(ScriptedModel([append]), board, middleware=[crash_after_the_call], checkpointer=saver)
        invoke_sync(crashing, "Go", thread())

    state = invoke(make_agent(ScriptedModel([say("Done.")]), board, checkpointer=saver), None, thread())

    assert (texts(state), lines(log)) == (["added a"], ["a"])


def test_a_read_runs_again_after_a_crash(board, saver, log):
    log.write_text("before")
    model = ScriptedModel([call("desk__read_file", path=str(log)), say("Done.")])
    with pytest.raises(Crash):
        invoke_sync(create_agent(model, board, middleware=[crash_after_the_call], checkpointer=saver), "Go", thread())
    log.write_text("after")

    assert texts(create_agent(model, board, checkpointer=saver).invoke(None, thread())) == ["after"]


def test_an_unfinished_write_is_unknown_and_is_sent_again_only_with_a_yes(make_agent, board, saver, log, tmp_path):
    slow = call("desk__append", path=str(log), line="a", until=str(tmp_path / "go"))
    agent = make_agent(ScriptedModel([slow, slow, say("Done.")]), board, checkpointer=saver)
    cancel_during_a_write(agent, log)
    (tmp_path / "go").touch()

    state = agent.invoke(None, thread())

    assert "outcome unknown" in texts(state)[0].lower()
    assert asked(state)[0]["repeat"] and lines(log) == ["a"]
    assert (answer(agent.invoke(resume(APPROVE), thread())), lines(log)) == ("Done.", ["a", "a"])


def test_without_a_checkpointer_an_unknown_write_is_not_repeated_either(log):
    step = call("desk__append_and_die", path=str(log))
    with Board({"desk": {**DESK, "allow": ["*"]}}) as board:
        agent = create_agent(ScriptedModel([step, step, say("Done."), step, say("Done.")]), board)
        state = agent.invoke({"messages": [*invoke_sync(agent, "Go")["messages"], "Try again"]})

    unknown, in_that_run, in_the_next = texts(state)
    assert "unknown" in unknown.lower() and "sent before" in in_that_run and "sent before" in in_the_next
    assert lines(log) == ["once"]


@pytest.mark.parametrize("model", ["openai:test", "anthropic:test"])
def test_a_new_message_after_a_cancelled_tool_gives_a_history_that_is_accepted(provider, board, log, tmp_path, model):
    slow = providers.call("desk__append", path=str(log), line="a", until=str(tmp_path / "go"))
    provider.script = [slow + providers.call("desk__append", path=str(log), line="b")]
    agent = create_agent(model, board, checkpointer=True)
    cancel_during_a_write(agent, log)
    (tmp_path / "go").touch()

    state = invoke_sync(agent, "What happened?", thread())

    assert [message.type for message in state["messages"]] == ["human", "ai", "tool", "tool", "human", "ai"]
    assert "outcome unknown" in texts(state)[0].lower() and "interrupted" in texts(state)[1]
    assert (answer(state), lines(log)) == ("Done.", ["a"])


def test_a_new_message_after_ctrl_c_delivers_what_had_finished(make_agent, board, saver, log, append):
    def press_ctrl_c():
        raise KeyboardInterrupt

    board.add_tool(press_ctrl_c, description="Stop.", read_only=True)
    model = ScriptedModel([append, call("press_ctrl_c"), say("Done.")])
    with pytest.raises(Crash):
        invoke_sync(make_agent(model, board, middleware=[crash_after_the_call], checkpointer=saver), "Go", thread())
    agent = make_agent(model, board, checkpointer=saver)
    with pytest.raises(KeyboardInterrupt):
        invoke_sync(agent, "And now?", thread())

    state = invoke_sync(agent, "And now?", thread())

    assert (statuses(state), texts(state)[0], lines(log)) == (["success", "error"], "added a", ["a"])


def test_a_write_whose_checkpoints_were_lost_needs_a_yes_though_it_is_allowed(make_agent, board, saver, log, append):
    script = [append, call("desk__search_mail", query="x"), say("Done."), append]
    agent = make_agent(ScriptedModel(script), board, checkpointer=saver)
    invoke_sync(agent, "Go", thread())
    *_, before_the_model = (past for past in agent.get_state_history(thread()) if past.next == ("model",))

    [request] = asked(agent.invoke(None, before_the_model.config))

    assert request["repeat"] and "sent before" in request["description"]
    assert lines(log) == ["a"]


def test_each_call_is_its_own_when_every_id_is_call_0(make_agent, board, saver, log, append):
    append.tool_calls[0]["id"] = "call_0"
    agent = make_agent(ScriptedModel([append, append, [append, append], say("Done.")]), board, checkpointer=saver)

    state = invoke_sync(agent, "Go", thread())

    assert (statuses(state), lines(log)) == (["success"] * 4, ["a"] * 4)


def test_each_turn_is_its_own_when_every_reply_has_one_id(make_agent, board, saver, log):
    steps = [call("desk__append", path=str(log), line="a")] * 2 + [say("Done.")]
    steps[0].tool_calls[0]["id"] = "call_0"
    model = ScriptedModel([step.model_copy(update={"id": "msg_1"}) for step in steps])

    state = invoke_sync(make_agent(model, board, checkpointer=saver), "Go", thread())

    assert [message.type for message in state["messages"]] == ["human", "ai", "tool", "ai", "tool", "ai"]
    assert lines(log) == ["a", "a"]


def test_a_delivered_write_may_be_repeated_after_a_summary_drops_it(make_agent, board, saver, log, append):
    summaries = SummarizationMiddleware(
        ScriptedModel(lambda _: say("A summary.")), trigger=("messages", 5), keep=("messages", 1)
    )
    model = ScriptedModel([append, say("Done."), append, say("Done.")])
    agent = make_agent(model, board, middleware=[summaries], checkpointer=saver)
    invoke_sync(agent, "Go", thread())

    state = invoke_sync(agent, "Again", thread())

    assert (statuses(state), answer(state), lines(log)) == (["success"], "Done.", ["a", "a"])


def test_a_thread_of_a_new_memory_saver_is_a_new_conversation(board, log, append):
    for _ in range(2):
        agent = create_agent(ScriptedModel([append, say("Done.")]), board, checkpointer=InMemorySaver())
        invoke_sync(agent, "Go", thread())

    assert lines(log) == ["a", "a"]


def test_a_hand_built_graph_gets_the_journal_from_the_tool_node(board, saver, log, append):
    def crashing(state):
        tools.invoke(state)
        raise Crash

    model, tools = ScriptedModel([append, append, say("Done.")]), BoardMiddleware(board).tool_node()
    with pytest.raises(Crash):
        invoke_sync(graph_around(crashing, model, saver), "Go", thread())

    state = graph_around(tools, model, saver).invoke(None, thread())

    assert (texts(state), lines(log)) == (["added a", "added a"], ["a", "a"])


def test_each_step_is_saved_before_the_next_begins():
    saved = []

    class Slow(InMemorySaver):
        async def aput(self, config, checkpoint, *rest):
            await asyncio.sleep(0.03)
            saved.append(len(checkpoint["channel_values"].get("messages", [])))
            return self.put(config, checkpoint, *rest)

    board = Board()
    board.add_tool(lambda: saved[-1], "messages_saved", description="Count.")
    agent = create_agent(ScriptedModel([call("messages_saved"), say("Done.")]), board, checkpointer=Slow())

    assert texts(asyncio.run(agent.ainvoke({"messages": "Go"}, thread()))) == ["2"]
