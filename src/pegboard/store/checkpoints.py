"""LangGraph's checkpoints, in the store.

A checkpoint names its messages by digest and each message is stored once. Otherwise a thread would be serialised, and
kept, whole at every step.
"""

import asyncio
import contextlib
import copy
import hashlib
import itertools
import secrets
import threading
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from concurrent import futures
from typing import Any, NamedTuple, Self

import sqlalchemy as sa
from langchain_core.messages import BaseMessage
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
from pegboard.store import msgpack_limits, schema
from pegboard.store.leases import Lease
from pegboard.store.msgpack_redaction import redact_packed
from pegboard.store.schema import checkpoints, messages
from pegboard.store.store import Store
from pegboard.store.thread_pool import in_pool
from pegboard.tools.tool import Json

_DIGEST_BYTES = 12
_REMEMBERED_RUNS = 128
_PAGE = 500
_ENCODED = "+odd"
"""Ends the type of a value that `msgpack_limits` has encoded."""
_SHARE_SECONDS = 0.01
"""How long a task's output waits to share the checkpoint's commit, which halves the syncs to disk."""

_IN_PLACE = checkpoints.select().where(*(checkpoints.c[name] == sa.bindparam(name) for name in ("thread", "namespace")))
_ORDER = checkpoints.c["sequence", "id"]
_NEWEST_FIRST = [column.desc() for column in _ORDER]
_LATEST = _IN_PLACE.order_by(*_NEWEST_FIRST).limit(1)
_LAST_SEQUENCE = _LATEST.with_only_columns(checkpoints.c.sequence)
_BY_ID = _IN_PLACE.where(checkpoints.c.id == sa.bindparam("id"))
_EXISTS = _IN_PLACE.with_only_columns(checkpoints.c.id).where(checkpoints.c.id == sa.bindparam("parent_id"))
_MESSAGES = sa.select(messages.c.digest, messages.c.type, messages.c.value).where(
    messages.c.thread == sa.bindparam("thread"), messages.c.digest.in_(sa.bindparam("digests", expanding=True))
)
_WRITES = (
    sa.select(*schema.writes.c["task_id", "channel", "type", "value"])
    .where(*(schema.writes.c[name] == sa.bindparam(name) for name in ("thread", "namespace", "checkpoint_id")))
    .order_by(*schema.writes.c["task_path", "task_id", "position"])
)


def checkpointer(store: Store) -> BaseCheckpointSaver[str]:
    """A checkpointer for `invoke` and `ainvoke` alike, on any thread or event loop."""
    return StoreSaver(store)


class _Saved(NamedTuple):
    """A message as it was when it was stored. The fields are a copy, since middleware edits messages in place."""

    kind: type
    fields: Json
    digest: bytes


class _Output(NamedTuple):
    """What a task wrote. LangGraph sends it in the background, usually just ahead of the step's checkpoint."""

    rows: list[Json]
    patience: float
    saved: futures.Future[None]


class _Head(NamedTuple):
    """A recent run's last checkpoint."""

    messages: dict[str | None, _Saved]
    outputs: list[_Output]


