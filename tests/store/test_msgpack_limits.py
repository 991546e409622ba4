"""Any JSON value is stored and read back."""

import json
from dataclasses import dataclass
from functools import reduce

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Interrupt, Send

from pegboard import Board, create_agent
from pegboard.redaction.secrets import REDACTED, remember
from pegboard.store.checkpoints import checkpointer
from pegboard.testing import ScriptedModel, call, say
from support.agents import APPROVE, answer, asked, invoke_async, invoke_sync, results, resume, thread

pytestmark = pytest.mark.slow


VALUES = {
    "large": [2**100, -(2**100), 2**64, 2**64 - 1, -(2**63) - 1],
    "not finite": [float("nan"), float("inf"), -0.0],
    "surrogates": {"\ud83d": "a\udc00b"},
    "nul": {"\0": "a\0b"},
    "our own marks": ["\ufdd1", "\ufdd1i10", "\ufdd0d800", "a\ufdd1d800", 2**70],
    "deep lists": reduce(lambda inner, _: [inner], range(400), "é\ud800"),
    "deep objects": reduce(lambda inner, _: {"a": inner}, range(400), 2**100),
    "keys": {1: "a", 2**100: "b", None: "c", 1.5: "d"},
}


@dataclass(frozen=True)
class Box:
    held: object


def save_and_load(store, value):
    saver, checkpoint = checkpointer(store), empty_checkpoint()
    checkpoint["channel_values"] = {"plain": value, "messages": [AIMessage("", additional_kwargs={"x": value})]}
    config = saver.put(thread(), checkpoint, {}, {})
    saver.put_writes(config, [("a", Interrupt(value, id="1")), ("b", Send("node", value)), ("c", Box(value))], "task")
    found = saver.get_tuple(thread())
    values, (interrupt, send, box) = found.checkpoint["channel_values"], [each[2] for each in found.pending_writes]
    return [values["plain"], values["messages"][0].additional_kwargs["x"], interrupt.value, send.arg, box.held]


def test_a_checkpoint_holds_any_value_wherever_it_is(store):
    for value in VALUES.values():
        assert [ascii(each) for each in save_and_load(store, value)] == [ascii(value)] * 5
    assert save_and_load(store, 7**9000) == [7**9000] * 5


def test_a_secret_is_still_removed_from_an_odd_value(store):
    remember(secret := "sk-odd-4f9a8b7c6d5e4f3a")
    deep = reduce(lambda inner, _: [inner], range(200), secret)

    for each in save_and_load(store, [f"\ud800 {secret}", deep]):
        assert json.dumps(each).count(REDACTED) == 2


@pytest.mark.parametrize("name", VALUES)
def test_a_thread_goes_on_after_a_write_returns_it(location, name):
    with Board(store=location, trace=True) as board:
        board.add_tool(lambda: {"value": VALUES[name]}, "pay", description="Pay.")
        agent = create_agent(ScriptedModel([call("pay"), say("Paid."), say("Hello.")]), board, checkpointer=True)
        [first] = results(invoke_sync(agent, "Pay", thread()))

        state = invoke_async(agent, "Hello", thread())

        assert (answer(state), first.status) == ("Hello.", "success")
        assert ascii(results(state)[0].artifact) == ascii(first.artifact)
        assert results(state)[0].content == first.content


@pytest.mark.parametrize("invoke", [invoke_sync, invoke_async])
@pytest.mark.parametrize("ours", [True, False])
def test_a_large_integer_passes_through_a_pause_with_any_checkpointer(invoke, ours):
    def pay(wei: int) -> dict:
        """Pay."""
        return {"wei": wei}

    with Board() as board:
        board.add_tool(pay)
        model = ScriptedModel([call("pay", wei=2**100), say("Paid.")])
        asking = [HumanInTheLoopMiddleware({"pay": True})]
        agent = create_agent(model, board, checkpointer=ours or InMemorySaver(), middleware=asking)
        assert asked(invoke(agent, "Pay", thread()))[0]["args"] == {"wei": 2**100}

        invoke(agent, resume(APPROVE), thread())

        [result] = results(agent.get_state(thread()).values)
        assert result.artifact == {"structured_content": {"wei": 2**100}}
