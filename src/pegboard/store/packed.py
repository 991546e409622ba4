"""Removing secrets from a value that LangGraph has serialised, whatever classes it was made of."""

from typing import Any

import ormsgpack

from pegboard.config.secrets import redact


def redact_packed(type: str, data: bytes) -> bytes:
    # MessagePack holds strings as plain UTF-8, so one look at the bytes clears nearly every value.
    text = data.decode(errors="surrogateescape")
    if (clean := redact(text)) == text:
        return data
    return _repack(data) if type == "msgpack" else clean.encode(errors="surrogateescape")


def _repack(data: bytes) -> bytes:
    # LangGraph packs each object as an extension type that holds MessagePack in turn.
    options = ormsgpack.OPT_NON_STR_KEYS
    value = ormsgpack.unpackb(data, ext_hook=lambda code, inner: ormsgpack.Ext(code, _repack(inner)), option=options)
    return ormsgpack.packb(_redact(value), option=options)


def _redact(value: Any) -> Any:
    match value:
        case str():
            return redact(value)
        case bytes():
            return redact_packed("bytes", value)
        case list():
            return [_redact(item) for item in value]
        case dict():
            return {_redact(key): _redact(item) for key, item in value.items()}
    return value
