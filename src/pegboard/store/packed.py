"""Removing secrets from a value that LangGraph has serialised, whatever classes it was made of.

The names of modules, classes and fields are left alone: with a password such as `langchain`, nothing would load.
"""

import re
from typing import Any

import ormsgpack

from pegboard.config.secrets import redact

_OPTIONS = ormsgpack.OPT_NON_STR_KEYS
_FIELD = re.compile(r"[a-z_:]+")
_STRUCTURAL = ("type", "role", "updated_channels")


def redact_packed(type: str, data: bytes) -> bytes:
    # MessagePack holds strings as plain UTF-8, so one look at the bytes clears nearly every value.
    text = data.decode(errors="surrogateescape")
    if (clean := redact(text)) == text:
        return data
    if type != "msgpack":
        return clean.encode(errors="surrogateescape")
    return ormsgpack.packb(_redact(_unpack(data)), option=_OPTIONS)


def _unpack(data: bytes) -> Any:
    return ormsgpack.unpackb(data, ext_hook=_redact_object, option=_OPTIONS)


def _redact_object(code: int, data: bytes) -> ormsgpack.Ext:
    """LangGraph packs an object as an extension type that holds MessagePack in turn."""
    match value := _unpack(data):
        case [str(module), str(name), *rest] if rest and f"{module}_{name}".replace(".", "_").isidentifier():
            value = [module, name, *_redact(rest)]
        case _:
            value = _redact(value)
    return ormsgpack.Ext(code, ormsgpack.packb(value, option=_OPTIONS))


def _redact(value: Any) -> Any:
    match value:
        case str():
            return redact(value)
        case bytes():
            return redact_packed("bytes", value)
        case list():
            return [_redact(item) for item in value]
        case dict():
            return {
                key if _is_name(key) else _redact(key): item if key in _STRUCTURAL and _is_name(item) else _redact(item)
                for key, item in value.items()
            }
    return value


def _is_name(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_name, value))
    return isinstance(value, str) and bool(_FIELD.fullmatch(value))
