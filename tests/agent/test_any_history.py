"""Whatever has happened in a thread, every provider accepts its next request. The histories are random and seeded."""

import asyncio
import copy
import random
import threading
from contextlib import suppress
from dataclasses import replace

import pytest
from langchain_core.messages import AIMessage, ChatMessage, FunctionMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver

from pegboard import Board, create_agent
from pegboard.agent.models import wire
from pegboard.errors import ModelError
from support.agents import answer, thread
from support.providers import call, fail, say
from support.services import SERVICES, client, image_block, picture, screenshot

pytestmark = pytest.mark.slow


IDS = ["call_1", "call_1", "abcDEF123", "functions.add:0", "toolu_" + "x" * 70, "", None]
NAMES = ["add", "add", "gone", "web.search<|channel|>", "", "n" * 80]


def any_text(chance):
    return chance.choice(["Hello.", "Más, 中文", "", " \n", "odd \udc80 name", [{"type": "text", "text": ""}]])


def any_content(chance):
    image = chance.choice(
        [
            image_block(picture()),
            image_block(picture(8, 9000)),
            image_block(picture(format="JPEG")),
            image_block(picture(format="BMP"), "image/bmp"),
            image_block("AAAA"),
            {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{picture(2500, 8)}"}},
            {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": picture()}},
            {"type": "input_image", "image_url": f"data:image/png;base64,{picture()}"},
        ]
    )
    return chance.choice([any_text(chance), any_text(chance), [image], ["Look:", image, image]])


def any_reply(chance):
    calls = [
        {"name": chance.choice(NAMES), "args": {"a": number}, "id": chance.choice(IDS)}
        for number in range(chance.choice([0, 0, 1, 1, 3]))
    ]
    uses = [{"type": "tool_use", "id": each["id"], "name": each["name"], "input": each["args"]} for each in calls]
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "Zm9yZWlnbg=="}
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "Zm9yZWlnbg=="}
    broken = [{**each, "args": '{"a": ', "error": None} for each in calls]
    return chance.choice(
        [
            AIMessage(any_text(chance), tool_calls=calls),
            AIMessage(any_text(chance), tool_calls=calls, additional_kwargs={"reasoning_content": "Hm."}),
            AIMessage(any_text(chance), invalid_tool_calls=broken),
            AIMessage([thinking, *uses], tool_calls=calls, response_metadata={"model_provider": "anthropic"}),
            AIMessage([thinking, *uses]),
            AIMessage([reasoning, {"type": "text", "text": "So.", "id": "msg_1"}], tool_calls=calls),
        ]
    )


def any_history(chance):
    """As a program might import one: trimmed anywhere, from any provider, and with mistakes."""
    history = []
    for _ in range(chance.randint(1, 8)):
        reply, id = any_reply(chance), chance.choice(IDS) or ""
        status = chance.choice(["success", "error"])
        results = [
            ToolMessage(any_content(chance), tool_call_id=c["id"] or "", status=status) for c in reply.tool_calls
        ]
        history += chance.choice(
            [
                *[[HumanMessage(any_content(chance))]] * 3,
                *[[reply, *chance.sample(results, len(results))]] * 3,
                [reply, *results[1:]],
                [reply, HumanMessage("Wait."), *results, *results],
                [ToolMessage("An orphan.", tool_call_id=id)],
                [HumanMessage([{"type": "tool_result", "tool_use_id": id, "content": "3"}, "And?"])],
                [SystemMessage(chance.choice(["Be brief.", "Be kind.", ""]))],
                [ChatMessage("Hi.", role=chance.choice(["developer", "assistant", "critic"]))],
                [FunctionMessage("3", name="add")],
            ]
        )
    return history


def add(a: int = 0, b: int = 0):
    """Add two numbers."""
    return a + b


@pytest.mark.parametrize("kind", SERVICES)
def test_every_provider_accepts_any_imported_history(provider, kind):
    board = Board()
    board.add_tool(add)
    agent = create_agent(client(provider, kind), board, system_prompt="Be exact.")

    for seed in range(20):
        history = any_history(random.Random(f"{kind} {seed}"))
        assert answer(agent.invoke({"messages": history})) == "Done.", seed
        assert not provider.refusals, seed