class StoreSaver(BaseCheckpointSaver[str]):
    def __init__(self, store: Store) -> None:
        super().__init__()
        self.store = store
        self._heads: dict[tuple[str, str, str | None], _Head] = {}
        self._lock = threading.Lock()
        self._lease: Lease | None = None
        self._user: Whose = EVERYONE
        database = store.database
        self._statements = {
            "message": database.insert(messages).on_conflict_do_nothing(),
            "checkpoint": database.upsert(checkpoints, keep=["sequence"]),
            # A task's output is written once. Its error, interrupt and resume, at negative positions, are replaced.
            "write": database.upsert(schema.writes, where=schema.writes.c.position < sa.literal_column("0")),
        }

    def for_turn(self, lease: Lease, user: Whose) -> Self:
        """This checkpointer, but one that saves only under this lease, and hides this user's secrets."""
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
        thread, namespace = _place(config)
        parent_id = get_checkpoint_id(config)
        row: Json = {"thread": thread, "namespace": namespace, "id": checkpoint["id"], "parent_id": parent_id}
        user = self._user_of(thread)
        row["metadata"] = redact_keeping_names(get_serializable_checkpoint_metadata(config, metadata), user)
        with self._lock:
            known, outputs = self._heads.pop((thread, namespace, parent_id), _Head({}, []))
        packed = self._pack(thread, user, checkpoint, known)
        outputs = [output for output in outputs if output.saved.set_running_or_notify_cancel()]
        written = [row for output in outputs for row in output.rows]

        def save(connection: sa.Connection) -> dict[str | None, _Saved]:
            if self._lease:
                self._lease.fence(connection)
            # If the thread was deleted in the middle of this run, its messages went with it.
            deleted = known and not connection.execute(_EXISTS, row).all()
            value, new, saved = self._pack(thread, user, checkpoint, {}) if deleted else packed
            # The clock only places it among other threads and namespaces, for a listing of several.
            sequence = max((connection.scalar(_LAST_SEQUENCE, row) or 0) + 1, time.time_ns() // 1000)
            whole = row | value | {"sequence": sequence}
            for kind, rows in [("write", written), ("message", new), ("checkpoint", [whole])]:
                if rows:
                    connection.execute(self._statements[kind], rows)
            return saved

        try:
            saved = self.store.database.write(save)
        except BaseException as error:
            for output in outputs:
                output.saved.set_exception(error)
            raise
        for output in outputs:
            output.saved.set_result(None)
        with self._lock:
            self._heads[thread, namespace, checkpoint["id"]] = _Head(saved, [])
            if len(self._heads) > _REMEMBERED_RUNS:
                del self._heads[next(iter(self._heads))]
        return _config(thread, namespace, checkpoint["id"])

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        output = self._offer(config, writes, task_id, task_path, self._user_of(_place(config)[0]))
        futures.wait([output.saved], output.patience)
        self._see_saved(output)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        thread, namespace = _place(config)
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
        user = self._user if self._lease else await in_pool(self._user_of, _place(config)[0])
        output = self._offer(config, writes, task_id, task_path, user)
        try:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(asyncio.shield(asyncio.wrap_future(output.saved)), output.patience)
        finally:
            if not output.saved.done():
                await in_pool(self._see_saved, output)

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

    def _offer(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str, user: Whose
    ) -> _Output:
        """Leave a task's output where the next checkpoint will take it along, if one is to be expected."""
        thread, namespace, id = *_place(config), get_checkpoint_id(config)
        task = {"thread": thread, "namespace": namespace, "checkpoint_id": id, "task_id": task_id}
        task["task_path"] = task_path
        rows = [
            {**task, "position": WRITES_IDX_MAP.get(channel, position), "channel": channel, **self._dump(value, user)}
            for position, (channel, value) in enumerate(writes)
        ]
        with self._lock:
            head = self._heads.get((thread, namespace, id))
            if head and not any(channel in WRITES_IDX_MAP for channel, _ in writes):
                head.outputs.append(output := _Output(rows, _SHARE_SECONDS, futures.Future()))
                return output
        return _Output(rows, 0, futures.Future())

    def _see_saved(self, output: _Output) -> None:
        def save(connection: sa.Connection) -> None:
            if self._lease:
                self._lease.fence(connection)
            connection.execute(self._statements["write"], output.rows)

        # Cancelling succeeds only if no checkpoint has taken the output.
        if not output.saved.cancel():
            output.saved.result()
        elif output.rows:
            self.store.database.write(save)

    def _user_of(self, thread: str) -> Whose:
        if self._lease:
            return self._user
        return listed.user if (listed := self.store.threads.get(thread)) else EVERYONE

    def _dump(self, value: Any, user: Whose) -> Json:
        encoded = msgpack_limits.encode(value)
        type, data = self.serde.dumps_typed(encoded)
        return {"type": type if encoded is value else type + _ENCODED, "value": redact_packed(type, data, user)}

    def _load(self, row: Any) -> Any:
        try:
            value = self.serde.loads_typed((row.type.removesuffix(_ENCODED), row.value))
        except ValueError as error:
            raise self._damaged() from error
        return msgpack_limits.decode(value) if row.type.endswith(_ENCODED) else value

    def _pack(
        self, thread: str, user: Whose, checkpoint: Checkpoint, known: dict[str | None, _Saved]
    ) -> tuple[Json, Sequence[Json], dict[str | None, _Saved]]:
        """The checkpoint's own columns, rows for the messages that are not in `known`, and what is known then."""
        new: list[Json] = []
        saved: dict[str | None, _Saved] = {}

        def digest(message: BaseMessage) -> bytes:
            seen = known.get(message.id)
            if not seen or seen.kind is not type(message) or seen.fields != _fields(message):
                row = self._dump(message, user)
                name = hashlib.sha256(row["value"]).digest()[:_DIGEST_BYTES]
                seen = _Saved(type(message), _snapshot(_fields(message)), name)
                new.append({"thread": thread, "digest": name, **row})
            saved[message.id] = seen
            return seen.digest

        values = dict(checkpoint["channel_values"])
        lists = {name: b"".join(map(digest, values.pop(name))) for name in [*values] if _are_messages(values[name])}
        return self._dump({**checkpoint, "channel_values": values, "message_lists": lists}, user), new, saved

    def _unpack(self, row: Any) -> CheckpointTuple:
        checkpoint = self._load(row)
        for channel, joined in checkpoint.pop("message_lists").items():
            digests = [joined[start : start + _DIGEST_BYTES] for start in range(0, len(joined), _DIGEST_BYTES)]
            found: dict[bytes, Any] = {}
            for start in range(0, len(digests), _PAGE):
                wanted = {"thread": row.thread, "digests": digests[start : start + _PAGE]}
                found |= {each.digest: each for each in self.store.database.rows(_MESSAGES, wanted)}
            if not found.keys() >= set(digests):
                raise self._damaged()
            checkpoint["channel_values"][channel] = [self._load(found[digest]) for digest in digests]
        place = {"thread": row.thread, "namespace": row.namespace, "checkpoint_id": row.id}
        return CheckpointTuple(
            _config(row.thread, row.namespace, row.id),
            checkpoint,
            row.metadata,
            _config(row.thread, row.namespace, row.parent_id) if row.parent_id else None,
            [(each.task_id, each.channel, self._load(each)) for each in self.store.database.rows(_WRITES, place)],
        )

    def _is_before(self, id: str, thread: object) -> sa.ColumnElement[bool]:
        """In the order of saving. An id that names no checkpoint is taken as a time."""
        query = sa.select(*_ORDER).where(checkpoints.c.thread == str(thread), checkpoints.c.id == id)
        found = self.store.database.rows(query)
        return _earlier_than(found[0]) if found else checkpoints.c.id < id

    def _pages(self, query: sa.Select[Any], limit: int | None) -> Iterator[Any]:
        """Rows a page at a time, so that no connection is held while the caller works."""
        size, page = min(limit or _PAGE, _PAGE), query
        while True:
            rows = self.store.database.rows(page.limit(size))
            yield from rows
            if len(rows) < size:
                return
            page = query.where(_earlier_than(rows[-1]))

    def _damaged(self) -> StoreError:
        return StoreError(f"A checkpoint in the store at {self.store} is damaged. Start a new thread.")


def _earlier_than(row: Any) -> sa.ColumnElement[bool]:
    return sa.tuple_(*_ORDER) < (row.sequence, row.id)


def _place(config: RunnableConfig) -> tuple[str, str]:
    return str(config["configurable"]["thread_id"]), config["configurable"].get("checkpoint_ns", "")


def _config(thread: str, namespace: str, id: str | None) -> RunnableConfig:
    return {"configurable": {"thread_id": thread, "checkpoint_ns": namespace, "checkpoint_id": id}}


def _are_messages(value: Any) -> bool:
    return type(value) is list and bool(value) and all(issubclass(kind, BaseMessage) for kind in set(map(type, value)))


def _fields(message: BaseMessage) -> Json:
    return {**message.__dict__, **message.__pydantic_extra__} if message.__pydantic_extra__ else message.__dict__


def _snapshot(value: Any, depth: int = 0) -> Any:
    """A copy of plain data. Any other object, such as an array in an artifact, is given a copy that equals nothing."""
    if type(value) is dict and depth < msgpack_limits.MAX_DEPTH:
        return {key: _snapshot(item, depth + 1) for key, item in value.items()}
    if type(value) is list and depth < msgpack_limits.MAX_DEPTH:
        return [_snapshot(item, depth + 1) for item in value]
    return value if value is None or isinstance(value, str | int | float | bytes) else _Unequal()


class _Unequal:
    def __eq__(self, other: object) -> bool:
        return False
