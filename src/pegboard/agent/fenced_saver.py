"""A wrapper around a checkpointer that stops a turn from saving once it has lost its thread's lease."""

from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any, Self

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)
from ormsgpack import MsgpackEncodeError

from pegboard.agent.stream_parts import INTERRUPT
from pegboard.store.msgpack_limits import JSON_LOADS, for_any_checkpointer
from pegboard.store.thread_pool import in_pool

if TYPE_CHECKING:
    from pegboard.store.leases import Lease

Saver = BaseCheckpointSaver[Any]


class FencedSaver(BaseCheckpointSaver[Any]):
    """Saves through `saver` only while the turn has its lease, and adds `metadata` to each checkpoint.

    Pass no `lease` if the checkpointer checks it itself, as Pegboard's does in the transaction that saves. A value that
    the checkpointer cannot serialise, such as 2**100, is offered again in a form that it can.
    """

    def __init__(self, saver: Saver, lease: "Lease | None", metadata: dict[str, str]) -> None:
        super().__init__(serde=saver.serde)
        self.saver, self._lease, self._metadata = saver, lease, metadata
        self._interrupts: list[str] = []  # A list and not a flag, so that copies from `with_allowlist` share it.

    @property
    def was_interrupted(self) -> bool:
        """Whether the turn has saved an interrupt."""
        return bool(self._interrupts)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        if self._lease:
            self._lease.check()
        try:
            return self.saver.put(config, checkpoint, self._marked(metadata), new_versions)
        except MsgpackEncodeError:
            return self.saver.put(config, for_any_checkpointer(checkpoint), self._marked(metadata), new_versions)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        if self._lease:
            await in_pool(self._lease.check)
        try:
            return await self.saver.aput(config, checkpoint, self._marked(metadata), new_versions)
        except MsgpackEncodeError:
            return await self.saver.aput(config, for_any_checkpointer(checkpoint), self._marked(metadata), new_versions)

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self._note_interrupt(writes, task_id)
        if self._lease:
            self._lease.check()
        try:
            self.saver.put_writes(config, writes, task_id, task_path)
        except MsgpackEncodeError:
            self.saver.put_writes(config, for_any_checkpointer(list(writes)), task_id, task_path)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        self._note_interrupt(writes, task_id)
        if self._lease:
            await in_pool(self._lease.check)
        try:
            await self.saver.aput_writes(config, writes, task_id, task_path)
        except MsgpackEncodeError:
            await self.saver.aput_writes(config, for_any_checkpointer(list(writes)), task_id, task_path)

    def _marked(self, metadata: CheckpointMetadata) -> Any:
        return {**metadata, **self._metadata}

    def _note_interrupt(self, writes: Sequence[tuple[str, Any]], task_id: str) -> None:
        if any(channel == INTERRUPT for channel, _ in writes):
            self._interrupts.append(task_id)

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> Self:
        clone = copy(self)
        clone.saver = self.saver.with_allowlist([*extra_allowlist, JSON_LOADS])
        return clone

    # The remaining methods only read, so they need no lease.

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self.saver.get_next_version(current, channel)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self.saver.get_tuple(config)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self.saver.aget_tuple(config)

    def get_delta_channel_history(self, **query: Any) -> Any:
        return self.saver.get_delta_channel_history(**query)

    async def aget_delta_channel_history(self, **query: Any) -> Any:
        return await self.saver.aget_delta_channel_history(**query)

    def get_transcript(self, **query: Any) -> Any:
        return self.saver.get_transcript(**query)

    async def aget_transcript(self, **query: Any) -> Any:
        return await self.saver.aget_transcript(**query)

    def alist(self, config: RunnableConfig | None, **query: Any) -> AsyncIterator[CheckpointTuple]:
        return self.saver.alist(config, **query)

    def list(self, config: RunnableConfig | None, **query: Any) -> Iterator[CheckpointTuple]:
        return self.saver.list(config, **query)
