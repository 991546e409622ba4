"""Splitting Markdown or plain text into passages, each with its line numbers and headings."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

MAX_CHARS = 900

_HEADING = re.compile(r" {0,3}(#{1,6})[ \t]+(.*)")
_UNDERLINE = re.compile(r" {0,3}(={3,}|-{3,})\s*")
_FENCE = re.compile(r"\s*(`{3,}(?!.*`)|~{3,})")


@dataclass(frozen=True)
class TextPassage:
    """A part of a document. Lines count from 1, and `end_line` is included."""

    line: int
    end_line: int
    heading: str
    """The headings that it stands under, outermost first, as in `Install > Windows`."""
    text: str


def split(text: str, *, markdown: bool) -> Iterator[TextPassage]:
    """Yield a text's passages. Each lies within one section, and ends between paragraphs unless one is too long."""
    # Not splitlines(), which also breaks at characters that no editor counts as the end of a line.
    lines = text.split("\n")
    starts = {0: ""} | (dict(_headings(lines)) if markdown else {})
    for (start, heading), end in zip(starts.items(), [*list(starts)[1:], len(lines)], strict=True):
        for group in _groups(_pieces(lines, start, end)):
            while group and not group[-1][1].strip():
                group.pop()
            if group:
                yield TextPassage(group[0][0], group[-1][0], heading, "".join(piece for _, piece in group).rstrip())


def _headings(lines: list[str]) -> Iterator[tuple[int, str]]:
    trail: dict[int, str] = {}
    fence = ""
    for index, line in enumerate(lines):
        if marks := _FENCE.match(line):
            if not fence:
                fence = marks[1]
            elif marks[1].startswith(fence):  # Only a fence that is at least as long closes the block.
                fence = ""
        if fence:
            continue
        if heading := _HEADING.match(line):
            start, level, title = index, len(heading[1]), heading[2].rstrip("# \t")
        elif (under := _UNDERLINE.fullmatch(line)) and _stands_alone(lines, index - 1):
            start, level, title = index - 1, 1 if "=" in under[1] else 2, lines[index - 1].strip()
        else:
            continue
        trail = {outer: name for outer, name in trail.items() if outer < level} | {level: title[:200]}
        yield start, " > ".join(trail.values())


def _stands_alone(lines: list[str], index: int) -> bool:
    return index >= 0 and lines[index].strip()[:1].isalnum() and (index == 0 or not lines[index - 1].strip())


def _pieces(lines: list[str], start: int, end: int) -> Iterator[tuple[int, str]]:
    """Yield lines with their numbers. A long line is split between words into several pieces."""
    for index in range(start, end):
        line, at = lines[index], 0
        while len(line) - at > MAX_CHARS:
            cut = line.rfind(" ", at + MAX_CHARS // 2, at + MAX_CHARS) + 1 or at + MAX_CHARS
            yield index + 1, line[at:cut]
            at = cut
        yield index + 1, line[at:] + "\n"


def _groups(pieces: Iterator[tuple[int, str]]) -> Iterator[list[tuple[int, str]]]:
    group: list[tuple[int, str]] = []
    size = 0
    for number, piece in pieces:
        blank = not piece.strip()
        if size + len(piece) > MAX_CHARS or (blank and size > MAX_CHARS // 2):
            yield group
            group, size = [], 0
        if group or not blank:
            group.append((number, piece))
            size += len(piece)
    yield group
