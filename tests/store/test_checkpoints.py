import asyncio
import uuid
from dataclasses import dataclass

import numpy as np
import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.types import Command

from pegboard.errors import StoreError
from pegboard.redaction.redactor import Redactor
from pegboard.redaction.secrets import hold, remember
from pegboard.store import Store, checkpoints, msgpack_redaction, schema
from pegboard.store.checkpoints import checkpointer
from support.outside import wait_until
from support.stores import contents, echo_graph, on_thread

pytestmark = pytest.mark.slow


THREAD = on_thread("t")


@dataclass
class Note:
    text: str


def texts(state):
    return [message.content for message in state["messages"]]


def chain(saver, *nodes):
    names = [f"node{index}" for index in range(len(nodes))]
    graph = StateGraph(MessagesState).add_sequence(list(zip(names, nodes, strict=True)))
    return graph.set_entry_point(names[0]).compile(saver)


def test_a_thread_goes_on_after_a_restart_through_invoke_and_ainvoke(store, location):
    echo_graph(checkpointer(store)).invoke({"messages": "one\0"}, THREAD)

    with Store(location) as later:
        graph = echo_graph(checkpointer(later))
        asyncio.run(graph.ainvoke({"messages": "two"}, THREAD))
        state = asyncio.run(graph.ainvoke({"messages": "three"}, THREAD))

    assert texts(state) == ["one\0", "ONE\0", "two", "TWO", "three", "THREE"]


def test_a_pause_is_answered_from_elsewhere(store, location):
    assert echo_graph(checkpointer(store), pause=True).invoke({"messages": "go"}, THREAD)["__interrupt__"]

    with Store(location) as later:
        graph = echo_graph(checkpointer(later), pause=True)
        assert graph.get_state(THREAD).interrupts[0].value == {"question": "Go on?"}
        assert texts(graph.invoke(Command(resume="!"), THREAD)) == ["go", "GO!"]


def test_history_forks_and_subgraphs_are_as_with_langgraphs_own_saver(store, monkeypatch):
    monkeypatch.setattr(checkpoints, "_PAGE", 3)

    def story(saver):
        graph = chain(saver, echo_graph(None, pause=True), lambda _: {"messages": [AIMessage("end")]})
        for text in ("a", "b"):
            graph.invoke({"messages": text}, THREAD)
            graph.invoke(Command(resume="?"), THREAD)
        history = list(graph.get_state_history(THREAD))
        graph.update_state(THREAD, {"messages": [RemoveMessage(history[0].values["messages"][0].id)]})
        graph.invoke(None, graph.update_state(history[-3].config, {"messages": "fork"}))

        async def awaited():
            return [each async for each in graph.aget_state_history(THREAD, limit=4)]

        views = [
            graph.get_state_history(THREAD),
            graph.get_state_history(THREAD, before=history[1].config, limit=2),
            graph.get_state_history(THREAD, filter={"source": "input"}, limit=2),
            asyncio.run(awaited()),
        ]
        return [[(texts(each.values), each.next, each.metadata["step"]) for each in view] for view in views]

    assert story(checkpointer(store)) == story(InMemorySaver())


@pytest.mark.parametrize("artifact", [None, np.arange(3)])
def test_a_message_that_is_edited_in_place_is_stored_again(store, artifact):
    def ask(_):
        call = {"name": "pay", "args": {"amount": 1}, "id": "c"}
        return {"messages": [ToolMessage("", tool_call_id="b", artifact=artifact), AIMessage("", tool_calls=[call])]}

    def edit(state):
        state["messages"][-1].tool_calls[0]["args"]["amount"] = 2
        return {"messages": [state["messages"][-1]]}

    graph = chain(checkpointer(store), ask, edit)
    graph.invoke({"messages": "pay"}, THREAD, durability="sync")

    edited, asked, *_ = graph.get_state_history(THREAD)
    assert [each.values["messages"][-1].tool_calls[0]["args"]["amount"] for each in (asked, edited)] == [1, 2]


