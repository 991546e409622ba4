"""Reading a saved thread: whose it is, and where it stands."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.pregel import Pregel
from langgraph.types import Interrupt, PregelTask, StateSnapshot

from pegboard.agent.meter import Spend
from pegboard.agent.state import RUN, THREAD, wrong_user_error
from pegboard.board import Board
from pegboard.board.sync_async import Caller
from pegboard.store import Store, Thread

OWNER = "pegboard_owner"
"""The key of a checkpoint's metadata that says whose thread it is, in any graph and with any checkpointer."""
SPENT = "pegboard_spent"
"""The channel of a pending write that holds a run's `Spend`, when a turn ends with more spent than its state has."""
_INTERRUPT = "__interrupt__"


class SavedThread(NamedTuple):
    """A thread as it was last saved."""

    messages: Sequence[BaseMessage]
    interrupts: Sequence[Interrupt]
    run_id: str | None
    spent: Spend


def owner_digest(user: str | None) -> str:
    """Return what stands for a user in a checkpoint's metadata.

    It is a digest because checkpointers drop some characters from metadata, and because LangSmith is sent it.
    """
    return hashlib.sha256(ascii(user).encode()).hexdigest()[:32]


class ThreadReader(NamedTuple):
    """Reads one thread from a graph's checkpointer, for a sync or an async caller."""

    graph: Pregel[Any, Any, Any, Any]
    saver: BaseCheckpointSaver[Any]
    store: Store | None
    """Where the thread is listed, if the checkpointer is Pegboard's."""
    thread: str
    board: Board

    @property
    def _root(self) -> RunnableConfig:
        return {"configurable": {"thread_id": self.thread, "checkpoint_ns": ""}}

    async def latest(self, caller: Caller) -> CheckpointTuple | None:
        """Return the thread's last checkpoint, or None if it has none."""
        return await self.saver.aget_tuple(self._root) if caller.is_async else self.saver.get_tuple(self._root)

    async def listed(self, caller: Caller) -> Thread | None:
        """Return the thread's row in the store's list of threads, or None."""
        return await caller.block(self.store.threads.get, self.thread) if self.store else None

    async def state(self, caller: Caller) -> StateSnapshot:
        """Return the thread's state, without a guarded graph's check of its board's user, who may not be the run's."""
        graph, root = self.graph, self._root
        return await Pregel.aget_state(graph, root) if caller.is_async else Pregel.get_state(graph, root)

    async def describe(self, latest: CheckpointTuple, caller: Caller) -> SavedThread:
        """Return the messages, the interrupts, and the run's id and spend at the thread's last checkpoint."""
        interrupts: list[Interrupt] = []
        for task in (await self.state(caller)).tasks if latest.pending_writes else ():
            if task.interrupts:
                answered = await self._answered_inside(task, caller)
                interrupts += [each for each in task.interrupts if each.id not in answered]
        values = latest.checkpoint["channel_values"]
        messages = values.get("messages")  # It is not a list if the user's state schema saves only deltas.
        messages = messages if isinstance(messages, list) else []
        return SavedThread(messages, interrupts, values.get(RUN, {}).get("id"), _spent(latest, messages))

    async def _answered_inside(self, task: PregelTask, caller: Caller) -> set[str]:
        """Return the ids of the interrupts that a subgraph or a sub-agent in this task has already gone past.

        LangGraph lists them as waiting until the whole task ends, so after a crash or a cancel they would seem to
        take a second answer.
        """
        config: RunnableConfig = {"configurable": {"thread_id": self.thread, "checkpoint_ns": f"{task.name}:{task.id}"}}
        history = [each async for each in self.saver.alist(config)] if caller.is_async else [*self.saver.list(config)]
        # The newest checkpoint comes first, and only its interrupts can still be waiting.
        earlier_writes = [write for checkpoint in history[1:] for write in checkpoint.pending_writes or ()]
        return {each.id for _, channel, value in earlier_writes if channel == _INTERRUPT for each in value}

    async def owner(self, latest: CheckpointTuple | None, caller: Caller) -> str | None:
        """Return the `owner_digest` of the thread's user, or None if it has never run and anyone may take it."""
        if latest is None:
            return None
        if digest := _recorded_owner(latest):
            return digest
        # The thread was last saved with no guard. If an agent ran as one of its nodes, that recorded the user.
        config: RunnableConfig = {"configurable": {"thread_id": self.thread}}
        if caller.is_async:
            history = [_HistoryEntry.of(each) async for each in self.saver.alist(config)]
        else:
            history = [_HistoryEntry.of(each) for each in self.saver.list(config)]
        # The oldest record counts: another user's run may have been saved since.
        if digests := [each.owner for each in sorted(history, key=lambda each: each.id) if each.owner]:
            return digests[0]
        if not any(each.ran for each in history):
            return None
        # The application may have named the owner, with `threads.claim`.
        in_memory = isinstance(self.saver, InMemorySaver)
        store = self.store or (self.board.store if in_memory else await caller.block(self.board.durable_store))
        listed = await caller.block(store.threads.get, self.thread)
        return owner_digest(listed.user if listed else None)

    async def check_owner(self, latest: CheckpointTuple | None, user: str | None, caller: Caller) -> None:
        """Raise `ThreadError` if the thread belongs to anyone but `user`."""
        if await self.owner(latest, caller) not in (None, owner_digest(user)):
            raise wrong_user_error(self.thread, user)


class _HistoryEntry(NamedTuple):
    id: str
    owner: str | None
    ran: bool

    @classmethod
    def of(cls, saved: CheckpointTuple) -> "_HistoryEntry":
        return cls(saved.checkpoint["id"], _recorded_owner(saved), saved.metadata.get("source") != "update")


def _spent(latest: CheckpointTuple, messages: Sequence[BaseMessage]) -> Spend:
    """Return what has been spent on the thread's last question."""
    values, last = latest.checkpoint["channel_values"], messages[-1] if messages else None
    is_new = isinstance(last, HumanMessage) and last.id != values.get(THREAD, {}).get("question")
    # A question is saved before its run starts. Until then, the state is that of the run before.
    saved = Spend() if is_new or latest.metadata.get("source") == "input" else Spend.saved_in(values.get(RUN, {}))
    since = [Spend(**value) for _, channel, value in latest.pending_writes or () if channel == SPENT]
    return max([saved, *since], key=lambda each: each.requests)


def _recorded_owner(checkpoint: CheckpointTuple) -> str | None:
    if state := checkpoint.checkpoint["channel_values"].get(THREAD):
        return owner_digest(state["user"])
    digest: Any = checkpoint.metadata.get(OWNER)
    return str(digest) if digest else None
