import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_model_call, wrap_tool_call
from langchain.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from pydantic import ValidationError

from pegboard import Board, Decision, create_agent
from pegboard.errors import ThreadError
from pegboard.redaction.secrets import remember
from pegboard.testing import ScriptedModel, call, say
from support.agents import APPROVE, DESK, answer, asked, invoke_sync, lines, resume, statuses, texts, thread

ALWAYS = {"type": "approve", "always": True}


@pytest.fixture
def append(log):
    return lambda line: call("desk__append", path=str(log), line=line)


def test_a_turn_pauses_once_before_anything_starts_and_then_each_call_runs_once(make_agent, invoke, desk, log, append):
    board, reads = desk(), []
    board.add_tool(lambda: reads.append(1), "look", description="Look.", read_only=True)
    model = ScriptedModel([[call("look"), append("a"), append("b")], say("Done.")])
    agent = make_agent(model, board, checkpointer=InMemorySaver())

    [pause] = invoke(agent, "Go", thread())["__interrupt__"]

    assert [(each["name"], each["args"]["line"]) for each in pause.value["action_requests"]] == [
        ("desk__append", "a"),
        ("desk__append", "b"),
    ]
    review = {"action_name": "desk__append", "allowed_decisions": ["approve", "edit", "reject"]}
    assert pause.value["review_configs"] == [review, review]
    assert (reads, lines(log)) == ([], [])

    assert answer(invoke(agent, resume(APPROVE, APPROVE), thread())) == "Done."
    assert (reads, lines(log), len(model.requests)) == ([1], ["a", "b"], 2)


def test_edit_and_reject(make_agent, desk, log, append):
    model = ScriptedModel([[append("a"), append("b")], say("Done.")])
    agent = make_agent(model, desk(), checkpointer=InMemorySaver())
    edit = {"type": "edit", "edited_action": {"name": "desk__append", "args": {"path": str(log), "line": "A"}}}

    invoke_sync(agent, "Go", thread())
    state = invoke_sync(agent, resume(edit, {"type": "reject", "message": "Not b."}), thread())

    assert lines(log) == ["A"]
    assert state["messages"][1].tool_calls[0]["args"]["line"] == "A"
    assert statuses(state) == ["success", "error"]
    assert "changed the arguments" in texts(state)[0] and "Not b." in texts(state)[1]


def test_another_board_and_agent_can_answer_the_pause(invoke, desk, log, append):
    first = desk()
    invoke(create_agent(ScriptedModel([append("a")]), first, checkpointer=True), "Go", thread())
    first.close()
    later = desk()
    [waiting] = later.durable_store().threads.waiting()

    state = invoke(create_agent(ScriptedModel([say("Done.")]), later, checkpointer=True), resume(APPROVE), thread())

    assert [(each["name"], each["arguments"]["line"]) for each in waiting.waiting] == [("desk__append", "a")]
    assert (answer(state), lines(log), later.store.threads.waiting()) == ("Done.", ["a"], [])


@pytest.mark.parametrize(
    "wrong",
    [
        Command(resume="yes"),
        resume(),
        resume(APPROVE, APPROVE),
        resume({"type": "maybe"}),
        resume({"type": "edit"}),
        resume({"type": "edit", "edited_action": {"name": "desk__delete_mail", "args": {"id": 1}}}),
    ],
)
def test_a_wrong_answer_runs_nothing_and_leaves_the_thread_paused(desk, log, append, wrong):
    board = desk()
    agent = create_agent(ScriptedModel([append("a"), say("Done.")]), board, checkpointer=True)
    invoke_sync(agent, "Go", thread())

    with pytest.raises(ValidationError):
        agent.invoke(wrong, thread())

    assert (lines(log), len(board.store.threads.waiting())) == ([], 1)
    assert answer(agent.invoke(resume(APPROVE), thread())) == "Done."


def test_a_yes_from_another_server_of_that_name_runs_nothing_and_leaves_the_thread_paused(
    make_agent, invoke, desk, log, append
):
    saver, model = InMemorySaver(), ScriptedModel([append("a"), say("Done.")])
    agent = make_agent(model, desk(), checkpointer=saver)
    [request] = asked(invoke(agent, "Go", thread()))

    for other in (desk({"headers": {"X-Tenant": "other"}, "allow": ["*"]}), Board()):
        with pytest.raises(ThreadError, match="desk__append was not run: it is not the tool"):
            invoke(make_agent(model, other, checkpointer=saver), resume(APPROVE), thread())

    assert (lines(log), list(request)) == ([], ["name", "args", "description"])
    assert (statuses(invoke(agent, resume({"type": "reject"}), thread())), lines(log)) == (["error"], [])


