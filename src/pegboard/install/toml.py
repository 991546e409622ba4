"""Edit TOML through tomlkit, keeping the comments and line endings that it would lose."""

import re
import tomllib
from collections.abc import Sequence
from typing import Any

import tomlkit


class TomlText:
    """The text of a TOML file, edited in place. It has the same methods as `JsonText`."""

    def __init__(self, text: str) -> None:
        self._crlf = text.count("\r\n") == text.count("\n") > 0
        self._text = text.replace("\r\n", "\n") if self._crlf else text
        self._document = tomlkit.document()

    @property
    def text(self) -> str:
        """The edited text, with the file's own line endings."""
        return self._text.replace("\n", "\r\n") if self._crlf else self._text

    def put(self, keys: Sequence[str], value: Any) -> None:
        """Set the value at a path of keys."""
        if len(keys) == 2 and self._add_table(tomlkit.dumps({keys[0]: {keys[1]: value}})):
            return
        document = self._parsed()
        table = _descend(document, keys[:-1])
        if isinstance(value, dict):  # A table with a header could not stand inside an inline or a dotted one.
            value, items = tomlkit.inline_table(), value
            value.update(items)
        table[keys[-1]] = value
        self._text = tomlkit.dumps(document)

    def remove(self, keys: Sequence[str]) -> dict[str, str]:
        """Remove a key or a table. Return its text and the comment above it, for `restore`."""
        document = self._parsed()
        del _descend(document, keys[:-1])[keys[-1]]
        old, new = _lines(self._text), _lines(tomlkit.dumps(document))
        start = next((i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(new), len(old)))
        end = start + len(old) - len(new)
        if old[end:] != new[start:]:  # What was removed is not one run of whole lines, so its text is not kept.
            still = set(new)
            comments = [line for line in old if line.lstrip().startswith("#") and line not in still]
            self._text = "".join([*new[:start], *comments, *new[start:]])
            return {"text": "", "above": ""}
        # tomlkit counts the comment above the next table as part of this one. Keep it.
        while end > start and old[end - 1].strip()[:1] in ("", "#"):
            end -= 1
        above = old[start - 1] if start else ""
        source = {"text": "".join(old[start:end]), "above": above if above.startswith("#") else ""}
        if start and not above.strip() and not "".join(old[end : end + 1]).strip():
            start -= 1
        self._text = "".join(old[:start] + old[end:])
        return source

    def restore(self, keys: Sequence[str], value: Any, source: dict[str, str], later: Sequence[str]) -> None:
        """Put a table back as it was written: under its old comment, unless keys now follow that, or at the end."""
        text = source["text"].removesuffix("\n") + "\n"
        if not text.lstrip().startswith("["):
            return self.put(keys, value)
        comment = source["above"] and re.search(
            rf"(?m)^{re.escape(source['above'])}(?=(\s|#.*\n)*+(\[|\Z))", self._text
        )
        if comment:
            added = self._accept_if_valid(self._text[: comment.end()] + text + self._text[comment.end() :])
        else:
            added = self._add_table(text)
        return None if added else self.put(keys, value)

    def _parsed(self) -> tomlkit.TOMLDocument:
        """The text as a document. Parsing is slow, so the last edit's document serves while it gives the same text."""
        if tomlkit.dumps(self._document) != self._text:
            self._document = tomlkit.parse(self._text)
        return self._document

    def _add_table(self, text: str) -> bool:
        gap = "" if not self._text else "\n" if self._text.endswith("\n") else "\n\n"
        return self._accept_if_valid(self._text + gap + text)

    def _accept_if_valid(self, text: str) -> bool:
        try:
            tomllib.loads(text)
        except tomllib.TOMLDecodeError:
            return False
        self._text = text
        return True


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _descend(table: Any, keys: Sequence[str]) -> Any:
    for key in keys:
        table = table[key]
    return table
