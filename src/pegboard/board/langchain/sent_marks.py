"""A note in a thread's own checkpointer that a write was sent, for a process that has another journal."""

import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

from pegboard.board.langchain.langgraph_internals import saves_meanwhile
from pegboard.board.sync_async import Caller

_CHANNEL = "pegboard_sent"
_CHECKPOINTS_BACK = 20
_SAVE_SECONDS = 5


@dataclass(frozen=True)
class CheckpointMarks:
    """`SentMarks` in a LangGraph checkpointer.

    Each mark is a pending write of the step's checkpoint. It belongs to a task that does not exist, so no graph reads
    it.
    """

    saver: BaseCheckpointSaver[Any]
    thread: str
    step: RunnableConfig | None
    """The checkpoint that the call runs from. None for a call of an earlier run."""
    is_being_saved: bool

    @classmethod
    def of(cls, saver: BaseCheckpointSaver[Any], configurable: Mapping[str, Any], *, earlier: bool) -> Self:
        """The marks for the running step, or with `earlier` for a call that a past run left open."""
        thread = str(configurable["thread_id"])
        *_, (namespace, id) = configurable["checkpoint_map"].items()
        step: RunnableConfig = {"configurable": {"thread_id": thread, "checkpoint_ns": namespace, "checkpoint_id": id}}
        return cls(saver, thread, None if earlier else step, saves_meanwhile(configurable))

    async def note(self, key: str, caller: Caller, *, sent: bool) -> None:
        """Record that a write is about to be sent, or with `sent=False` take that back."""
        assert self.step is not None
        note = self.step, [(_CHANNEL, [key, 1 if sent else -1])], str(uuid.uuid4())
        await self.saver.aput_writes(*note) if caller.is_async else self.saver.put_writes(*note)

    async def was_sent(self, key: str, caller: Caller) -> bool:
        """Whether the write has a mark that was not taken back."""
        writes = (write for checkpoint in await self._checkpoints(caller) for write in checkpoint.pending_writes or ())
        return bool(sum(value[1] for _, channel, value in writes if channel == _CHANNEL and value[0] == key) > 0)

    async def _checkpoints(self, caller: Caller) -> Sequence[CheckpointTuple]:
        """The checkpoints from which the call may have run before."""
        saver = self.saver
        if self.step:
            found = await self._saved(self.step, caller)
            if found is None or found.metadata.get("source") == "loop":  # Not a fork or an edit of an earlier one.
                return [found] if found else []
        thread: RunnableConfig = {"configurable": {"thread_id": self.thread}}
        if caller.is_async:
            return [each async for each in saver.alist(thread, limit=_CHECKPOINTS_BACK)]
        return list(saver.list(thread, limit=_CHECKPOINTS_BACK))

    async def _saved(self, step: RunnableConfig, caller: Caller) -> CheckpointTuple | None:
        """Wait until the step's checkpoint is saved, since a crash that lost it would lose its marks too."""
        deadline = time.monotonic() + (_SAVE_SECONDS if self.is_being_saved else 0)
        while True:
            found = await self.saver.aget_tuple(step) if caller.is_async else self.saver.get_tuple(step)
            if found or time.monotonic() >= deadline:
                return found
            await caller.block(time.sleep, 0.01)
