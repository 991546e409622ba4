"""Reading a saved thread: whose it is, and where it stands."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.pregel import Pregel
from langgraph.types import Interrupt, StateSnapshot

from pegboard.agent.state import RUN, THREAD
from pegboard.board import Board
from pegboard.board.sync_async import Caller
from pegboard.errors import ThreadError
from pegboard.store import Store, Thread

OWNER = "pegboard_owner"
"""The key of a checkpoint's metadata that says whose thread it is, in any graph and with any checkpointer."""


class Saved(NamedTuple):
    """A thread as it was last saved."""

    messages: Sequence[BaseMessage]
    interrupts: Sequence[Interrupt]
    run_id: str | None


def owner_mark(user: str | None) -> str:
    """A digest, since checkpointers drop some characters from metadata, and LangSmith is sent it."""
    return hashlib.sha256(ascii(user).encode()).hexdigest()[:32]


def not_yours(thread: str | None, user: str | None) -> ThreadError:
    whose = "was not started by this user" if user is not None else "belongs to a user"
    return ThreadError(
        f"Thread {thread!r} {whose}. Use a new thread id, or run it as its owner, "
        'with context={"board": board.for_user(...)}.'
    )


class ThreadReader(NamedTuple):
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
        return await self.saver.aget_tuple(self._root) if caller.is_async else self.saver.get_tuple(self._root)

    async def listed(self, caller: Caller) -> Thread | None:
        return await caller.block(self.store.threads.get, self.thread) if self.store else None

    async def state(self, caller: Caller) -> StateSnapshot:
        """By LangGraph's own methods, since a guarded graph's check its board's user, who may not be the run's."""
        graph, root = self.graph, self._root
        return await Pregel.aget_state(graph, root) if caller.is_async else Pregel.get_state(graph, root)

    async def describe(self, latest: CheckpointTuple, caller: Caller) -> Saved:
        interrupts = (await self.state(caller)).interrupts if latest.pending_writes else ()
        values = latest.checkpoint["channel_values"]
        messages = values.get("messages")  # No list where the user's state schema saves only changes.
        return Saved(messages if isinstance(messages, list) else [], interrupts, values.get(RUN, {}).get("id"))

    async def owner(self, latest: CheckpointTuple | None, caller: Caller) -> str | None:
        """The `owner_mark` of the thread's user. None for a thread that has never run, which anyone may take."""
        if latest is None:
            return None
        if mark := _recorded_owner(latest):
            return mark
        # It was last saved with no guard. An agent that ran as one of its nodes has recorded the user.
        config: RunnableConfig = {"configurable": {"thread_id": self.thread}}
        if caller.is_async:
            history = [_Evidence.of(each) async for each in self.saver.alist(config)]
        else:
            history = [_Evidence.of(each) for each in self.saver.list(config)]
        # The oldest record counts: a stranger's run may have been saved since.
        if marks := [each.owner for each in sorted(history, key=lambda each: each.id) if each.owner]:
            return marks[0]
        if not any(each.ran for each in history):
            return None
        # The application may have named the owner, with `threads.claim`.
        in_memory = isinstance(self.saver, InMemorySaver)
        store = self.store or (self.board.store if in_memory else await caller.block(self.board.durable_store))
        listed = await caller.block(store.threads.get, self.thread)
        return owner_mark(listed.user if listed else None)

    async def check_owner(self, latest: CheckpointTuple | None, user: str | None, caller: Caller) -> None:
        if await self.owner(latest, caller) not in (None, owner_mark(user)):
            raise not_yours(self.thread, user)


class _Evidence(NamedTuple):
    id: str
    owner: str | None
    ran: bool

    @classmethod
    def of(cls, saved: CheckpointTuple) -> "_Evidence":
        return cls(saved.checkpoint["id"], _recorded_owner(saved), saved.metadata.get("source") != "update")


def _recorded_owner(checkpoint: CheckpointTuple) -> str | None:
    if notes := checkpoint.checkpoint["channel_values"].get(THREAD):
        return owner_mark(notes["user"])
    mark: Any = checkpoint.metadata.get(OWNER)
    return str(mark) if mark else None
