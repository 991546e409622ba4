"""One invocation of a guarded graph: taking its thread before anything is loaded, and giving it back."""

import asyncio
import math
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from copy import copy
from functools import cache
from typing import TYPE_CHECKING, Any

from langchain_core.messages import convert_to_messages
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import CONFIG_KEYS
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, empty_checkpoint
from langgraph.checkpoint.base.id import UUID
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command

from pegboard.agent.approvals import already_answered, waiting_requests
from pegboard.agent.fenced_saver import INTERRUPT, FencedSaver
from pegboard.agent.langsmith_redaction import redacting_config
from pegboard.agent.messages import since_question
from pegboard.agent.run_config import is_nested, store_of
from pegboard.agent.runs import Run
from pegboard.agent.saved_threads import OWNER, Saved, ThreadReader, not_yours, owner_mark
from pegboard.agent.turn_claim import TurnClaim
from pegboard.board import Board
from pegboard.board.cancellation import STOP, Stop
from pegboard.board.langchain.langgraph_internals import HOLD, Checkpointing
from pegboard.board.sync_async import Caller
from pegboard.errors import ConfigError, ThreadBusyError, ThreadError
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


class Invocation:
    """Call `begin` or `begin_update`, run `graph` with `config` and `options`, and in any case call `end`."""

    def __init__(self, graph: Graph, board: Board, config: RunnableConfig | None, options: Json) -> None:
        self.graph, self.board, self.options = graph, board, options
        given: Json = dict(config or {})
        own = {key: given.pop(key) for key in [*given] if key not in CONFIG_KEYS} | (given.get("configurable") or {})
        inherited = ensure_config()["configurable"]
        self.configurable = {**(graph.config or {}).get("configurable", {}), **own}
        if self.configurable.get("thread_id") is None:  # As in LangGraph, naming a thread leaves the caller's.
            self.configurable = {**inherited, **self.configurable}
        self.hold, self._parent = TurnClaim(board.user), TurnClaim.of(own) or TurnClaim.of(inherited) or TurnClaim()
        self._stop, self._parents_stop = Stop(self._verify), own.get(STOP) or inherited.get(STOP)
        self.config: Any = {**given, "configurable": {**own, HOLD: self.hold, STOP: self._stop}}
        self.saved: Saved | None = None
        """The thread as the turn found it."""
        self.run: Run | None = None
        """Only Pegboard's own agent has one for the whole invocation."""
        self.is_paused = False
        """Whether the turn has left the thread paused. Known after `end`."""
        self._reader: ThreadReader | None = None
        self._lease: Lease | None = None
        self._saver: FencedSaver | None = None
        self._is_reader_away = self._has_ended = False
        self._heartbeat: asyncio.TimerHandle | None = None
        self._cleanup = ExitStack()

        if is_nested(self.configurable):
            self.hold.user, self.hold.lease = self._parent.user, self._parent.lease
        elif isinstance(saver := graph.checkpointer, BaseCheckpointSaver):
            if (thread := self.configurable.get("thread_id")) is None:
                raise ConfigError('An agent with a checkpointer needs config={"configurable": {"thread_id": ...}}.')
            self._reader = ThreadReader(graph, saver, store_of(saver), str(thread), board)

    async def begin(self, input: Any, caller: Caller) -> None:
        """Take the thread for a run. Raises `ThreadError` if it is another user's, or busy."""
        self.config = self._cleanup.enter_context(redacting_config(self.config, self.graph.config))
        if self._parents_stop:
            self._parents_stop.listen(self._follow_parent)
        if not (reader := self._reader):
            return
        user, store = self.board.user, reader.store
        # Before the lease as well as under it, so that a stranger can neither make a thread busy nor learn that it is.
        await self._check_user(reader, caller)
        latest = await self._take(reader, caller)
        await reader.check_owner(latest, user, caller)
        self.saved = latest and await reader.describe(latest, caller)
        if isinstance(input, Command) and input.resume is not None:
            await self._check_answer(input.resume, latest, reader, caller)
        self._fence(reader, owner_mark(user), user)
        if store and (self.saved or input is not None):
            await caller.block(store.threads.claim, reader.thread, user=user, title=question_of(input))
            if self.saved and self.saved.interrupts:
                await caller.block(store.threads.set_waiting, reader.thread, None)
        # LangGraph's default goes on while it saves, and a crash can then lose the turn that asked for a write.
        self.options = {**self.options, "durability": self.options.get("durability") or "sync"}

    async def begin_update(self, caller: Caller) -> None:
        """Take the thread for `update_state`. On a board with no user, that is the application's own act."""
        if not (reader := self._reader):
            return
        await self.check_access(caller)
        latest = await self._take(reader, caller)
        self.saved = latest and await reader.describe(latest, caller)
        if (user := self.board.user) is not None:
            await reader.check_owner(latest, user, caller)
            self._fence(reader, owner_mark(user), user)
        else:
            listed = await reader.listed(caller)
            self._fence(reader, await reader.owner(latest, caller), listed.user if listed else EVERYONE)

    async def check_access(self, caller: Caller) -> None:
        """Outside a run, a graph on a user's view reaches only that user's threads. The application's reaches all."""
        if self._reader and self.board.user is not None:
            await self._check_user(self._reader, caller)

    async def end(self, caller: Caller) -> None:
        self._has_ended = True
        try:
            # A bad answer to a pause raises, and leaves the thread paused.
            if self._saver and (self._saver.was_interrupted or (self.saved and self.saved.interrupts)):
                await self._list_pause(caller)
        finally:
            self._cleanup.close()
            if self._parents_stop:
                self._parents_stop.forget(self._follow_parent)
            if self._heartbeat:
                self._heartbeat.cancel()
            if self._lease:
                await caller.block(self._lease.release)

    def stop(self, cause: BaseException) -> None:
        """Let no further call of this turn start. A sub-agent that stops does not stop its caller."""
        if self._lease:
            self._lease.ending = True
        self._stop.set(cause)

    def _follow_parent(self, cancelled: bool) -> None:
        if cancelled:
            self._stop.set()

    def _verify(self) -> None:
        if self._parents_stop:
            self._parents_stop.check()
            if self._parents_stop.verify:
                self._parents_stop.verify()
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
            raise not_yours(reader.thread, self.board.user)

    def ends_with(self, part: Any) -> bool:
        """Whether a part of the stream shows a pause. Its reader may answer at once, so the thread must be free."""
        if self._lease is None:
            return False
        if _is_v2_part(part) and part.get("interrupts"):
            return True
        payload = payload_of(part)
        return isinstance(payload, dict) and INTERRUPT in payload

    @contextmanager
    def reader_away(self) -> Iterator[None]:
        """While the reader of the stream has a part. One who neither comes back nor closes it has stalled the turn."""
        self._is_reader_away = True
        self._renew_for(STALLED_SECONDS)
        try:
            yield
        finally:
            self._is_reader_away = False
            self._renew_for(STALLED_SECONDS if self._heartbeat else math.inf)

    def _beat(self) -> None:
        """Show that the event loop still turns."""
        if not self._is_reader_away:
            self._renew_for(STALLED_SECONDS)
        self._heartbeat = asyncio.get_running_loop().call_later(STALLED_SECONDS / 6, self._beat)

    def _renew_for(self, seconds: float) -> None:
        if self._lease:
            self._lease.renew_until = time.monotonic() + seconds

    async def _take(self, reader: ThreadReader, caller: Caller) -> CheckpointTuple | None:
        """Take the lease, and give the thread's last checkpoint."""
        store = reader.store or await caller.block(self._store_for, reader.saver)
        name = Checkpointing(reader.thread, reader.saver).conversation(reader.thread)
        shared = self._parent.lease
        if shared and shared.thread == name and await caller.block(store.leases.held_here, name) is shared:
            self.hold.lease = shared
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
                self._beat()
        latest = await reader.latest(caller)
        if latest and not reader.store:
            await _wait_for_clock(latest, reader.thread, caller)
        return latest

    def _try_lease(self, store: Store, name: str) -> None:
        self._lease = self.hold.lease = store.leases.take(name)

    def _store_for(self, saver: BaseCheckpointSaver[Any]) -> Store:
        return _process_store() if isinstance(saver, InMemorySaver) else self.board.durable_store()

    def _fence(self, reader: ThreadReader, owner: str | None, user: Whose) -> None:
        """Give this turn its own copy of the graph, whose checkpointer saves only while the turn has the lease."""
        saver: Any = reader.saver
        metadata = {OWNER: owner} if owner else {}
        if reader.store:
            self._saver = FencedSaver(saver.for_turn(self.hold.lease, user), None, metadata)
        else:
            self._saver = FencedSaver(saver, self.hold.lease, metadata)
        self.graph = copy(self.graph)
        self.graph.checkpointer = self._saver

    async def _check_answer(
        self, answer: Any, latest: CheckpointTuple | None, reader: ThreadReader, caller: Caller
    ) -> None:
        """LangGraph ignores an answer that nothing waits for, so one who refused a write would think it had not run."""
        if latest is None or self.saved is None:
            raise ThreadError(f"There is no thread {reader.thread!r} to go on with. Ask a question to start one.")
        if self.configurable.get("checkpoint_id") not in (None, latest.checkpoint["id"]):
            return  # A fork from an earlier pause.
        waiting = {each.id for each in self.saved.interrupts}
        if isinstance(answer, Mapping) and answer and all(_INTERRUPT_ID.fullmatch(str(key)) for key in answer):
            is_late = not waiting.issuperset(answer)
        else:
            # A breakpoint has no interrupt, and any value passes it.
            is_late = not waiting and (_is_decisions(answer) or not (await reader.state(caller)).next)
        if is_late:
            raise already_answered(reader.thread)

    async def _list_pause(self, caller: Caller) -> None:
        assert self._reader
        assert self.hold.lease
        reader = self._reader
        try:
            await caller.block(self.hold.lease.check)
        except ThreadBusyError:
            return  # The listing is the new holder's to keep.
        latest = await reader.latest(caller)
        interrupts = (await reader.describe(latest, caller)).interrupts if latest else ()
        self.is_paused = bool(interrupts)
        if reader.store:
            await caller.block(reader.store.threads.set_waiting, reader.thread, waiting_requests(interrupts))


