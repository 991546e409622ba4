"""Store the JSON values that LangGraph's MessagePack cannot hold.

These unsupported values are integers past 64 bits, strings with lone surrogates, and deeply nested containers.
"""

import copy
import dataclasses
import json
import operator
import re
from collections.abc import Callable
from typing import Any

import ormsgpack
from langgraph.checkpoint.serde.jsonplus import EXT_CONSTRUCTOR_SINGLE_ARG
from langgraph.types import Send
from pydantic import BaseModel

MAX_DEPTH = 100
"""MessagePack and pydantic each stop at about 250 levels."""
JSON_LOADS = ("json", "loads")

_MARK = "\ufdd1"
"""A Unicode noncharacter that starts an encoded value.

The next letter gives its kind: `s`tring, `i`nteger or `j`son.
"""
_SURROGATE = re.compile("[\ud800-\udfff]")
_UNSAFE = re.compile(f"[\ud800-\udfff{_MARK}]")
_ESCAPED = re.compile(f"{_MARK}([0-9a-f]{{4}})")


def encode(value: Any) -> Any:
    """Replace each unsupported part with a string that `decode` reads back. With none, return the same object."""
    return _replace(value, _to_string)


def decode(value: Any) -> Any:
    """Restore the parts that `encode` replaced."""
    return _replace(value, _from_string)


def for_any_checkpointer(value: Any) -> Any:
    """Replace each part that is too large or too deep with a call of `json.loads`, which LangGraph makes on reading."""

    def to_call(part: Any) -> Any:
        if _cannot_be_packed(part):
            return ormsgpack.Ext(EXT_CONSTRUCTOR_SINGLE_ARG, ormsgpack.packb([*JSON_LOADS, json.dumps(part)]))
        return part

    return _replace(value, to_call)


def as_text(value: Any) -> Any:
    """Replace each part that is too large or too deep with its JSON text. This is not reversed on reading."""
    return _replace(value, lambda part: json.dumps(part) if _cannot_be_packed(part) else part)


def _cannot_be_packed(part: Any) -> bool:
    """For a part from `_replace`, which passes on a container only if it is nested too deep."""
    return isinstance(part, dict | list | tuple) or _is_too_large(part)


def _is_too_large(value: Any) -> bool:
    return type(value) is int and not -(2**63) <= value < 2**64


def _to_string(part: Any) -> Any:
    if type(part) is str:
        is_plain = part.isascii() or not (part.startswith(_MARK) or _SURROGATE.search(part))
        return part if is_plain else f"{_MARK}s{_escape(part)}"
    if isinstance(part, dict | list | tuple):
        return f"{_MARK}j{_escape(json.dumps(part, ensure_ascii=False))}"
    # In hexadecimal, since Python limits the digits of a decimal number.
    return f"{_MARK}i{part:x}" if _is_too_large(part) else part


def _from_string(part: Any) -> Any:
    if type(part) is not str or not part.startswith(_MARK):
        return part
    kind, text = part[1], _ESCAPED.sub(lambda found: chr(int(found[1], 16)), part[2:])
    try:
        return int(text, 16) if kind == "i" else json.loads(text) if kind == "j" else text
    except ValueError:  # Redaction has changed the text, so it no longer parses.
        return text


def _escape(text: str) -> str:
    return _UNSAFE.sub(lambda found: f"{_MARK}{ord(found[0]):04x}", text)


def _replace(value: Any, change: Callable[[Any], Any], depth: int = 0) -> Any:
    """Apply `change` to each string and integer, and to what is nested too deep. Only what changes is copied."""
    kind, depth = type(value), depth + 1
    if kind is str or kind is int:
        return change(value)
    if value is None or kind is bool or kind is float or kind is bytes:
        return value
    if isinstance(value, dict | list | tuple) and depth > MAX_DEPTH:
        return change(value)
    if isinstance(value, dict):
        changed, pairs = False, []
        for key, item in value.items():
            pairs.append(pair := (_replace(key, change), _replace(item, change, depth)))
            changed = changed or pair[0] is not key or pair[1] is not item
        return dict(pairs) if changed else value
    if isinstance(value, list | tuple):
        items = [_replace(item, change, depth) for item in value]
        if all(map(operator.is_, items, value)):
            return value
        return items if isinstance(value, list) else getattr(value, "_make", tuple)(items)
    fields = _fields(value)
    changes = {name: new for name, old in fields.items() if (new := _replace(old, change, depth)) is not old}
    if not changes:
        return value
    if isinstance(value, BaseModel):
        return value.model_copy(update=changes)
    value = copy.copy(value)
    for name, new in changes.items():
        object.__setattr__(value, name, new)  # It may be frozen.
    return value


def _fields(value: Any) -> dict[str, Any]:
    """Return the fields that LangGraph saves of a message, an interrupt, a command, or a class of the user's own."""
    if isinstance(value, BaseModel):
        return {**value.__dict__, **(value.__pydantic_extra__ or {})}
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {"arg": value.arg} if isinstance(value, Send) else {}
