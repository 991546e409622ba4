"""LangGraph's checkpoints, in the store. `packing` turns their values into columns."""

import asyncio
import contextlib
import copy
import itertools
import secrets
import threading
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from concurrent import futures
from typing import Any, NamedTuple, Self

import sqlalchemy as sa
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_id,
    get_serializable_checkpoint_metadata,
)

from pegboard.errors import StoreError
from pegboard.redaction.secrets import EVERYONE, Whose, redact_keeping_names
from pegboard.store import schema
from pegboard.store.leases import Lease
from pegboard.store.packing import Packer, Parts, Unpacker
from pegboard.store.schema import checkpoints, messages
from pegboard.store.store import Store
from pegboard.store.thread_pool import in_pool
from pegboard.tools.tool import Json

_CACHED_RUNS = 128
_PAGE = 500
_GROUP_COMMIT_SECONDS = 0.01
"""How long a task's writes wait to be committed along with the next checkpoint, which halves the syncs to disk."""

_IN_NAMESPACE = checkpoints.select().where(
    *(checkpoints.c[name] == sa.bindparam(name) for name in ("thread", "namespace"))
)
_ORDER = checkpoints.c["sequence", "id"]
_NEWEST_FIRST = [column.desc() for column in _ORDER]
_LATEST = _IN_NAMESPACE.order_by(*_NEWEST_FIRST).limit(1)
_LAST_SEQUENCE = _LATEST.with_only_columns(checkpoints.c.sequence)
_BY_ID = _IN_NAMESPACE.where(checkpoints.c.id == sa.bindparam("id"))
_EXISTS = _IN_NAMESPACE.with_only_columns(checkpoints.c.id).where(checkpoints.c.id == sa.bindparam("parent_id"))
_PARTS = sa.select(messages.c.digest, messages.c.type, messages.c.value).where(
    messages.c.thread == sa.bindparam("thread"), messages.c.digest.in_(sa.bindparam("digests", expanding=True))
)
_WRITES = (
    sa.select(*schema.writes.c["task_id", "channel", "type", "value"])
    .where(*(schema.writes.c[name] == sa.bindparam(name) for name in ("thread", "namespace", "checkpoint_id")))
    .order_by(*schema.writes.c["task_path", "task_id", "position"])
)


def checkpointer(store: Store) -> BaseCheckpointSaver[str]:
    """Return a LangGraph checkpointer that saves to this store.

    It serves `invoke` and `ainvoke` alike, on any thread or event loop, and removes known secrets from what it saves.
    """
    return StoreSaver(store)


class _PendingWrites(NamedTuple):
    """A task's writes, on their way to disk. LangGraph usually sends them just ahead of the step's checkpoint."""

    rows: list[Json]
    parts: list[Json]
    wait_seconds: float
    saved: futures.Future[None]


class _LatestCheckpoint(NamedTuple):
    """What is cached of a run's latest checkpoint: its stored parts, and the writes that await the next one."""

    parts: Parts
    pending_writes: list[_PendingWrites]
    user: Whose = EVERYONE


