"""One invocation of a guarded graph: it leases the thread before anything is loaded, and releases it at the end."""

import asyncio
import math
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import CONFIG_KEYS
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, empty_checkpoint
from langgraph.checkpoint.base.id import UUID
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, Interrupt
from langsmith.utils import tracing_is_enabled

from pegboard.agent.approvals import already_answered, waiting_requests
from pegboard.agent.fenced_saver import FencedSaver
from pegboard.agent.langsmith_redaction import redacting_callbacks
from pegboard.agent.messages import question_of
from pegboard.agent.request_listeners import RequestListener
from pegboard.agent.run_config import BOARD, is_nested, store_of
from pegboard.agent.runs import Run
from pegboard.agent.saved_threads import OWNER, SPENT, SavedThread, ThreadReader, owner_digest
from pegboard.agent.state import wrong_user_error
from pegboard.agent.stream_parts import shows_interrupt
from pegboard.board import Board
from pegboard.board.cancellation import STOP, Stop
from pegboard.board.langchain.langgraph_internals import HOLD, Checkpointing
from pegboard.board.sync_async import Caller
from pegboard.errors import ConfigError, StoreError, ThreadBusyError, ThreadError
from pegboard.redaction.secrets import EVERYONE, Whose
from pegboard.store import Store
from pegboard.tools import Json

if TYPE_CHECKING:
    from pegboard.store.leases import Lease

Graph = CompiledStateGraph[Any, Any, Any, Any]

STALLED_SECONDS = 60.0
"""A turn's lease is no longer renewed once its event loop, or the reader of its stream, has been away this long."""
_ENDING_SECONDS = 30.0
"""How long a turn waits for one in this process that has been stopped, and is recording what it did."""
_CLOCK_SECONDS = 5.0
"""How long a turn waits for this machine's clock to pass the time of the thread's last checkpoint."""
_ID_TICKS_PER_SECOND = 10**7
_INTERRUPT_ID = re.compile("[0-9a-f]{32}")


@dataclass
class TurnClaim:
    """What a guard has established about a turn. It travels in the config, to the turn's nodes and sub-agents."""

    user: str | None = None
    """The user whom the guard has found to own the thread."""
    lease: "Lease | None" = None
    """The thread's lease, or None if no checkpointer saves the turn."""