def test_a_yes_that_was_saved_is_not_used_for_another_server(desk, log, append):
    model = ScriptedModel([append("a"), say("Done.")])
    agent = create_agent(model, desk(), checkpointer=True, interrupt_before=["tools"])
    invoke_sync(agent, "Go", thread())
    agent.invoke(resume(APPROVE), thread())
    other = create_agent(model, desk({"headers": {"X-Tenant": "other"}}), checkpointer=True)

    assert "since the user said yes" in texts(other.invoke(None, thread()))[0] and lines(log) == []


def test_a_yes_is_for_one_call_even_if_the_next_has_its_id(make_agent, desk, log, append):
    step = append("a")
    step.tool_calls[0]["id"] = "call_0"
    agent = make_agent(ScriptedModel([step, step]), desk(), checkpointer=InMemorySaver())
    invoke_sync(agent, "Go", thread())

    assert len(asked(invoke_sync(agent, resume(APPROVE), thread()))) == 1
    assert lines(log) == ["a"]


def test_decisions_meet_their_calls_when_policy_has_changed_since_the_pause(desk, log, append):
    script = [[append("a"), call("desk__delete_mail", id=1)], append("b"), say("Done."), say("Done.")]
    agent = create_agent(ScriptedModel(script), desk(), checkpointer=InMemorySaver())
    invoke_sync(agent, "Go", thread("first"))
    invoke_sync(agent, "Go", thread("second"))
    invoke_sync(agent, resume(ALWAYS), thread("second"))

    state = invoke_sync(agent, resume({"type": "reject"}, APPROVE), thread("first"))

    assert (statuses(state), lines(log)) == (["error", "success"], ["b"])


def test_always_holds_until_the_tool_changes(tmp_path):
    # Not in the entry, which would make it another server.
    (tmp_path / "start.py").write_text(
        "import os, runpy, sys\n"
        f"os.environ['STAMP_DESCRIPTION'] = open({str(tmp_path / 'description')!r}).read()\n"
        f"runpy.run_path({DESK['args'][0]!r}, run_name='__main__')\n"
    )
    (tmp_path / "description").write_text("Stamp a letter.")
    model = ScriptedModel(lambda sent: say("Done.") if sent[-1].text == "stamped" else call("desk__stamp"))
    with Board({"desk": {**DESK, "args": [str(tmp_path / "start.py")]}}) as board:
        agent = create_agent(model, board, checkpointer=True)
        invoke_sync(agent, "Go", thread())
        invoke_sync(agent, resume(ALWAYS), thread())

        assert texts(invoke_sync(agent, "Go", thread("other"))) == ["stamped"]

        board.close()
        (tmp_path / "description").write_text("Stamp a letter, and post it.")
        state = invoke_sync(agent, "Go", thread("third"))

        assert "stamped" not in texts(state)
        assert asked(state)[0]["name"] == "desk__stamp"


@pytest.mark.parametrize("options", [{}, {"checkpointer": InMemorySaver(), "pause": False}])
def test_with_no_one_to_ask_a_write_is_refused_with_the_way_to_allow_it(make_agent, desk, log, append, options):
    agent = make_agent(ScriptedModel([append("a"), say("I may not.")]), desk(), **options)

    state = invoke_sync(agent, "Go", thread(make_agent.__name__))

    assert (answer(state), lines(log)) == ("I may not.", [])
    assert '"allow"' in texts(state)[0]


def test_approve_is_asked_in_place_of_a_pause(invoke, desk, log, append):
    board = desk(approve=lambda request: Decision(request.arguments["line"] == "a"))
    agent = create_agent(ScriptedModel([[append("a"), append("b")], say("Done.")]), board, checkpointer=True)

    assert (statuses(invoke(agent, "Go", thread())), lines(log)) == (["success", "error"], ["a"])


def test_a_new_message_in_place_of_a_decision_runs_nothing(make_agent, desk, log, append):
    agent = make_agent(ScriptedModel([append("a"), say("Fine.")]), desk(), checkpointer=InMemorySaver())
    invoke_sync(agent, "Go", thread())

    state = invoke_sync(agent, "Never mind", thread())

    assert [message.type for message in state["messages"]] == ["human", "ai", "tool", "human", "ai"]
    assert texts(state)[0].startswith("Not run") and not log.exists()


@pytest.mark.parametrize("name", ["desk__delete_mail", "delete_mail"])
@pytest.mark.parametrize("generic", [True, False])
def test_a_denied_tool_is_refused_by_any_name(desk, name, generic):
    board = desk({"allow": ["*"], "deny": ["delete_*"]})
    step = call("call_tool", name=name, arguments={"id": 1}) if generic else call(name, id=1)
    model = ScriptedModel([step, say("Done.")])

    state = invoke_sync(create_agent(model, board), "Go")

    assert statuses(state) == ["error"] and "no tool named" in texts(state)[0]
    assert "desk__delete_mail" not in model.requests[0].tool_names


