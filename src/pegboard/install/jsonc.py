"""Edit JSON with comments as text, so that the rest of the file stays exactly as it was written."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pegboard.config.files import without_comments

_DECODER = json.JSONDecoder()
_TOKEN = re.compile(r"[^\s,:]")
_COMMENT_OR_COMMA = re.compile(r"//[^\n]*|/\*.*?\*/|,", re.DOTALL)
_REST_OF_LINE = re.compile(r"(?:[ \t]*(?:,|//[^\r\n]*|/\*(?s:.*?)\*/))*(?:[ \t]+(?=\r?\n))?")


@dataclass(frozen=True)
class _Member:
    """An object's member, with the offsets of its key, its value, and its end."""

    name: str
    start: int
    value: int
    end: int


class JsonText:
    """The text of a JSON file with comments, edited in place.

    Parsing uses a copy of the same length whose comments are blanked out, so an offset is valid in both.
    """

    def __init__(self, text: str) -> None:
        self.newline = "\r\n" if "\r\n" in text else "\n"
        self.text, self._uncommented = text, without_comments(text)
        self._objects: dict[int, tuple[list[_Member], int]] = {}
        indent = re.search(r'^([ \t]+)"', self._uncommented, re.MULTILINE)
        self._indent_unit = indent[1] if indent else "  "
        if not self._uncommented.strip():
            lead = self.newline if text and not text.endswith("\n") else ""
            self.text += f"{lead}{{}}{self.newline}"
            self._uncommented = without_comments(self.text)

    def put(self, keys: Sequence[str], value: Any) -> None:
        """Set the value at a path of keys, creating any missing objects on the way."""
        with self._editing(keys[:-1]) as opening:
            text = self._render(value, self._indent_inside(opening))
            if member := self._member(opening, keys[-1]):
                self._splice(member.value, member.end, text)
            else:
                self._append(opening, f"{self._render(keys[-1], None)}: {text}")

    def remove(self, keys: Sequence[str]) -> dict[str, str]:
        """Remove a member, but not the comments around it. Return its text and the line above it, for `restore`."""
        with self._editing(keys[:-1]) as opening:
            members, close = self._members(opening)
            return self._remove(opening, members, close, [member.name for member in members].index(keys[-1]))

    def restore(self, keys: Sequence[str], value: Any, source: dict[str, str], later: Sequence[str]) -> None:
        """Put a member back as it was written.

        It goes under its old comment, or else before the first member that is named in `later`, or else at the end.
        """
        with self._editing(keys[:-1]) as opening:
            self._restore(opening, source, later)

    def put_after(self, keys: Sequence[str], value: Any, sibling: str) -> None:
        """Add a member straight after the one named `sibling`."""
        with self._editing(keys[:-1]) as opening:
            names = [member.name for member in self._members(opening)[0]]
            source = {"text": f"{self._render(keys[-1], None)}: {self._render(value, None)}", "above": ""}
            self._restore(opening, source, names[names.index(sibling) + 1 :])

    def append_item(self, keys: Sequence[str], item: Any) -> None:
        """Add an item to the end of the list at a path of keys, which must not be empty."""
        with self._editing(keys[:-1]) as opening:
            start, items, close = self._list(opening, keys[-1])
            indent = self._indent_at(items[-1].start) if "\n" in self.text[start:close] else None
            self._add_last(items[-1], close, indent, self._render(item, None))

    def remove_item(self, keys: Sequence[str], index: int) -> None:
        """Remove an item from the list at a path of keys, but not the comments around it."""
        with self._editing(keys[:-1]) as opening:
            self._remove(*self._list(opening, keys[-1]), index)

    @contextmanager
    def _editing(self, keys: Sequence[str]) -> Iterator[int]:
        """Yield the offset of an object to edit. Only that object is parsed again, as the file may be megabytes."""
        opening = self._find_or_create(keys)
        rest = len(self.text) - self._members(opening)[1] - 1
        yield opening
        edited = without_comments(self.text[opening : len(self.text) - rest])
        growth = len(self.text) - len(self._uncommented)
        self._uncommented = self._uncommented[:opening] + edited + self._uncommented[len(self._uncommented) - rest :]

        def shifted(position: int) -> int:
            return position + growth * (position > opening)

        self._objects = {
            start: (
                [_Member(m.name, shifted(m.start), shifted(m.value), shifted(m.end)) for m in members],
                shifted(close),
            )
            for start, (members, close) in self._objects.items()
            if start < opening < close
        }

    def _remove(self, opening: int, members: list[_Member], close: int, index: int) -> dict[str, str]:
        start, end = members[index].start, members[index].end
        before = members[index - 1].end if index else opening + 1
        after = members[index + 1].start if index + 1 < len(members) else close
        above = self.text[before:start].rpartition("\n")[0].partition("\n")[2].rpartition("\n")[2].strip()
        source = {"text": self.text[start:end], "above": above if above != "," else ""}
        if (comma := self._comma(end, after)) is not None:
            self._splice(comma, comma + 1, "")
        elif (comma := self._comma(before, start)) is not None:
            self._splice(comma, comma + 1, "")
            start, end = start - 1, end - 1
        line = self.text.rfind("\n", 0, start) + 1
        rest = re.compile(r"[ \t]*(\r?\n)?").match(self.text, end)
        assert rest
        if index == len(members) - 1 > 0 and (lead := self.text[line:start].rstrip()):
            start = line + len(lead)  # The space before the last member goes with it, and that after it stays.
        elif not rest[1]:
            end = rest.end()
        elif not self.text[line:start].strip():
            start, end = line, rest.end()
        self._splice(start, end, "")
        return source

    def _restore(self, opening: int, source: dict[str, str], later: Sequence[str]) -> None:
        members, _ = self._members(opening)
        indent, text = self._indent_inside(opening), re.sub(r"\r?\n", self.newline, source["text"])
        if indent is not None and source["above"]:
            for before, member in zip([opening, *(member.end for member in members)], members, strict=False):
                found = self.text.find(source["above"] + self.newline, before, member.start)
                if found >= 0 and self._comma(found + len(source["above"]), member.start) is None:
                    at = found + len(source["above"])
                    return self._splice(at, at, f"{self.newline}{indent}{text},")
        if not (following := next((member for member in members if member.name in later), None)):
            return self._append(opening, text)
        # Insert straight after the previous member, since the comments that follow belong to the next one.
        index = members.index(following)
        at = self._end_of_line(members[index - 1].end if index else opening + 1)
        if indent is None or self._comma(at, following.start) is not None:
            return self._splice(following.start, following.start, f"{text}, ")
        return self._splice(at, at, f"{self.newline}{indent}{text},")

    def _find_or_create(self, keys: Sequence[str]) -> int:
        """Return the offset of the object at these keys, creating it if it is missing or null."""
        if not keys:
            return self._uncommented.index("{")
        member = self._member(self._find_or_create(keys[:-1]), keys[-1])
        if member and self._uncommented[member.value] == "{":
            return member.value
        self.put(keys, {})
        return self._find_or_create(keys)

    def _member(self, opening: int, name: str) -> _Member | None:
        return next((member for member in self._members(opening)[0] if member.name == name), None)

    def _members(self, opening: int) -> tuple[list[_Member], int]:
        """Return an object's members, and the offset of its closing brace."""
        if opening not in self._objects:
            members, at = [], self._next_token(opening + 1)
            while self._uncommented[at] != "}":
                name, end = _DECODER.raw_decode(self._uncommented, at)
                value = self._next_token(end)
                members.append(_Member(name, at, value, _DECODER.raw_decode(self._uncommented, value)[1]))
                at = self._next_token(members[-1].end)
            self._objects[opening] = members, at
        return self._objects[opening]

    def _list(self, opening: int, name: str) -> tuple[int, list[_Member], int]:
        """Return the offset of a member's list, its items as members with no name, and the offset of its end."""
        member = self._member(opening, name)
        assert member
        items, at = [], self._next_token(member.value + 1)
        while self._uncommented[at] != "]":
            items.append(_Member("", at, at, _DECODER.raw_decode(self._uncommented, at)[1]))
            at = self._next_token(items[-1].end)
        return member.value, items, at

    def _append(self, opening: int, text: str) -> None:
        members, close = self._members(opening)
        indent = self._indent_inside(opening)
        if members:
            return self._add_last(members[-1], close, indent, text)
        inside = self.text[opening + 1 : close].rstrip()
        lead, tail = ("", "") if indent is None else (self.newline + indent, self.newline + self._indent_at(opening))
        return self._splice(opening + 1, close, inside + lead + text + tail)

    def _add_last(self, previous: _Member, close: int, indent: str | None, text: str) -> None:
        lead, end = " " if indent is None else self.newline + indent, previous.end
        comma = self._comma(end, close)
        at = self._end_of_line(end if comma is None else comma)
        # Keep to the file's use of trailing commas.
        first, last = (",", "") if comma is None else ("", ",")
        self._splice(end, at, first + self.text[end:at] + lead + text + last)

    def _indent_inside(self, opening: int) -> str | None:
        """The indentation of an object's members; None if they share a line with something else."""
        members, close = self._members(opening)
        if not members:
            return self._indent_at(opening) + self._indent_unit
        last = members[-1]
        if "\n" not in self.text[opening : last.start] and "\n" not in self.text[last.end : close]:
            return None
        return self._indent_at(last.start)

    def _indent_at(self, position: int) -> str:
        line = self.text[self.text.rfind("\n", 0, position) + 1 : position]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _render(self, value: Any, indent: str | None) -> str:
        text = json.dumps(value, indent=None if indent is None else self._indent_unit, ensure_ascii=False)
        return text.replace("\n", self.newline + (indent or ""))

    def _next_token(self, position: int) -> int:
        found = _TOKEN.search(self._uncommented, position)
        assert found
        return found.start()

    def _end_of_line(self, position: int) -> int:
        found = _REST_OF_LINE.match(self.text, position)
        assert found
        return found.end()

    def _comma(self, start: int, end: int) -> int | None:
        """Return the offset of the comma between two offsets, ignoring any in comments."""
        return next((f.start() for f in _COMMENT_OR_COMMA.finditer(self.text, start, end) if f[0] == ","), None)

    def _splice(self, start: int, end: int, text: str) -> None:
        self.text = self.text[:start] + text + self.text[end:]
