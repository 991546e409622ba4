"""Removing secrets from a value that LangGraph has serialised, whatever classes it was made of.

The names of modules, classes and fields are left alone, or nothing would load.
"""

from functools import partial
from typing import Any

import ormsgpack

from pegboard.redaction.redactor import Redactor
from pegboard.redaction.secrets import EVERYONE, Whose, redactor_for

_OPTIONS = ormsgpack.OPT_NON_STR_KEYS


def redact_packed(type: str, data: bytes, user: Whose = EVERYONE) -> bytes:
    """Remove secrets from the output of LangGraph's `dumps_typed`. Data with no secret is returned unchanged."""
    # MessagePack holds strings as plain UTF-8, so most values are found to be clean without unpacking them.
    if not (redactor := redactor_for(data.decode(errors="surrogateescape"), user)):
        return data
    if type != "msgpack":
        clean: bytes = redactor.data(data)
        return clean
    return ormsgpack.packb(redactor.record(_unpack(redactor, data)), option=_OPTIONS)


def _unpack(redactor: Redactor, data: bytes) -> Any:
    return ormsgpack.unpackb(data, ext_hook=partial(_redact_object, redactor), option=_OPTIONS)


def _redact_object(redactor: Redactor, code: int, data: bytes) -> ormsgpack.Ext:
    """Redact one object. LangGraph packs each as an extension type, whose payload is MessagePack too."""
    match value := _unpack(redactor, data):
        case [str(module), str(name), fields, *rest] if f"{module}_{name}".replace(".", "_").isidentifier():
            # A string after the fields is a method's name, and must stay.
            rest = [each if isinstance(each, str) else redactor.record(each) for each in rest]
            value = [module, name, redactor.record(fields), *rest]
        case _:
            value = redactor.record(value)
    return ormsgpack.Ext(code, ormsgpack.packb(value, option=_OPTIONS))
