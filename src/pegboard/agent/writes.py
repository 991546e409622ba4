"""A write's identity, whether its result has reached the thread, and its place among the writes of its turn."""

import asyncio
import hashlib
import json
import threading
import weakref
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import Future, wait
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from langchain_core.messages import AIMessage, BaseMessage, ToolCall

from pegboard.board import Board
from pegboard.board.callers import Caller
from pegboard.config.secrets import redact_json

_PREFIX = "write-"
ARRIVAL_SECONDS = 2.0
"""How long a write waits for an earlier one to show up. It never does if other middleware answered it, or if it
finished before a crash. Once it has shown up, it is waited for to its end."""


def key_of(call: ToolCall, reply: AIMessage, conversation: str, user: str | None) -> str:
    """The same on every replay of a call, and for no other call. It is also the id of the result's message.

    A provider may use a call's id again and LangGraph's task ids change, but the id of the model's message holds.
    Secrets are left out, as they are from a checkpoint.
    """
    identity = [conversation, user, reply.id, call["id"], call["name"], redact_json(call["args"])]
    return _PREFIX + hashlib.sha256(json.dumps(identity, sort_keys=True, default=str).encode()).hexdigest()[:32]


def delivered_in(messages: Sequence[BaseMessage]) -> list[str]:
    return [message.id for message in messages if message.id and message.id.startswith(_PREFIX)]


@dataclass
class _Slot:
    arrived: Future[None] = field(default_factory=Future)
    finished: Future[None] = field(default_factory=Future)


class Order:
    """LangGraph starts all of a turn's calls at once. This lets the writes to one server go in the model's order."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._turns: dict[int, dict[str | None, _Slot]] = {}

    @asynccontextmanager
    async def turn_of(
        self, call: ToolCall, calls: Sequence[ToolCall], reply: AIMessage, board: Board, caller: Caller
    ) -> AsyncIterator[None]:
        if len(calls) > 1 and not all(board.find_tool(each["name"]) for each in calls):
            await board.offer_to(caller)  # A process that resumes a run may not have listed the tools yet.
        lane = board.calls.lane(call["name"]) if len(calls) > 1 else None
        queue = [each["id"] for each in calls if lane is not None and board.calls.lane(each["name"]) == lane]
        if call["id"] not in queue:
            yield
            return
        slots = self._slots(reply)
        mine, earlier = slots[call["id"]], [slots[id] for id in queue[: queue.index(call["id"])]]
        self._mark(mine.arrived)
        try:
            await _wait(caller, [slot.arrived for slot in earlier], ARRIVAL_SECONDS)
            await _wait(caller, [slot.finished for slot in earlier if slot.arrived.done()], None)
            yield
        finally:
            self._mark(mine.finished)

    def _slots(self, reply: AIMessage) -> dict[str | None, _Slot]:
        # The message object is the one thing that a turn's tasks share, and it lasts as long as they do.
        with self._lock:
            if id(reply) not in self._turns:
                self._turns[id(reply)] = {call["id"]: _Slot() for call in reply.tool_calls}
                weakref.finalize(reply, self._turns.pop, id(reply))
            return self._turns[id(reply)]

    def _mark(self, future: Future[None]) -> None:
        with self._lock:
            if not future.done():
                future.set_result(None)


async def _wait(caller: Caller, futures: list[Future[None]], seconds: float | None) -> None:
    if not (futures := [future for future in futures if not future.done()]):
        return
    if caller.is_async:
        await asyncio.wait(map(asyncio.wrap_future, futures), timeout=seconds)
    else:
        wait(futures, seconds)
