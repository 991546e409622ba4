"""Running the writes to one server in the model's order, although LangGraph starts all of a reply's calls at once."""

import asyncio
import threading
import weakref
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any

from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.errors import GraphInterrupt
from langgraph.types import Command

from pegboard.agent.messages import error_result, last_turn, unanswered_calls
from pegboard.agent.run_config import as_mapping, board_for
from pegboard.agent.tool_filter import StandIn
from pegboard.board import Board, toolset_core
from pegboard.board.langchain.graph_call import failure_of
from pegboard.board.sync_async import Caller

ToolOutput = ToolMessage | Command[Any]

ARRIVAL_SECONDS = 2.0
"""How long a write waits for an earlier one to arrive here.

The earlier one never arrives if it finished before a crash, or if outer middleware answered it. If it arrives in time,
it is waited for however long it runs. If it arrives late, it is not run.
"""

_OVERTAKEN = (
    "Not run: other middleware held this call up, and a later write of the same turn has gone first. "
    "Call it again if it is still right to."
)


@dataclass
class _Slot:
    """How far one of a reply's calls has got."""

    arrived: Future[None] = field(default_factory=Future)
    finished: Future[BaseException | None] = field(default_factory=Future)
    """Its result is the exception that the call raised, or None."""
    overtaken: bool = False
    """Whether a later write gave up waiting for this call to arrive."""


class WriteOrder:
    """Makes each write wait for the earlier writes of its reply that go to the same server."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._lock = threading.RLock()
        self._turns: dict[tuple[int, str | None], dict[str | None, _Slot]] = {}

    async def run(
        self, request: ToolCallRequest, work: Callable[[], Awaitable[ToolOutput]], caller: Caller
    ) -> ToolOutput:
        """Await `work`, which runs the request's call, once the writes that must precede it have finished."""
        call, own = request.tool_call, {tool.name for tool in request.runtime.tools if not isinstance(tool, StandIn)}
        reply, after = last_turn(as_mapping(request.state).get("messages", []))
        calls = [each for each in unanswered_calls(reply, after) if each["name"] not in own] if reply else []
        ids = [each["id"] for each in calls]
        if not reply or len(calls) < 2 or call["id"] not in ids:
            return await work()

        slots = self._slots(reply, request)
        slot = slots[call["id"]]
        self._arrive(slot)
        raised = None
        try:
            if slot.overtaken:
                return error_result(call, _OVERTAKEN)
            toolset = toolset_core(board_for(request.runtime.context, self._board))
            if (lane := await toolset.lane(call["name"], caller)) is not None:
                before = calls[: ids.index(call["id"])]
                in_lane = [slots[each["id"]] for each in before if toolset.known_lane(each["name"]) == lane]
                await self._wait_for_earlier(in_lane, caller)
            return await work()
        except BaseException as error:
            # A function that failed has run, and outer middleware will answer for it.
            raised = None if failure_of(error, request.runtime.config["configurable"]) else error
            raise
        finally:
            with self._lock:
                if not slot.finished.done():  # Outer middleware may run one call twice at once.
                    slot.finished.set_result(raised)

    def _slots(self, reply: AIMessage, request: ToolCallRequest) -> dict[str | None, _Slot]:
        # The message object is the one thing that a turn's tasks share, and it lasts as long as they do.
        step = request.runtime.execution_info
        key = id(reply), step.checkpoint_id if step else None
        with self._lock:
            if key not in self._turns:
                self._turns[key] = {call["id"]: _Slot() for call in reply.tool_calls}
                weakref.finalize(reply, self._turns.pop, key)
            return self._turns[key]

    def _arrive(self, slot: _Slot) -> None:
        with self._lock:
            if not slot.arrived.done():
                slot.arrived.set_result(None)
            elif slot.finished.done():  # Outer middleware is running the call again.
                slot.finished = Future()

    async def _wait_for_earlier(self, earlier: Sequence[_Slot], caller: Caller) -> None:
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
