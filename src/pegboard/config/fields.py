"""Typed access to the values of one server entry."""

import math
import os
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from pegboard.config import dialects
from pegboard.config.dialects import Dialect
from pegboard.errors import ConfigError
from pegboard.redaction.secrets import redact


class EntryError(ConfigError):
    """A mistake in one entry. `server` and `key` let the reader of a file find its line."""

    server: str
    key: str | None
    cause: str


class Fields:
    """The raw values of one entry, with methods that check their types.

    Each method raises `EntryError` for a wrong value. No message repeats a value that could be a secret.
    """

    def __init__(self, name: str, raw: Any, source: str | None, dialect: Dialect | None) -> None:
        self.name, self.source = name, source
        if not isinstance(raw, Mapping):
            raise self.error(None, f'is {kind_of(raw)}; it should be like {{"command": ...}} or {{"url": ...}}.')
        self.raw = dialects.flattened({str(key): value for key, value in raw.items() if value is not None})
        self.dialect = dialect or dialects.dialect_of(self.raw)

    def error(self, key: str | None, cause: str) -> EntryError:
        """Return an error about `key`. `cause` completes a sentence that begins with the server's name."""
        error = EntryError(redact(f"Server {self.name!r}{f' in {self.source}' if self.source else ''} {cause}"))
        error.server, error.key, error.cause = self.name, key, redact(cause)
        return error

    def wrong_type(self, key: str, wanted: str, value: Any) -> EntryError:
        """Return an error that says what kind of value `key` has, and what it takes."""
        return self.error(key, f"has {kind_of(value)} in {key!r}, which takes {wanted}.")

    def keys_for(self, own_key: str) -> list[str]:
        """Return the keys in this entry that mean `own_key`, with Pegboard's own spelling first."""
        keys = [key for key in self.raw if dialects.SYNONYMS.get(key, key) == own_key]
        return sorted(keys, key=lambda key: key != own_key)

    def text(self, key: str, value: Any) -> str:
        """Return a value from under `key` as text, with the client's variables rewritten in Pegboard's syntax."""
        if isinstance(value, bool):
            return str(value).lower()
        if not isinstance(value, str | int | float | os.PathLike):
            raise self.wrong_type(key, "text", value)
        return dialects.in_our_variables(str(value), self.dialect, windows_env=key == "env" and os.name == "nt")

    def number(self, key: str) -> float:
        """Return the positive number under `key`. A `timedelta` becomes seconds."""
        value = self.raw[key]
        try:
            number = value.total_seconds() if isinstance(value, timedelta) else float(value)
        except (TypeError, ValueError, OverflowError):
            raise self.wrong_type(key, "a number", value) from None
        if isinstance(value, bool) or not 0 < number < math.inf:
            raise self.error(key, f"has {value!r} in {key!r}, which takes a number above 0.")
        return number

    def flag(self, key: str, default: bool = False) -> bool:
        """Return the boolean under `key`."""
        if not isinstance(value := self.raw.get(key, default), bool):
            raise self.wrong_type(key, "true or false, without quotes", value)
        return value

    def items(self, key: str) -> list[Any]:
        """Return the list under `key`. A single string or path counts as a list of one."""
        value = self.raw.get(key, [])
        if isinstance(value, str | os.PathLike):
            return [value]
        if not isinstance(value, list | tuple | set | frozenset):
            raise self.wrong_type(key, "a list", value)
        return list(value)

    def table(self, key: str) -> dict[str, Any]:
        """Return the mapping under `key`, which is empty if the key is absent."""
        if not isinstance(value := self.raw.get(key, {}), Mapping):
            raise self.wrong_type(key, 'names with values, such as {"NAME": "value"}', value)
        return {str(name): item for name, item in value.items()}


def kind_of(value: Any) -> str:
    """Name the type of a value for an error message, as in "a list", without showing the value."""
    kinds = {bool: "true or false", int: "a number", float: "a number", str: "text", list: "a list", dict: "an object"}
    return "null" if value is None else kinds.get(type(value), f"a {type(value).__name__}")