class Invocation:
    """The checks and the lease around one call to a guarded graph.

    Call `begin` or `begin_update`, run `graph` with `config` and `options`, and call `end` whatever happens.
    """

    def __init__(self, graph: Graph, board: Board, config: RunnableConfig | None, options: Json) -> None:
        self.graph, self.board, self.options = graph, board, options
        given: Json = dict(config or {})
        # LangChain moves a config's unknown keys into `configurable`, so `{"thread_id": ...}` names a thread too.
        own = {key: given.pop(key) for key in list(given) if key not in CONFIG_KEYS} | (given.get("configurable") or {})
        inherited = ensure_config()["configurable"]
        self.configurable = {**(graph.config or {}).get("configurable", {}), **own}
        if (
            self.configurable.get("thread_id") is None
        ):  # As in LangGraph, only a run with no thread of its own inherits.
            self.configurable = {**inherited, **self.configurable}
        self.claim = TurnClaim(board.user)
        self._parent_claim: TurnClaim = own.get(HOLD) or inherited.get(HOLD) or TurnClaim()
        self._stop = Stop(self._check_may_continue)
        self._parent_stop = own.get(STOP) or inherited.get(STOP)
        self.config: Any = {**given, "configurable": {**own, HOLD: self.claim, STOP: self._stop}}
        if BOARD in inherited:  # A sub-agent with a thread of its own would otherwise lose the user.
            self.config["configurable"][BOARD] = board
        self.saved: SavedThread | None = None
        """The thread as it was when the turn began, or None for a new thread."""
        self.run: Run | None = None
        """The run that spans this invocation. Only an `Agent` sets it, and `listener`."""
        self.listener: RequestListener | None = None
        self.interrupts: Sequence[Interrupt] = ()
        """What the turn has left the thread paused for. Known after `end`."""
        self._reader: ThreadReader | None = None
        self._lease: Lease | None = None
        self._saver: FencedSaver | None = None
        self._is_yielding = self._has_ended = False
        self._heartbeat: asyncio.TimerHandle | None = None
        self._cleanup = ExitStack()

        if is_nested(self.configurable):
            self.claim.user, self.claim.lease = self._parent_claim.user, self._parent_claim.lease
        elif isinstance(saver := graph.checkpointer, BaseCheckpointSaver):
            if (thread := self.configurable.get("thread_id")) is None:
                raise ConfigError('An agent with a checkpointer needs config={"configurable": {"thread_id": ...}}.')
            self._reader = ThreadReader(graph, saver, store_of(saver), str(thread), board)

    async def begin(self, input: Any, caller: Caller) -> None:
        """Lease the thread for a run. Raises `ThreadError` if it is another user's, or busy."""
        if tracing_is_enabled():
            self._redact_langsmith_traces()
        if self._parent_stop:
            self._parent_stop.listen(self._follow_parent)
        if not (reader := self._reader):
            return
        user, store = self.board.user, reader.store
        # The owner is checked before the lease is taken as well as after, so that another user can neither make the
        # thread busy nor learn that it is.
        await self._check_user(reader, caller)
        latest = await self._take_lease(reader, caller)
        await reader.check_owner(latest, user, caller)
        self.saved = latest and await reader.describe(latest, caller)
        if isinstance(input, Command) and input.resume is not None:
            await self._check_answer(input.resume, latest, reader, caller)
        self._fence(reader, owner_digest(user), user)
        if store and (self.saved or input is not None):
            await caller.block(store.threads.claim, reader.thread, user=user, title=question_of(input))
            if self.saved and self.saved.interrupts:
                await caller.block(store.threads.set_waiting, reader.thread, None)
        # By default LangGraph saves a step while it runs the next, so a crash could lose the reply that made a write.
        self.options = {**self.options, "durability": self.options.get("durability") or "sync"}

    async def begin_update(self, caller: Caller) -> None:
        """Lease the thread for `update_state`. A board with no user may update any thread; its owner is kept."""
        if not (reader := self._reader):
            return
        await self.check_access(caller)
        latest = await self._take_lease(reader, caller)
        self.saved = latest and await reader.describe(latest, caller)
        if (user := self.board.user) is not None:
            await reader.check_owner(latest, user, caller)
            self._fence(reader, owner_digest(user), user)
        else:
            listed = await reader.listed(caller)
            self._fence(reader, await reader.owner(latest, caller), listed.user if listed else EVERYONE)

    async def check_access(self, caller: Caller) -> None:
        """Raise `ThreadError` if the board is a user's view and the thread is not theirs."""
        if self._reader and self.board.user is not None:
            await self._check_user(self._reader, caller)

    async def end(self, caller: Caller) -> None:
        """Record in the store whether the thread is paused, and release it."""
        self._has_ended = True
        try:
            # A thread that began paused may still be: an invalid answer raises, and leaves the pause in place.
            began_paused = bool(self.saved and self.saved.interrupts)
            if self._saver and (self._saver.was_interrupted or began_paused):
                await self._record_pause(caller)
            if self.run and not self.run.meter.is_saved:
                await self._record_spend(self.run, caller)
        finally:
            self._cleanup.close()
            if self._parent_stop:
                self._parent_stop.forget(self._follow_parent)
            if self._heartbeat:
                self._heartbeat.cancel()
            if self._lease:
                await caller.block(self._lease.release)

    def stop(self, cause: BaseException) -> None:
        """Let no further call of this turn start. A sub-agent that stops does not stop its caller."""
        if self._lease:
            self._lease.ending = True
        self._stop.set(cause)

    def _redact_langsmith_traces(self) -> None:
        graph_config = self.graph.config or {}
        callbacks = redacting_callbacks(graph_config.get("callbacks"), self.config.get("callbacks"))
        self.config["callbacks"] = self._cleanup.enter_context(callbacks)
        # The graph's own callbacks are among those now. Left on it, a tracer would send each run again, unredacted.
        self.graph = copy(self.graph)
        self.graph.config = {**graph_config, "callbacks": None}

    def _follow_parent(self, cancelled: bool) -> None:
        if cancelled:
            self._stop.set()

    def _check_may_continue(self) -> None:
        """Raise if a calling agent has stopped, or if this turn has lost its lease."""
        if self._parent_stop:
            self._parent_stop.check()
            if self._parent_stop.verify:
                self._parent_stop.verify()
        try:
            if self._lease:
                self._lease.check()
        except ThreadBusyError:
            if not self._has_ended:  # Work that a tool has left running in the background outlives the turn.
                raise

    async def _check_user(self, reader: ThreadReader, caller: Caller) -> None:
        listed = await reader.listed(caller)
        if not listed:
            await reader.check_owner(await reader.latest(caller), self.board.user, caller)
        elif listed.user != self.board.user:
            raise wrong_user_error(reader.thread, self.board.user)

    def is_pause(self, part: Any) -> bool:
        """Return whether a part of the stream shows a pause on a thread that this invocation has leased."""
        return self._lease is not None and shows_interrupt(part)

    @contextmanager
    def yielding(self) -> Iterator[None]:
        """Surround a `yield` of the stream, so that the lease lapses if the reader abandons the generator."""
        self._is_yielding = True
        self._renew_for(STALLED_SECONDS)
        try:
            yield
        finally:
            self._is_yielding = False
            self._renew_for(STALLED_SECONDS if self._heartbeat else math.inf)

    def _send_heartbeat(self) -> None:
        """Extend the lease's renewal from the event loop, so that it lapses if the loop is blocked."""
        if not self._is_yielding:
            self._renew_for(STALLED_SECONDS)
        self._heartbeat = asyncio.get_running_loop().call_later(STALLED_SECONDS / 6, self._send_heartbeat)

    def _renew_for(self, seconds: float) -> None:
        if self._lease:
            self._lease.renew_until = time.monotonic() + seconds

    async def _take_lease(self, reader: ThreadReader, caller: Caller) -> CheckpointTuple | None:
        """Take the thread's lease, and return its last checkpoint. Raises `ThreadBusyError` if another turn has it."""
        store = reader.store or await caller.block(self._store_for, reader.saver)
        name = Checkpointing(reader.thread, reader.saver).conversation(reader.thread)
        shared = self._parent_claim.lease
        # A graph that a running turn starts on the same thread shares that turn's lease.
        if shared and shared.thread == name and await caller.block(store.leases.held_here, name) is shared:
            self.claim.lease = shared
        else:
            await caller.block(self._try_lease, store, name)
            if not self._lease:
                holder = await caller.block(store.leases.held_here, name)
                if holder and holder.ending:
                    await _wait_until_released(holder, caller)
                await caller.block(self._try_lease, store, name)
            if not self._lease:
                raise ThreadBusyError(
                    f"Thread {reader.thread!r} is busy with another turn, so nothing was done. "
                    "Try again when that turn has ended."
                )
            if caller.is_async:
                self._send_heartbeat()
        latest = await reader.latest(caller)
        if latest and not reader.store:
            await _wait_for_clock(latest, reader.thread, caller)
        return latest

    def _try_lease(self, store: Store, name: str) -> None:
        self._lease = self.claim.lease = store.leases.take(name)

    def _store_for(self, saver: BaseCheckpointSaver[Any]) -> Store:
        return _process_store() if isinstance(saver, InMemorySaver) else self.board.durable_store()

    def _fence(self, reader: ThreadReader, owner: str | None, user: Whose) -> None:
        """Give this turn its own copy of the graph, whose checkpointer saves only while the turn has the lease."""
        saver: Any = reader.saver
        metadata = {OWNER: owner} if owner else {}
        if reader.store:
            self._saver = FencedSaver(saver.for_turn(self.claim.lease, user), None, metadata)
        else:
            self._saver = FencedSaver(saver, self.claim.lease, metadata)
        self.graph = copy(self.graph)
        self.graph.checkpointer = self._saver

    async def _check_answer(
        self, answer: Any, latest: CheckpointTuple | None, reader: ThreadReader, caller: Caller
    ) -> None:
        """Raise if no pause is waiting for this answer.

        LangGraph would ignore it, and a person whose refusal came too late would believe that the write had not run.
        """
        if latest is None or self.saved is None:
            raise ThreadError(f"There is no thread {reader.thread!r} to go on with. Ask a question to start one.")
        if self.configurable.get("checkpoint_id") not in (None, latest.checkpoint["id"]):
            return  # The caller is forking from an earlier checkpoint, which has its own pause.
        waiting = {each.id for each in self.saved.interrupts}
        if _is_keyed_by_interrupt(answer):
            is_late = not waiting.issuperset(answer)
        else:
            # A static breakpoint has no interrupt, and any value resumes it, so a next node also counts as waiting.
            is_late = not waiting and (_is_decisions(answer) or not (await reader.state(caller)).next)
        if is_late:
            raise already_answered(reader.thread)

    async def _record_pause(self, caller: Caller) -> None:
        assert self._reader
        assert self.claim.lease
        reader = self._reader
        try:
            await caller.block(self.claim.lease.check)
        except ThreadBusyError:
            return  # Another turn has taken the thread over, and will record its own pause.
        latest = await reader.latest(caller)
        self.interrupts = (await reader.describe(latest, caller)).interrupts if latest else ()
        if reader.store:
            await caller.block(reader.store.threads.set_waiting, reader.thread, waiting_requests(self.interrupts))

    async def _record_spend(self, run: Run, caller: Caller) -> None:
        """Save what was spent in a step that did not finish, such as by a sub-agent that has paused."""
        if not (self._reader and self._saver):
            return
        # Failing to save this must not hide how the turn ended.
        with suppress(ThreadBusyError, StoreError):
            if latest := await self._reader.latest(caller):
                # LangGraph keeps a write under a task's id that it does not know, and never applies it.
                write = latest.config, [(SPENT, run.meter.to_save())], str(uuid4())
                await self._saver.aput_writes(*write) if caller.is_async else self._saver.put_writes(*write)