@pytest.mark.parametrize("format", ["chat", "responses", "anthropic", "bedrock", "google", "ollama"])
def test_a_repair_changes_nothing_stored_and_a_longer_history_keeps_the_start(format):
    target = wire.Target(format, "any:model", takes_images=True, short_ids=True, needs_reasoning=True)
    for seed in range(60):
        history = [*any_history(random.Random(seed)), HumanMessage("Now?")]
        stored = copy.deepcopy(history)
        more = [AIMessage("", tool_calls=[{"name": "add", "args": {}, "id": "call_1"}]), HumanMessage("And now?")]

        sent = wire.repair(history, target)

        assert history == stored, seed
        assert wire.repair([*history, *more], target)[: len(sent)] == sent, seed


class Life:
    """One thread, in which each turn may have another model, other tools and another fate."""

    def __init__(self, provider, seed):
        self.provider, self.chance, self.saver = provider, random.Random(seed), InMemorySaver()
        self.kinds = self.chance.sample(sorted(SERVICES), 3)
        self.clients = {kind: client(provider, kind) for kind in self.kinds}
        self.kind, self.steps, self.summaries = self.kinds[0], [], 0
        self.hanging, self.released = threading.Event(), threading.Event()
        provider.default = self.reply

    def reply(self, body):
        if "<messages>" in str(body):
            self.summaries += 1
            out_of_tokens = "MAX_TOKENS" if self.kind == "google" else "length"
            return self.chance.choice(["So far, sums.", "So far, sums.", say("So", finish=out_of_tokens), say("")])
        turn = self.steps.pop(0) if self.steps else say("Done.", reasoning="That is all.")
        return replace(turn, reasoning="") if self.kind == "mistral" else turn  # It has no field for reasoning.

    def board(self):
        def hang():
            self.hanging.set()
            self.released.wait(10)

        board = Board()
        board.add_tool(add, read_only=True)
        board.add_tool(hang, description="Wait.", read_only=True)
        board.add_tool(lambda: "word " * 500, "page", description="Read.", read_only=True)
        board.add_tool(lambda: screenshot(8, 9000), "shot", description="Look.", read_only=True)
        if self.chance.random() < 0.3:
            board.add_tool(lambda: "here", "guest", description="Comes and goes.")
        return board

    def work(self):
        turn = self.chance.choice(
            [
                call("add", a=1, b=2),
                call("page") + call("page") + call("page"),
                call("shot") + call("add", a=1),
                call("guest"),
                call("no such.tool"),
                say("Let me see.") + call("page"),
            ]
        )
        return replace(turn, reasoning=self.chance.choice(["", "I should look."]))

    def take_turn(self):
        chance = self.chance
        self.kind = chance.choice([self.kind, self.kind, *self.kinds])
        fate = chance.choice(["answer", "answer", "failure", "cancel", "empty", "filtered", "limit"])
        endings = {
            "failure": fail(400, "Something went wrong."),
            "cancel": call("add", a=1) + call("hang"),
            "empty": say("", reasoning="Nothing to add."),
            "filtered": say("", finish="SAFETY" if self.kind == "google" else "content_filter"),
        }
        self.steps = [self.work() for _ in range(chance.randint(0, 3))] + ([endings[fate]] if fate in endings else [])
        limit = 1 if fate == "limit" else None
        agent = create_agent(self.clients[self.kind], self.board(), checkpointer=self.saver, max_tool_calls=limit)
        question = HumanMessage(chance.choice(["Go on.", "word " * 900, ["See?", image_block(picture())]]))
        start = {"messages": [*[SystemMessage("Be brief.")] * (chance.random() < 0.2), question]}
        with suppress(*[ModelError] * (fate == "failure")):
            if fate == "cancel":
                asyncio.run(self.cancel(agent, start))
            else:
                list(agent.stream(start, thread(), stream_mode=chance.choice(["messages", "values"])))

    async def cancel(self, agent, start):
        self.hanging.clear()
        self.released.clear()
        run = asyncio.create_task(agent.ainvoke(start, thread()))
        assert await asyncio.to_thread(self.hanging.wait, 30), run
        run.cancel()
        self.released.set()
        with suppress(asyncio.CancelledError):
            await run


@pytest.mark.parametrize("seed", range(10))
def test_every_provider_accepts_every_request_of_a_troubled_thread(provider, monkeypatch, seed):
    monkeypatch.setenv("PEGBOARD_CONTEXT_TOKENS", "10000")
    life = Life(provider, seed)

    for turn in range(12):
        life.take_turn()
        assert not provider.refusals, (turn, life.kind)

    assert life.summaries
