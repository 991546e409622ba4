import asyncio
from dataclasses import dataclass

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from pegboard import Board, create_agent, guard
from pegboard.errors import ThreadError
from pegboard.testing import ScriptedModel, call, say
from support.agents import APPROVE, answer, invoke_async, invoke_sync, lines, resume, texts, thread

WHOAMI = {"headers": {"Authorization": "${user:TOKEN}"}}


def recall(sent):
    return say(" ".join(message.text for message in sent if message.type == "human"))


def as_user(board, name):
    return {"board": board.for_user(name)} if name else None


def test_a_thread_goes_on_after_a_restart_from_sync_or_async_code():
    for invoke, word in [(invoke_sync, "one"), (invoke_async, "two"), (invoke_async, "three"), (invoke_sync, "four")]:
        with Board() as board:
            state = invoke(create_agent(ScriptedModel(recall), board, checkpointer=True), word, thread())

    assert answer(state) == "one two three four"


def test_threads_can_be_listed_and_deleted(tmp_path):
    board = Board(store=tmp_path / "threads.db")
    agent = create_agent(ScriptedModel(recall), board, checkpointer=True)
    invoke_sync(agent, "First question", thread(1))
    invoke_sync(agent, "Second", thread(1))

    assert [(each.id, each.title) for each in board.store.threads.list()] == [("1", "First question")]

    board.store.threads.delete("1")

    assert answer(invoke_sync(agent, "Anew", thread(1))) == "Anew"


@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize(("owner", "other"), [("ann", "bob"), ("ann", None), (None, "bob")])
def test_a_thread_refuses_any_other_user_before_it_shows_or_saves_anything(invoke, stored, owner, other):
    board = Board()
    agent = create_agent(ScriptedModel(recall), board, checkpointer=stored or InMemorySaver())
    invoke(agent, "mine", thread(), context=as_user(board, owner))

    for start in ("theirs", None):
        with pytest.raises(ThreadError):
            invoke(agent, start, thread(), context=as_user(board, other))
    with pytest.raises(ThreadError):
        next(agent.stream({"messages": "theirs"}, thread(), context=as_user(board, other), stream_mode="values"))

    assert answer(invoke(agent, "still", thread(), context=as_user(board, owner))) == "mine still"


def test_another_user_cannot_answer_a_pause(make_agent, desk, log):
    board = desk()
    model = ScriptedModel([call("desk__append", path=str(log), line="a"), say("Done.")])
    agent = guard(make_agent(model, board, checkpointer=InMemorySaver()), board)
    invoke_sync(agent, "Go", thread(), context=as_user(board, "ann"))

    with pytest.raises(ThreadError):
        agent.invoke(resume(APPROVE), thread(), context=as_user(board, "bob"))
    agent.invoke(resume({"type": "reject"}), thread(), context=as_user(board, "ann"))

    assert lines(log) == []


def test_going_on_with_a_thread_does_not_use_a_strangers_yes(make_agent, desk, log):
    board = desk()
    model = ScriptedModel([call("desk__append", path=str(log), line="a"), say("Done.")])
    agent = guard(make_agent(model, board, checkpointer=InMemorySaver()), board)
    invoke_sync(agent, "Go", thread(), context=as_user(board, "ann"))

    with pytest.raises(ThreadError):
        agent.invoke(resume(APPROVE), thread(), context=as_user(board, "bob"))
    agent.invoke(None, thread(), context=as_user(board, "ann"))

    assert lines(log) == []


@pytest.mark.anyio
async def test_users_stay_themselves_in_interleaved_streams(make_agent, desk):
    board = desk(WHOAMI)
    agent = make_agent(ScriptedModel(lambda sent: say("Done.") if len(sent) > 6 else call("desk__whoami")), board)
    views = {name: {"board": board.for_user(name, {"TOKEN": name})} for name in ("ann", "bob")}
    streams = [agent.astream({"messages": "Go"}, context=view, stream_mode="values") for view in views.values()]

    while all(newer := await asyncio.gather(*(anext(stream, None) for stream in streams))):
        states = newer

    assert [texts(state) for state in states] == [["ann"] * 3, ["bob"] * 3]


def test_the_view_may_be_an_attribute_of_the_context_and_its_variables_are_never_saved(desk, home):
    @dataclass
    class Context:
        board: Board

    board = desk(WHOAMI, trace=True)
    model = ScriptedModel([call("desk__search_mail", query="rent"), say("Done.")])
    agent = create_agent(model, board, checkpointer=True, context_schema=Context)

    state = invoke_sync(agent, "Go", thread(), context=Context(board.for_user("ann", {"TOKEN": "tok-8f3a9c1b2d"})))

    assert (texts(state), board.store.threads.get("t").user) == (["1 mail about rent"], "ann")
    board.close()
    assert not any(b"tok-8f3a9c1b2d" in path.read_bytes() for path in home.rglob("*") if path.is_file())