def _is_keyed_by_interrupt(answer: Any) -> bool:
    return isinstance(answer, Mapping) and bool(answer) and all(_INTERRUPT_ID.fullmatch(str(key)) for key in answer)


def _is_decisions(answer: Any) -> bool:
    return isinstance(answer, Mapping) and "decisions" in answer


@cache
def _process_store() -> Store:
    """Return the store for the leases of in-memory threads, which all the boards of this process share."""
    return Store(":memory:")


async def _sleep(seconds: float, caller: Caller) -> None:
    if caller.is_async:
        await asyncio.sleep(seconds)
    else:
        time.sleep(seconds)


async def _wait_until_released(lease: "Lease", caller: Caller) -> None:
    deadline = time.monotonic() + _ENDING_SECONDS
    while not lease.released.is_set() and time.monotonic() < deadline:
        await _sleep(0.02, caller)


async def _wait_for_clock(latest: CheckpointTuple, thread: str, caller: Caller) -> None:
    """Wait until a new checkpoint's id would sort after the last one's.

    Other checkpointers order a thread by those ids, which are timestamps, and would lose a turn with an earlier one.
    """
    if empty_checkpoint()["id"] > latest.checkpoint["id"]:
        return
    # Compare ids and not `ts`: after a clock is set back, the ids that LangGraph makes in that process stay ahead.
    ahead = (UUID(latest.checkpoint["id"]).time - UUID(empty_checkpoint()["id"]).time) / _ID_TICKS_PER_SECOND
    if ahead <= _CLOCK_SECONDS:
        await _sleep(max(ahead, 0) + 0.01, caller)
    if empty_checkpoint()["id"] <= latest.checkpoint["id"]:
        raise ThreadError(
            f"Thread {thread!r} was last saved by a clock that is {ahead:.0f} s ahead of this machine's, and its "
            "checkpointer would lose a turn that ran now. Set the clocks right, or use Pegboard's checkpointer."
        )
