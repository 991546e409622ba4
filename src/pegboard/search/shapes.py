"""A short outline of a JSON value: its keys, its types and the lengths of its lists."""

import json
from itertools import islice
from typing import Any

_SAMPLE = 200
_MAX_KEYS = 24


def parse(text: str) -> Any:
    """Return the JSON object or list in the text, or None if it is anything else."""
    if text.lstrip()[:1] not in ("{", "["):
        return None
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def shape(value: Any, max_chars: int = 600) -> str:
    """Return an outline such as `{total: int, items: [5,000 x {id: int, name: str}]}`, as deep as fits."""
    for depth in range(5, 0, -1):
        if len(outline := _outline([value], depth)) <= max_chars:
            return outline
    return outline[: max_chars - 1] + "…"


def _outline(values: list[Any], depth: int) -> str:
    """Return one outline for values that share a position, such as the items of a list."""
    kinds: dict[type, list[Any]] = {}
    for value in values[:_SAMPLE]:
        kinds.setdefault(type(value), []).append(value)
    return " | ".join(_kind(alike, depth) for alike in kinds.values())


def _kind(values: list[Any], depth: int) -> str:
    if isinstance(values[0], dict):
        return _objects(values, depth) if depth else "{…}"
    if isinstance(values[0], list):
        shortest, longest = min(map(len, values)), max(map(len, values))
        count = f"{longest:,}" if shortest == longest else f"{shortest:,} to {longest:,}"
        items = [item for value in values for item in value[:_SAMPLE]]
        return f"[{count} x {_outline(items, depth - 1) if depth else '…'}]" if items else "[]"
    return "null" if values[0] is None else type(values[0]).__name__


def _objects(objects: list[dict[str, Any]], depth: int) -> str:
    fields: dict[str, list[Any]] = {}
    for each in objects:
        for key, value in islice(each.items(), _MAX_KEYS):
            fields.setdefault(key, []).append(value)
    most = max(len(fields), *map(len, objects))
    if most > 4 * _MAX_KEYS:  # The keys are data, such as ids.
        values = [value for alike in fields.values() for value in alike]
        return f"{{{most:,} keys such as {str(next(iter(fields)))[:40]}: {_outline(values, depth - 1)}}}"
    shown = [f"{str(key)[:40]}: {_outline(alike, depth - 1)}" for key, alike in islice(fields.items(), _MAX_KEYS)]
    return "{" + ", ".join(shown + [f"and {most - _MAX_KEYS} more"] * (most > _MAX_KEYS)) + "}"
