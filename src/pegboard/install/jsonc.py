"""Edit JSON with comments as text, so that everything else in it stays as it was written."""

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
    name: str
    start: int
    value: int
    end: int


class JsonText:
    def __init__(self, text: str) -> None:
        self.newline = "\r\n" if "\r\n" in text else "\n"
        self.text, self._plain = text, without_comments(text)
        self._tables: dict[int, tuple[list[_Member], int]] = {}
        indent = re.search(r'^([ \t]+)"', self._plain, re.MULTILINE)
        self._step = indent[1] if indent else "  "
        if not self._plain.strip():
            lead = self.newline if text and not text.endswith("\n") else ""
            self.text += f"{lead}{{}}{self.newline}"
            self._plain = without_comments(self.text)

    def put(self, keys: Sequence[str], value: Any) -> None:
        with self._editing(keys[:-1]) as opening:
            text = self._render(value, self._indent_inside(opening))
            if member := self._member(opening, keys[-1]):
                self._splice(member.value, member.end, text)
            else:
                self._append(opening, f"{self._render(keys[-1], None)}: {text}")

    def remove(self, keys: Sequence[str]) -> dict[str, str]:
        """Take a member out, and give what `restore` needs. The comments around it stay."""
        with self._editing(keys[:-1]) as opening:
            return self._remove(opening, keys[-1])

    def restore(self, keys: Sequence[str], value: Any, source: dict[str, str], later: Sequence[str]) -> None:
        """Put a member back as it was written: under its comment, or else before the first of `later` that is there."""
        with self._editing(keys[:-1]) as opening:
            self._restore(opening, source, later)

    @contextmanager
    def _editing(self, keys: Sequence[str]) -> Iterator[int]:
        """Where an object begins. Afterwards only that object is read again, as the file may be megabytes long."""
        opening = self._open(keys)
        rest = len(self.text) - self._members(opening)[1] - 1
        yield opening
        edited = without_comments(self.text[opening : len(self.text) - rest])
        growth = len(self.text) - len(self._plain)
        self._plain = self._plain[:opening] + edited + self._plain[len(self._plain) - rest :]

        def now(position: int) -> int:
            return position + growth * (position > opening)

        self._tables = {
            start: ([_Member(m.name, now(m.start), now(m.value), now(m.end)) for m in members], now(close))
            for start, (members, close) in self._tables.items()
            if start < opening < close
        }

    def _remove(self, opening: int, name: str) -> dict[str, str]:
        members, close = self._members(opening)
        index = [member.name for member in members].index(name)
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
        if not rest[1]:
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
        # Straight after the member before, since the comments from there on are about the next.
        index = members.index(following)
        at = self._end_of_line(members[index - 1].end if index else opening + 1)
        if indent is None or self._comma(at, following.start) is not None:
            return self._splice(following.start, following.start, f"{text}, ")
        return self._splice(at, at, f"{self.newline}{indent}{text},")

    def _open(self, keys: Sequence[str]) -> int:
        """Where the object at these keys begins. One that is missing or null is made."""
        if not keys:
            return self._plain.index("{")
        member = self._member(self._open(keys[:-1]), keys[-1])
        if member and self._plain[member.value] == "{":
            return member.value
        self.put(keys, {})
        return self._open(keys)

    def _member(self, opening: int, name: str) -> _Member | None:
        return next((member for member in self._members(opening)[0] if member.name == name), None)

    def _members(self, opening: int) -> tuple[list[_Member], int]:
        """An object's members, and where it closes."""
        if opening not in self._tables:
            members, at = [], self._next(opening + 1)
            while self._plain[at] != "}":
                name, end = _DECODER.raw_decode(self._plain, at)
                value = self._next(end)
                members.append(_Member(name, at, value, _DECODER.raw_decode(self._plain, value)[1]))
                at = self._next(members[-1].end)
            self._tables[opening] = members, at
        return self._tables[opening]

    def _append(self, opening: int, text: str) -> None:
        members, close = self._members(opening)
        indent = self._indent_inside(opening)
        lead = " " * bool(members) if indent is None else self.newline + indent
        if not members:
            inside = self.text[opening + 1 : close].rstrip()
            tail = "" if indent is None else self.newline + self._indent_at(opening)
            return self._splice(opening + 1, close, inside + lead + text + tail)
        end = members[-1].end
        comma = self._comma(end, close)
        at = self._end_of_line(end if comma is None else comma)
        # A file that ends its lists with a comma goes on doing so.
        first, last = (",", "") if comma is None else ("", ",")
        return self._splice(end, at, first + self.text[end:at] + lead + text + last)

    def _indent_inside(self, opening: int) -> str | None:
        """The indentation of an object's members; None if they share a line with something else."""
        members, close = self._members(opening)
        if not members:
            return self._indent_at(opening) + self._step
        last = members[-1]
        if "\n" not in self.text[opening : last.start] and "\n" not in self.text[last.end : close]:
            return None
        return self._indent_at(last.start)

    def _indent_at(self, position: int) -> str:
        line = self.text[self.text.rfind("\n", 0, position) + 1 : position]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _render(self, value: Any, indent: str | None) -> str:
        text = json.dumps(value, indent=None if indent is None else self._step, ensure_ascii=False)
        return text.replace("\n", self.newline + (indent or ""))

    def _next(self, position: int) -> int:
        found = _TOKEN.search(self._plain, position)
        assert found
        return found.start()

    def _end_of_line(self, position: int) -> int:
        found = _REST_OF_LINE.match(self.text, position)
        assert found
        return found.end()

    def _comma(self, start: int, end: int) -> int | None:
        """The comma in the gap between two values."""
        return next((f.start() for f in _COMMENT_OR_COMMA.finditer(self.text, start, end) if f[0] == ","), None)

    def _splice(self, start: int, end: int, text: str) -> None:
        self.text = self.text[:start] + text + self.text[end:]