@pytest.mark.parametrize("awaited", [False, True])
def test_a_task_that_finished_is_not_run_again_when_its_sibling_failed(store, awaited):
    calls = []

    def quick(_):
        calls.append("quick")
        return {"messages": [AIMessage("quick")]}

    def slow(_):
        wait_until(
            lambda: (
                "messages" in [row.channel for row in contents(store)["pegboard_writes"] if "quick" in row.task_path]
            )
        )
        calls.append("slow")
        return {"messages": [AIMessage(str(1 // (calls.count("slow") - 1)))]}

    graph = StateGraph(MessagesState).add_node(quick).add_node(slow).set_entry_point("quick").set_entry_point("slow")
    graph = graph.compile(checkpointer(store))

    def run(input):
        if awaited:
            return asyncio.run(graph.ainvoke(input, THREAD, durability="sync"))
        return graph.invoke(input, THREAD, durability="sync")

    with pytest.raises(ZeroDivisionError):
        run({"messages": "go"})
    assert texts(run(None)) == ["go", "quick", "1"]
    assert calls == ["quick", "slow", "slow"]


def test_a_checkpoint_that_cannot_be_written_fails_the_run(store):
    graph = chain(checkpointer(store), lambda _: store.database.write(schema.checkpoints.drop))

    with pytest.raises(StoreError, match="pegboard_checkpoints"):
        graph.invoke({"messages": "go"}, THREAD, durability="sync")


def test_a_long_message_is_not_stored_again_at_each_step(store):
    graph = echo_graph(checkpointer(store))
    graph.update_state(THREAD, {"messages": [HumanMessage("x" * 100_000)]}, as_node="answer")
    for _ in range(10):
        graph.invoke({"messages": "hello"}, THREAD)

    assert len(repr(contents(store))) < 300_000


def test_a_thread_s_storage_grows_in_line_with_its_length(store):
    class State(MessagesState):
        pegboard_notes: dict

    def answer(state):
        notes = state.get("pegboard_notes", {"by_id": {}, "keys": []})
        number = len(notes["keys"])
        notes = {"by_id": notes["by_id"] | {str(number): f"{number} " * 100}, "keys": [*notes["keys"], f"{number:040}"]}
        return {"messages": [AIMessage(f"{number}.{part}") for part in range(6)], "pegboard_notes": notes}

    def stored_after(turns):
        for _ in range(turns):
            state = graph.invoke({"messages": "go"}, THREAD)
        tables = contents(store)
        assert graph.get_state(THREAD).values == state
        return sum(
            len(row.value) for name in ("checkpoints", "messages", "writes") for row in tables[f"pegboard_{name}"]
        )

    graph = StateGraph(State).add_node(answer).set_entry_point("answer").compile(checkpointer(store))
    first, second, third = (stored_after(15) for _ in range(3))

    assert third - second < 1.2 * (second - first)
    [*_, early] = (each for each in graph.get_state_history(THREAD) if each.metadata["step"] == 60)
    assert len(early.values["messages"]) == 141 and len(early.tasks[0].result["pegboard_notes"]["keys"]) == 21


def test_a_thread_that_is_deleted_in_the_middle_of_a_run_can_still_be_read(store):
    graph = chain(checkpointer(store), lambda _: store.threads.delete("t") and {"messages": [AIMessage("done")]})
    graph.invoke({"messages": "hello"}, THREAD, durability="sync")

    assert texts(graph.get_state(THREAD).values) == ["hello", "done"]


@pytest.mark.parametrize("padding", ["", "x" * 30, "é" * 300])
def test_no_known_secret_is_stored(store, padding):
    secret = f"pä-{uuid.uuid4().hex}"
    remember(secret)
    call = {"name": "login", "args": {"key": secret}, "id": "c"}
    result = ToolMessage("ok", tool_call_id="c", artifact=[{secret: Note(secret)}, secret.encode()])
    graph = chain(checkpointer(store), lambda _: {"messages": [AIMessage("", tool_calls=[call]), result]})
    graph.invoke({"messages": secret + padding}, {"configurable": {"thread_id": "t", "api_key": secret}})

    assert secret[3:] not in repr(contents(store))
    question, answer, _ = graph.get_state(THREAD).values["messages"]
    assert question.content.endswith(padding)
    assert answer.tool_calls[0]["name"] == "login"


def test_a_password_that_is_also_a_name_in_the_state_does_not_break_it(store, monkeypatch):
    names = Redactor(["langchain_core", "additional_kwargs", "channel_values", "__start__"])
    monkeypatch.setattr(msgpack_redaction, "redactor_for", lambda *_: names)
    graph = echo_graph(checkpointer(store))
    graph.invoke({"messages": [("system", "Hi"), ("user", "It is langchain_core")]}, THREAD)

    assert texts(graph.get_state(THREAD).values)[:2] == ["Hi", "It is [redacted-secret]"]


@pytest.mark.parametrize("damage", [schema.messages.delete(), schema.checkpoints.update().values(value=b"\xc1")])
def test_a_damaged_checkpoint_is_an_error_and_not_a_shorter_thread(store, damage):
    graph = echo_graph(checkpointer(store))
    graph.invoke({"messages": "hello"}, THREAD)
    store.database.change(damage)

    with pytest.raises(StoreError, match="damaged"):
        graph.get_state(THREAD)


def test_a_thread_that_is_claimed_between_runs_keeps_other_users_secrets_from_then_on(store):
    held = hold([secret := "sk-bobs-4f9a8b7c6d5e4f3a"], "bob")
    graph = echo_graph(checkpointer(store))
    graph.invoke({"messages": f"first {secret}"}, THREAD)

    store.threads.claim("t", user="ann")
    graph.invoke({"messages": f"second {secret}"}, THREAD)

    first, _, second, _ = texts(graph.get_state(THREAD).values)
    assert held and secret not in first and secret in second
