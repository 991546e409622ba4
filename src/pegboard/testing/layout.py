"""Laying a recording out for people: as JSON in its file, and as lines in a failure's message."""

import difflib
import json
import textwrap
from collections.abc import Iterator
from typing import Any

from pegboard.tools import Json

_WIDTH = 120
_MOST_LINES = 60
_LABELS = ("name", "role")


def as_json(value: Any, indent: str = "", used: int = 0) -> str:
    """Return a value as JSON, with each list or object on one line if it fits there."""
    line = json.dumps(value, ensure_ascii=False)
    if not (value and isinstance(value, dict | list)) or len(indent) + used + len(line) < _WIDTH:
        return line
    inner = indent + "  "
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + as_json(item, inner) for item in value) + f"\n{indent}]"
    fields = (f"{inner}{as_json(key)}: {as_json(item, inner, len(key) + 4)}" for key, item in value.items())
    return "{\n" + ",\n".join(fields) + f"\n{indent}}}"


def excerpt(value: Json) -> str:
    """Return the first lines of a value."""
    return _bounded([f"  {line}" for place, text in _leaves(value) for line in _labelled(place, text)])


def difference(recorded: Json, now: Json) -> str:
    """Return each place at which two values differ, with what it was and what it is now."""
    old, new = dict(_leaves(recorded)), dict(_leaves(now))
    lines = []
    for place in old | new:
        if old.get(place) != new.get(place):
            changes = list(difflib.unified_diff(_lines(old.get(place)), _lines(new.get(place)), lineterm="", n=1))[3:]
            lines += [f"{place}:", *("  ..." if each[0] == "@" else f"  {each[0]} {each[1:]}" for each in changes)]
    return _bounded(["(- recorded, + now)", *(lines or ["The same items are in another order."])])


def _leaves(value: Any, place: str = "") -> Iterator[tuple[str, str]]:
    """Yield each plain value as JSON, with its place, such as `tools[add].description`."""
    if value and isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, f"{place}.{key}" if place else key)
    elif value and isinstance(value, list) and any(isinstance(item, dict) for item in value):
        for index, item in enumerate(value):
            label = next((item[key] for key in _LABELS if isinstance(item, dict) and key in item), "")
            # Tools go by name alone, so that a new one does not make all those after it differ.
            yield from _leaves(item, f"{place}[{label if place == 'tools' and label else f'{index} {label}'.strip()}]")
    else:
        yield place, json.dumps(value, ensure_ascii=False)


def _lines(text: str | None) -> list[str]:
    """Split a JSON value at its line breaks, and wrap its long lines. Control characters stay escaped."""
    parts = [] if text is None else text.replace("\\n", "\\n\n").split("\n")
    return [line for part in parts for line in textwrap.wrap(part, _WIDTH - 10, drop_whitespace=False)]


def _labelled(place: str, text: str) -> list[str]:
    first, *rest = _lines(text[: _WIDTH * _MOST_LINES])
    return [f"{place}: {first}", *(f"  {line}" for line in rest)]


def _bounded(lines: list[str]) -> str:
    more = [f"... and {len(lines) - _MOST_LINES:,} more lines."] if len(lines) > _MOST_LINES else []
    return "\n".join([*lines[:_MOST_LINES], *more])