class StoreSaver(BaseCheckpointSaver[str]):
    """LangGraph's checkpointer interface over a `Store`. `BaseCheckpointSaver` documents the inherited methods."""

    def __init__(self, store: Store) -> None:
        super().__init__()
        self.store = store
        self._latest: dict[tuple[str, str, str | None], _LatestCheckpoint] = {}
        self._lock = threading.Lock()
        self._lease: Lease | None = None
        self._user: Whose = EVERYONE
        database = store.database
        self._statements = {
            "part": database.insert(messages).on_conflict_do_nothing(),
            "checkpoint": database.upsert(checkpoints, keep=["sequence"]),
            # A task's output is written once. Its error, interrupt and resume, at negative positions, are replaced.
            "write": database.upsert(schema.writes, where=schema.writes.c.position < sa.literal_column("0")),
        }

    def for_turn(self, lease: Lease, user: Whose) -> Self:
        """Return a copy for one turn, which saves only while it holds the lease, and removes this user's secrets."""
        saver = copy.copy(self)
        saver._lease, saver._user = lease, user
        return saver

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        thread, namespace = _thread_and_namespace(config)
        parent_id = get_checkpoint_id(config)
        row: Json = {"thread": thread, "namespace": namespace, "id": checkpoint["id"], "parent_id": parent_id}
        # A new input looks the owner up again, since the thread may have been claimed since its last run.
        user = self._user_of(config, cached=metadata.get("source") == "loop")
        row["metadata"] = redact_keeping_names(get_serializable_checkpoint_metadata(config, metadata), user)
        with self._lock:
            known, pending_writes, _ = self._latest.pop((thread, namespace, parent_id), _LatestCheckpoint({}, []))
        packed = self._pack(checkpoint, user, known)
        pending_writes = [pending for pending in pending_writes if pending.saved.set_running_or_notify_cancel()]
        written = [row for pending in pending_writes for row in pending.rows]
        parts_of_writes = [part for pending in pending_writes for part in pending.parts]

        def save(connection: sa.Connection) -> Parts:
            if self._lease:
                self._lease.fence(connection)
            # If the thread was deleted during this run, so were its parts, and all must be stored again.
            thread_was_deleted = known and not connection.execute(_EXISTS, row).all()
            value, packer = self._pack(checkpoint, user, {}) if thread_was_deleted else packed
            # Always above the namespace's last. Using the clock also orders a listing that spans several threads.
            sequence = max((connection.scalar(_LAST_SEQUENCE, row) or 0) + 1, time.time_ns() // 1000)
            parts = [*parts_of_writes, *({"thread": thread, **part} for part in packer.new)]
            self._insert(connection, write=written, part=parts, checkpoint=[row | value | {"sequence": sequence}])
            return packer.used

        try:
            saved = self.store.database.write(save)
        except BaseException as error:
            for pending in pending_writes:
                pending.saved.set_exception(error)
            raise
        for pending in pending_writes:
            pending.saved.set_result(None)
        with self._lock:
            self._latest[thread, namespace, checkpoint["id"]] = _LatestCheckpoint(saved, [], user)
            if len(self._latest) > _CACHED_RUNS:
                del self._latest[next(iter(self._latest))]
        return _config(thread, namespace, checkpoint["id"])

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        pending = self._queue_writes(config, writes, task_id, task_path, self._user_of(config))
        futures.wait([pending.saved], pending.wait_seconds)
        self._ensure_saved(pending)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        thread, namespace = _thread_and_namespace(config)
        id = get_checkpoint_id(config)
        rows = self.store.database.rows(_BY_ID if id else _LATEST, {"thread": thread, "namespace": namespace, "id": id})
        return self._unpack(rows[0]) if rows else None

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        given = config.get("configurable", {}) if config else {}
        query = checkpoints.select().order_by(*_NEWEST_FIRST)
        for column, key in [("thread", "thread_id"), ("namespace", "checkpoint_ns")]:
            if given.get(key) is not None:
                query = query.where(checkpoints.c[column] == str(given[key]))
        if given.get("checkpoint_id"):
            query = query.where(checkpoints.c.id == given["checkpoint_id"])
        if before and (id := get_checkpoint_id(before)):
            query = query.where(self._is_before(id, given.get("thread_id", before["configurable"].get("thread_id"))))
        rows = self._pages(query, limit if not filter else None)
        wanted = (row for row in rows if all(row.metadata.get(key) == value for key, value in (filter or {}).items()))
        return map(self._unpack, itertools.islice(wanted, limit))

    def delete_thread(self, thread_id: str) -> None:
        self.store.threads.delete(thread_id)

    def get_next_version(self, current: str | None, channel: None) -> str:
        # The random part keeps the versions of two forks apart.
        number = 0 if current is None else int(str(current).partition(".")[0])
        return f"{number + 1:010}.{secrets.token_hex(4)}"

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await in_pool(self.put, config, checkpoint, metadata, new_versions)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        user = self._user if self._lease else await in_pool(self._user_of, config)
        pending = self._queue_writes(config, writes, task_id, task_path, user)
        try:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(asyncio.shield(asyncio.wrap_future(pending.saved)), pending.wait_seconds)
        finally:
            if not pending.saved.done():
                await in_pool(self._ensure_saved, pending)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await in_pool(self.get_tuple, config)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        found = self.list(config, filter=filter, before=before, limit=limit)
        while each := await in_pool(next, found, None):
            yield each

    async def adelete_thread(self, thread_id: str) -> None:
        await in_pool(self.delete_thread, thread_id)

    def _queue_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str, user: Whose
    ) -> _PendingWrites:
        """Serialise a task's writes, and queue them for the next checkpoint's commit if one is expected.

        None is expected after an error or an interrupt. Either way, the caller must follow with `_ensure_saved`.
        """
        thread, namespace, id = *_thread_and_namespace(config), get_checkpoint_id(config)
        task = {"thread": thread, "namespace": namespace, "checkpoint_id": id, "task_id": task_id}
        task["task_path"] = task_path
        latest = self._latest.get((thread, namespace, id))
        packer = Packer(self.serde, user, latest.parts if latest else {})
        rows = [
            {**task, "position": WRITES_IDX_MAP.get(channel, n), "channel": channel, **packer.write(channel, value)}
            for n, (channel, value) in enumerate(writes)
        ]
        parts = [{"thread": thread, **part} for part in packer.new]
        with self._lock:
            latest = self._latest.get((thread, namespace, id))
            if latest and not any(channel in WRITES_IDX_MAP for channel, _ in writes):
                pending = _PendingWrites(rows, parts, _GROUP_COMMIT_SECONDS, futures.Future())
                latest.pending_writes.append(pending)
                return pending
        return _PendingWrites(rows, parts, 0, futures.Future())

    def _ensure_saved(self, pending: _PendingWrites) -> None:
        """Wait for the checkpoint that took these writes, or commit them alone if none did."""

        def save(connection: sa.Connection) -> None:
            if self._lease:
                self._lease.fence(connection)
            self._insert(connection, write=pending.rows, part=pending.parts)

        # Cancelling succeeds only if no checkpoint has taken these writes.
        if not pending.saved.cancel():
            pending.saved.result()
        elif pending.rows:
            self.store.database.write(save)

    def _user_of(self, config: RunnableConfig, *, cached: bool = True) -> Whose:
        if self._lease:
            return self._user
        thread, namespace = _thread_and_namespace(config)
        if cached and (latest := self._latest.get((thread, namespace, get_checkpoint_id(config)))):
            return latest.user
        return listed.user if (listed := self.store.threads.get(thread)) else EVERYONE

    def _insert(self, connection: sa.Connection, **rows_by_kind: Sequence[Json]) -> None:
        for kind, rows in rows_by_kind.items():
            if rows:
                connection.execute(self._statements[kind], rows)

    def _pack(self, checkpoint: Checkpoint, user: Whose, known: Parts) -> tuple[Json, Packer]:
        packer = Packer(self.serde, user, known)
        return packer.checkpoint(dict(checkpoint)), packer

    def _unpack(self, row: Any) -> CheckpointTuple:
        def fetch(digests: Sequence[bytes]) -> Iterator[Any]:
            for start in range(0, len(digests), _PAGE):
                wanted = {"thread": row.thread, "digests": digests[start : start + _PAGE]}
                yield from self.store.database.rows(_PARTS, wanted)

        unpacker = Unpacker(self.serde, fetch)
        key = {"thread": row.thread, "namespace": row.namespace, "checkpoint_id": row.id}
        try:
            checkpoint = unpacker.checkpoint(row)
            writes = [(w.task_id, w.channel, unpacker.value(w)) for w in self.store.database.rows(_WRITES, key)]
        except (ValueError, KeyError) as error:
            raise StoreError(f"A checkpoint in the store at {self.store} is damaged. Start a new thread.") from error
        parent = _config(row.thread, row.namespace, row.parent_id) if row.parent_id else None
        return CheckpointTuple(_config(row.thread, row.namespace, row.id), checkpoint, row.metadata, parent, writes)

    def _is_before(self, id: str, thread: object) -> sa.ColumnElement[bool]:
        """Return the condition for checkpoints saved before this one.

        An id that is not stored is compared as a time.
        """
        query = sa.select(*_ORDER).where(checkpoints.c.thread == str(thread), checkpoints.c.id == id)
        found = self.store.database.rows(query)
        return _earlier_than(found[0]) if found else checkpoints.c.id < id

    def _pages(self, query: sa.Select[Any], limit: int | None) -> Iterator[Any]:
        """Yield a query's rows, reading a page at a time so that no connection is held while the caller works."""
        size, page = min(limit or _PAGE, _PAGE), query
        while True:
            rows = self.store.database.rows(page.limit(size))
            yield from rows
            if len(rows) < size:
                return
            page = query.where(_earlier_than(rows[-1]))


def _earlier_than(row: Any) -> sa.ColumnElement[bool]:
    return sa.tuple_(*_ORDER) < (row.sequence, row.id)


def _thread_and_namespace(config: RunnableConfig) -> tuple[str, str]:
    return str(config["configurable"]["thread_id"]), config["configurable"].get("checkpoint_ns", "")


def _config(thread: str, namespace: str, id: str | None) -> RunnableConfig:
    return {"configurable": {"thread_id": thread, "checkpoint_ns": namespace, "checkpoint_id": id}}