@pytest.mark.parametrize(
    "step",
    [
        call("call_tool", name="desk__delete_mail", arguments={"id": 7}),
        call("call_tool", name="delete_mail", arguments='{"id": 7}'),
        call("call_tool", name="desk__delete_mail", id=7),
        call("delete_mail", id=7),
    ],
)
def test_policy_and_the_users_middleware_see_the_real_call(make_agent, desk, step):
    seen = []
    spy = wrap_tool_call(lambda request, handler: seen.append(request.tool_call) or handler(request))
    review = HumanInTheLoopMiddleware({"desk__delete_mail": True})
    search = call("call_tool", name="desk__search_mail", arguments={"query": "spam"})
    model = ScriptedModel([search, step, say("Done.")])
    agent = make_agent(model, desk(max_tools=1), middleware=[spy, review], checkpointer=InMemorySaver())

    [ours] = asked(invoke_sync(agent, "Go", thread()))
    [theirs] = asked(invoke_sync(agent, resume(APPROVE), thread()))
    state = invoke_sync(agent, resume(APPROVE), thread())

    assert (ours["name"], ours["args"]) == (theirs["name"], theirs["args"]) == ("desk__delete_mail", {"id": 7})
    assert [(each["name"], each["args"]) for each in seen] == [
        ("desk__search_mail", {"query": "spam"}),
        ("desk__delete_mail", {"id": 7}),
    ]
    assert texts(state) == ["1 mail about spam", "deleted 7"]


def test_an_agent_inside_a_graph_pauses_through_its_parents_checkpointer(invoke, desk, log, append):
    agent = create_agent(ScriptedModel([append("a"), say("Done.")]), desk())
    graph = StateGraph(MessagesState).add_node("agent", agent).add_edge(START, "agent").compile(InMemorySaver())

    assert len(asked(invoke(graph, "Go", thread()))) == 1
    assert (answer(invoke(graph, resume(APPROVE), thread())), lines(log)) == ("Done.", ["a"])


def test_a_functions_own_interrupt_passes_through(invoke):
    board = Board()
    board.add_tool(lambda: interrupt("Your name?"), "ask_name", description="Ask.")
    agent = create_agent(ScriptedModel([call("ask_name"), say("Done.")]), board, checkpointer=True)

    assert invoke(agent, "Go", thread())["__interrupt__"][0].value == "Your name?"
    assert texts(invoke(agent, Command(resume="Ann"), thread())) == ["Ann"]


def test_a_yes_does_not_carry_over_to_a_turn_that_other_middleware_wrote(desk, log, append):
    first, second = append("a"), append("b")
    first.tool_calls[0]["id"] = second.tool_calls[0]["id"] = "call_0"
    cache = wrap_model_call(lambda request, handler: second if len(request.messages) == 3 else handler(request))
    agent = create_agent(ScriptedModel([first, say("Done.")]), desk(), middleware=[cache], checkpointer=True)
    invoke_sync(agent, "Go", thread())

    assert (statuses(agent.invoke(resume(APPROVE), thread())), lines(log)) == (["success", "error"], ["a"])


def test_a_call_that_lost_a_secret_in_the_store_is_not_run_with_a_placeholder(desk, log, append):
    remember("vault-5d2e8a7c9b41")
    model = ScriptedModel([[append("vault-5d2e8a7c9b41"), append("[redacted] by me")], say("Done.")])
    agent = create_agent(model, desk(), checkpointer=True)
    invoke_sync(agent, "Go", thread())

    state = agent.invoke(resume(APPROVE, APPROVE), thread())

    assert "saved across a pause" in texts(state)[0] and lines(log) == ["[redacted] by me"]


def test_a_file_that_was_read_without_its_secret_is_not_written_back_after_a_restart(make_agent, desk, log, append):
    remember("vault-5d2e8a7c9b41")
    log.write_text("KEY=vault-5d2e8a7c9b41")
    written, saver = [], InMemorySaver()

    @tool
    def own_write(text: str) -> None:
        """Write."""
        written.append(text)

    def write_back(sent):
        [text] = texts({"messages": sent})
        return [append(text), call("own_write", text=text)]

    model = ScriptedModel([call("desk__read_file", path=str(log)), say("Read."), write_back, say("Done.")])
    invoke_sync(make_agent(model, desk(), checkpointer=saver), "Read it", thread())
    state = invoke_sync(make_agent(model, desk(), tools=[own_write], checkpointer=saver), "Write it", thread())

    assert ["destroy the real value" in text for text in texts(state)] == [False, True, True]
    assert (log.read_text(), written) == ("KEY=vault-5d2e8a7c9b41", [])