def question_of(input: Any) -> str | None:
    """The text of the message that a run starts with; None for a run that resumes."""
    if input is None or isinstance(input, Command):
        return None
    messages = input.get("messages", []) if isinstance(input, dict) else getattr(input, "messages", [])
    try:
        question, _ = since_question(convert_to_messages(messages[-1:] if isinstance(messages, list) else [messages]))
    except (ValueError, NotImplementedError):  # The graph says what is wrong, or has another use for the name.
        return ""
    return str(question.text) if question else ""


def payload_of(part: Any) -> Any:
    """Return what a part of a graph's stream carries, without the namespace and the mode that may come with it."""
    while isinstance(part, tuple) and part:
        part = part[-1]
    return part["data"] if _is_v2_part(part) else part


def _is_v2_part(part: Any) -> bool:
    """Return whether a part has the form that `stream(..., version="v2")` gives."""
    return isinstance(part, dict) and {"type", "ns", "data"} <= part.keys()


def _is_decisions(answer: Any) -> bool:
    return isinstance(answer, Mapping) and "decisions" in answer


@cache
def _process_store() -> Store:
    """For the leases of threads that are in memory, which several boards may share but no other process."""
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
    """Other checkpointers order a thread by its checkpoints' ids, which are times. An earlier id would be lost."""
    if empty_checkpoint()["id"] > latest.checkpoint["id"]:
        return
    # By the id and not by `ts`: after a clock is set back, LangGraph's ids in that process stay ahead of it.
    ahead = (UUID(latest.checkpoint["id"]).time - UUID(empty_checkpoint()["id"]).time) / _ID_TICKS_PER_SECOND
    if ahead <= _CLOCK_SECONDS:
        await _sleep(max(ahead, 0) + 0.01, caller)
    if empty_checkpoint()["id"] <= latest.checkpoint["id"]:
        raise ThreadError(
            f"Thread {thread!r} was last saved by a clock that is {ahead:.0f} s ahead of this machine's, and its "
            "checkpointer would lose a turn that ran now. Set the clocks right, or use Pegboard's checkpointer."
        )
