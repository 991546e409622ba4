"""Serialising a thread's values so that its storage grows in line with its length.

Every checkpoint holds the whole conversation, and most of it is in the checkpoint before. So the items of a growing
collection are stored once each, as *parts* under their digests, and the value names them. Long runs of digests are
parts too, which keeps a value small however many items it has.
"""

import hashlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.base import SerializerProtocol

from pegboard.redaction.secrets import Whose
from pegboard.store import msgpack_limits
from pegboard.store.msgpack_redaction import redact_packed
from pegboard.tools.tool import Json

_DIGEST_BYTES = 12
_BLOCK_BYTES = 16 * _DIGEST_BYTES
_BLOCK = "digests"
"""The type of a part that is a run of digests."""
_ENCODED = "+odd"
"""Ends the type of a value that `msgpack_limits` has encoded."""
_SPLIT = "split:"
"""Begins the type of a value whose collections are stored apart."""
_LARGEST_INLINE = 400
"""The characters that a collection of strings may have before it is stored apart."""


class _Part(NamedTuple):
    digest: bytes
    snapshot: object = None
    """For a message, its class and a copy of its fields, since middleware edits messages in place."""


Parts = dict[Hashable, _Part]
"""Parts that are in the store: a message by its id, and anything else by its value."""
Fetch = Callable[[Sequence[bytes]], Iterable[Any]]
"""Reads the rows of the parts with these digests."""


class Packer:
    """Serialises values for one commit, free of a user's secrets. `known` holds the parts that need no new row."""

    def __init__(self, serde: SerializerProtocol, user: Whose, known: Parts) -> None:
        self._serde, self._user, self._known = serde, user, known
        self.new: list[Json] = []
        """The columns of each part that has to be stored."""
        self.used: Parts = {}
        """The parts that the values name, which are the `known` of the next commit."""

    def checkpoint(self, checkpoint: Json) -> Json:
        """The `type` and `value` columns of a checkpoint."""
        collections: list[Any] = []
        values = {
            channel: self._split(channel, value, ["channel_values", channel], collections)
            for channel, value in checkpoint["channel_values"].items()
        }
        return self._columns({**checkpoint, "channel_values": values}, collections)

    def write(self, channel: str, value: Any) -> Json:
        """The `type` and `value` columns of what a task wrote to a channel."""
        if type(value) is list and len(value) <= 4:  # A step's new messages. Rows of their own would save nothing.
            return self._dump(value)
        collections: list[Any] = []
        return self._columns(self._split(channel, value, [], collections), collections)

    def _columns(self, rest: Any, collections: list[Any]) -> Json:
        if not collections:
            return self._dump(rest)
        columns = self._dump({"rest": rest, "pegboard_parts": collections})
        return columns | {"type": _SPLIT + columns["type"]}

    def _split(self, channel: str, value: Any, path: list[str], collections: list[Any]) -> Any:
        """Empty the collections that grow with a thread, and add each one's path and digests to `collections`."""
        if _are_messages(value):
            collections.append([path, self._levels(map(self._message_digest, value))])
            return []
        # Only the agent's own state: in anyone else's, one string may be what shows that the next is a password.
        if not (channel.startswith("pegboard_") and type(value) is dict):
            return value
        rest = dict(value)
        for key, field in value.items():
            if _are_many_strings(field):
                items = field.items() if type(field) is dict else field
                collections.append([[*path, key], self._levels(map(self._digest, items))])
                rest[key] = type(field)()
        return rest

    def _levels(self, digests: Iterable[bytes]) -> list[bytes]:
        """The last few digests; then the last few digests of the full blocks before those; and so on up."""
        joined = b"".join(digests)
        whole = len(joined) - len(joined) % _BLOCK_BYTES
        blocks = (joined[start : start + _BLOCK_BYTES] for start in range(0, whole, _BLOCK_BYTES))
        return [joined[whole:], *(self._levels(map(self._digest, blocks)) if whole else ())]

    def _digest(self, item: str | tuple[str, str] | bytes) -> bytes:
        if not (part := self._known.get(item)):
            part = _Part(self._add({"type": _BLOCK, "value": item} if isinstance(item, bytes) else self._dump(item)))
        self.used[item] = part
        return part.digest

    def _message_digest(self, message: BaseMessage) -> bytes:
        key, fields = (message.id,), _fields(message)
        part = self._known.get(key)
        if not part or part.snapshot != (type(message), fields):
            part = _Part(self._add(self._dump(message)), (type(message), _snapshot(fields)))
        self.used[key] = part
        return part.digest

    def _add(self, columns: Json) -> bytes:
        digest = hashlib.sha256(columns["value"]).digest()[:_DIGEST_BYTES]
        self.new.append({"digest": digest, **columns})
        return digest

    def _dump(self, value: Any) -> Json:
        encoded = msgpack_limits.encode(value)
        type, data = self._serde.dumps_typed(encoded)
        return {"type": type if encoded is value else type + _ENCODED, "value": redact_packed(type, data, self._user)}


