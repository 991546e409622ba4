"""Read and edit a JSON or TOML settings file, keeping its comments and layout."""

import json
from codecs import BOM_UTF8
from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any

from pegboard.config.files import parse_document
from pegboard.errors import ConfigError
from pegboard.install.jsonc import JsonText
from pegboard.install.toml import TomlText


class Document:
    """A settings file with pending edits. A path that does not exist is an empty document.

    Each edit is made both to the text and to the parsed data, and `after` checks that the two still agree.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.before = read_bytes(path)
        self.data = self.parse(self.before or b"")
        self.edited = False

    def parse(self, content: bytes) -> dict[str, Any]:
        """Parse bytes in this file's format, or raise `ConfigError`."""
        try:
            text = content.decode("utf-8-sig")
        except UnicodeError:
            text = "\0"
        if "\0" in text:
            raise ConfigError(f"{self.path} is not UTF-8 text. Save it as UTF-8.")
        return parse_document(text, self.path)

    def table(self, keys: Sequence[str]) -> dict[str, Any]:
        """Return the table at a path of keys, or an empty one if it is missing."""
        table = self.data
        for key in keys:
            if not isinstance(value := table.get(key), dict | None):
                raise ConfigError(f"{self.path}: {key!r} should map names to entries. Correct it, or remove it.")
            table = value or {}
        return table

    def put(self, keys: Sequence[str], value: Any) -> None:
        """Set the value at a path of keys. If a table replaces a table, only the keys that differ are edited."""
        old = self.table(keys[:-1]).get(keys[-1], ...)
        if isinstance(old, dict) and isinstance(value, dict):
            for key in value:
                self.put((*keys, key), value[key])
            for key in [key for key in old if key not in value]:
                self.remove((*keys, key))
        elif old != value:
            self._editor.put(keys, value)
            self._set(keys, value)

    def remove(self, keys: Sequence[str]) -> dict[str, str]:
        """Remove the value at a path of keys. Return its source text and the comment above it, for `restore`."""
        del self.table(keys[:-1])[keys[-1]]
        self.edited = True
        return self._editor.remove(keys)

    def restore(self, keys: Sequence[str], value: Any, source: dict[str, str], later: Sequence[str]) -> None:
        """Put back a value as it was written.

        `source` is from `remove`, and `later` names the keys that followed it.
        """
        self._editor.restore(keys, value, source, later)
        self._set(keys, value)

    def put_after(self, keys: Sequence[str], value: Any, sibling: str) -> None:
        """Add a key to a JSON object straight after another, for a table whose order matters."""
        self._json_editor.put_after(keys, value, sibling)
        self._set(keys, value)

    def append_item(self, keys: Sequence[str], item: str) -> None:
        """Add an item to the end of a JSON list that is not empty."""
        self._json_editor.append_item(keys, item)
        self._set(keys, [*self.table(keys[:-1])[keys[-1]], item])

    def remove_item(self, keys: Sequence[str], item: str) -> None:
        """Remove an item from a JSON list."""
        items = list(self.table(keys[:-1])[keys[-1]])
        self._json_editor.remove_item(keys, items.index(item))
        items.remove(item)
        self._set(keys, items)

    def after(self) -> bytes:
        """Return the file's new content, or raise `ConfigError` if it does not parse to the edited data."""
        try:
            content = BOM_UTF8 * (self.before or b"").startswith(BOM_UTF8) + self._editor.text.encode()
            agrees = same_settings(self.parse(content), self.data)
        except (ConfigError, UnicodeError):
            agrees = False
        if not agrees:
            raise ConfigError(
                f"Cannot edit {self.path} without changing something else in it, so nothing was written. "
                "Give each server one entry, in one piece, and try again."
            )
        return content

    @cached_property
    def _editor(self) -> JsonText | TomlText:
        text = (self.before or b"").decode("utf-8-sig")
        return TomlText(text) if self.path.suffix.lower() == ".toml" else JsonText(text)

    @property
    def _json_editor(self) -> JsonText:
        assert isinstance(self._editor, JsonText)
        return self._editor

    def _set(self, keys: Sequence[str], value: Any) -> None:
        table = self.data
        for key in keys[:-1]:
            table[key] = table.get(key) or {}
            table = table[key]
        table[keys[-1]] = deepcopy(value)
        self.edited = True


class Documents(dict[Path, Document]):
    """Documents by path. Each file is read on first access, and only once."""

    def __missing__(self, path: Path) -> Document:
        return self.setdefault(path, Document(path))


def read_bytes(path: Path) -> bytes | None:
    """Return a file's content, or None if it does not exist. Any other failure is a `ConfigError`."""
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None


def same_settings(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """Return whether two parsed files mean the same, ignoring empty tables at the top level."""

    def canonical(data: dict[str, Any]) -> str:
        return json.dumps({key: value for key, value in data.items() if value != {}}, sort_keys=True, default=str)

    return canonical(one) == canonical(other)
