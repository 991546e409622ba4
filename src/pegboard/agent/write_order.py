"""LangGraph starts all of a turn's calls at once. This lets the writes to one server go in the model's order."""

import asyncio
import threading
import weakref
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from langchain.agents.middleware.types import AgentMiddleware, ToolCallRequest, TracePolicy, omit_payload
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.errors import GraphInterrupt
from langgraph.types import Command

from pegboard.agent.messages import last_turn
from pegboard.agent.replies import failure, unanswered
from pegboard.agent.run_config import as_mapping, board_for
from pegboard.agent.tool_redaction import redact_answer
from pegboard.board import Board, toolset_core
from pegboard.board.sync_async import Caller, run_async, run_sync

Answer = ToolMessage | Command[Any]

ARRIVAL_SECONDS = 2.0
"""How long a write waits for an earlier one to show up. It never does if it finished before a crash, or if middleware
further out answered it. Once it has shown up, it is waited for to its end. If it shows up too late, it is not run."""

_OVERTAKEN = (
    "Not run: other middleware held this call up, and a later write of the same turn has gone first. "
    "Call it again if it is still right to."
)


@dataclass
class _Slot:
    arrived: Future[None] = field(default_factory=Future)
    finished: Future[BaseException | None] = field(default_factory=Future)
    """With what the call raised, if it did."""
    overtaken: bool = False


class WriteOrder(AgentMiddleware[Any, Any, Any]):
    """`BoardMiddleware` runs its calls through this. Listed before other middleware too, it waits for that as well."""

    trace_policy = TracePolicy(process_inputs=omit_payload, process_outputs=omit_payload)

    def __init__(self, board: Board) -> None:
        self._board = board
        self._lock = threading.RLock()
        self._turns: dict[tuple[int, str | None], dict[str | None, _Slot]] = {}

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Answer]) -> Answer:
        async def work() -> Answer:
            return handler(request)

        return self._redacted(run_sync(partial(self.run, request, work)), request)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Answer]]
    ) -> Answer:
        return self._redacted(await run_async(partial(self.run, request, partial(handler, request))), request)

    def _redacted(self, answer: Answer, request: ToolCallRequest) -> Answer:
        """Middleware further in may have turned a tool's exception into a message."""
        return redact_answer(answer, board_for(request.runtime.context, self._board).user)

    async def run(self, request: ToolCallRequest, work: Callable[[], Awaitable[Answer]], caller: Caller) -> Answer:
        """Do a call's work when its turn has come."""
        call, own = request.tool_call, {tool.name for tool in request.runtime.tools}
        reply, after = last_turn(as_mapping(request.state).get("messages", []))
        calls = [each for each in unanswered(reply, after) if each["name"] not in own] if reply else []
        ids = [each["id"] for each in calls]
        if not reply or len(calls) < 2 or call["id"] not in ids:
            return await work()

        slots = self._slots(reply, request)
        mine = slots[call["id"]]
        if not self._arrive(mine):
            return await work()
        raised = None
        try:
            if mine.overtaken:
                return failure(call, _OVERTAKEN)
            toolset = toolset_core(board_for(request.runtime.context, self._board))
            if (lane := await toolset.lane(call["name"], caller)) is not None:
                before = calls[: ids.index(call["id"])]
                in_lane = [slots[each["id"]] for each in before if toolset.known_lane(each["name"]) == lane]
                await self._follow(in_lane, caller)
            return await work()
        except BaseException as error:
            raised = error
            raise
        finally:
            mine.finished.set_result(raised)

    def _slots(self, reply: AIMessage, request: ToolCallRequest) -> dict[str | None, _Slot]:
        # The message object is the one thing that a turn's tasks share, and it lasts as long as they do.
        step = request.runtime.execution_info
        key = id(reply), step.checkpoint_id if step else None
        with self._lock:
            if key not in self._turns:
                self._turns[key] = {call["id"]: _Slot() for call in reply.tool_calls}
                weakref.finalize(reply, self._turns.pop, key)
            return self._turns[key]

    def _arrive(self, slot: _Slot) -> bool:
        """False for a call that is here already, further out."""
        with self._lock:
            if not slot.arrived.done():
                slot.arrived.set_result(None)
            elif slot.finished.done():  # It is being tried again.
                slot.finished = Future()
            else:
                return False
            return True

    async def _follow(self, earlier: Sequence[_Slot], caller: Caller) -> None:
        await _wait(caller, [slot.arrived for slot in earlier if not slot.overtaken], ARRIVAL_SECONDS)
        with self._lock:
            for slot in earlier:
                slot.overtaken |= not slot.arrived.done()
            ends = [slot.finished for slot in earlier if not slot.overtaken]
        await _wait(caller, ends, None)
        # A write that raised will run when the graph resumes, so this one has to be left until then too.
        if error := next(filter(None, (end.result() for end in ends)), None):
            raise GraphInterrupt() if isinstance(error, GraphInterrupt) else error


async def _wait(caller: Caller, futures: Sequence[Future[Any]], seconds: float | None) -> None:
    if not (futures := [future for future in futures if not future.done()]):
        return
    if caller.is_async:
        await asyncio.wait(map(asyncio.wrap_future, futures), timeout=seconds)
    else:
        wait(futures, seconds)