class Unpacker(NamedTuple):
    """Reads what a `Packer` wrote. It raises `ValueError` for a damaged value, and `KeyError` for a missing part."""

    serde: SerializerProtocol
    fetch: Fetch

    def checkpoint(self, row: Any) -> Any:
        """The checkpoint in a row's `type` and `value`."""
        checkpoint = self.value(row)
        for channel, digests in checkpoint.pop("message_lists", {}).items():  # As version 1 of the store has them.
            checkpoint["channel_values"][channel] = self._items([digests])
        return checkpoint

    def value(self, row: Any) -> Any:
        """The value in a row's `type` and `value`."""
        value = self.serde.loads_typed((row.type.removeprefix(_SPLIT).removesuffix(_ENCODED), row.value))
        value = msgpack_limits.decode(value) if row.type.endswith(_ENCODED) else value
        if not row.type.startswith(_SPLIT):
            return value
        whole = value["rest"]
        for path, levels in value["pegboard_parts"]:
            emptied = whole
            for key in path:
                emptied = emptied[key]
            (emptied.update if isinstance(emptied, dict) else emptied.extend)(self._items(levels))
        return whole

    def _items(self, levels: list[bytes]) -> list[Any]:
        digests = levels[-1]
        for lower in reversed(levels[:-1]):
            digests = b"".join(row.value for row in self._rows(digests)) + lower
        return list(map(self.value, self._rows(digests)))

    def _rows(self, joined: bytes) -> list[Any]:
        digests = [joined[start : start + _DIGEST_BYTES] for start in range(0, len(joined), _DIGEST_BYTES)]
        found = {row.digest: row for row in self.fetch(digests)}
        return [found[digest] for digest in digests]


def _all_are(kind: type, items: Iterable[Any]) -> bool:
    return set(map(type, items)) == {kind}


def _are_messages(value: Any) -> bool:
    return type(value) is list and bool(value) and all(issubclass(kind, BaseMessage) for kind in set(map(type, value)))


def _are_many_strings(value: Any) -> bool:
    """Whether this is a list of strings, or a dict from strings to strings, that is too large to store inline."""
    if type(value) is dict and _all_are(str, value):
        value = value.values()
    elif type(value) is not list:
        return False
    return _all_are(str, value) and sum(map(len, value)) > _LARGEST_INLINE


def _fields(message: BaseMessage) -> Json:
    return {**message.__dict__, **message.__pydantic_extra__} if message.__pydantic_extra__ else message.__dict__


def _snapshot(value: Any, depth: int = 0) -> Any:
    """Copy plain data, for comparing later. Any other object, such as an array, will always count as changed."""
    if type(value) is dict and depth < msgpack_limits.MAX_DEPTH:
        return {key: _snapshot(item, depth + 1) for key, item in value.items()}
    if type(value) is list and depth < msgpack_limits.MAX_DEPTH:
        return [_snapshot(item, depth + 1) for item in value]
    return value if value is None or isinstance(value, str | int | float | bytes) else _NeverEqual()


class _NeverEqual:
    def __eq__(self, other: object) -> bool:
        return False
