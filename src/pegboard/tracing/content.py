"""Making inputs and outputs safe to keep in a trace: copied, bounded in size and free of secrets."""

import itertools
import json
import math
from collections.abc import Mapping
from typing import Any

from pegboard._text import each_string, strings_in
from pegboard.redaction.secrets import redact, redact_keeping_names
from pegboard.tools.tool import Json

MAX_CHARACTERS = 16_000
"""The most text that one attribute may hold."""
_MAX_ITEMS = 20_000
_MAX_BREADTH = 100
_MAX_DEPTH = 20
_MIN_STRING_LENGTH = 16
_NESTED = (dict, list, tuple)
_PLAIN = (str, int, type(None))


def snapshot(value: Any) -> Any:
    """Copy a value into plain JSON types, with a bounded number of items.

    Spans are written later, on another thread, and the copy is safe from changes that the caller makes meanwhile.
    """
    return _copy(value, _MAX_ITEMS, _MAX_DEPTH)


def _copy(value: Any, budget: int, depth: int) -> Any:
    if not isinstance(value, _NESTED):
        if isinstance(value, float):
            return value if math.isfinite(value) else str(value)  # JSON has no NaN or infinity.
        if isinstance(value, bytes):
            return f"<{len(value):,} bytes>"
        return value if isinstance(value, _PLAIN) else str(value)
    if not value:
        return {} if isinstance(value, dict) else []
    if not depth or budget < 2:
        return "…"
    # A container's items share its budget equally, so that a large one cannot crowd out the others.
    count = min(len(value), _MAX_BREADTH, budget)
    share, depth, omitted = budget // count, depth - 1, len(value) - count
    if isinstance(value, dict):
        pairs = itertools.islice(value.items(), count) if omitted else value.items()
        mapping = {str(key): item if type(item) is str else _copy(item, share, depth) for key, item in pairs}
        return {**mapping, "…": _omission_note(omitted)} if omitted else mapping
    items = [_copy(item, share, depth) for item in value[:count]]
    return [*items, _omission_note(omitted)] if omitted else items


def clean(text: str | None, user: str | None) -> str | None:
    """Remove the secrets from a text, and then shorten it. Shortening first could leave half of a secret behind."""
    return text and _cut(redact(text, user), MAX_CHARACTERS)


def clean_all(attributes: Mapping[str, Any], user: str | None) -> Json:
    """Remove the secrets from a span's attributes, shorten them, and drop those that are None.

    Ids and names are kept as they are, even where they happen to contain the text of a secret.
    """
    given = redact_keeping_names({key: value for key, value in attributes.items() if value is not None}, user)
    return {key: fit(value) for key, value in given.items()}


def fit(value: Any) -> Any:
    """Shorten the strings in a snapshot until together they fit in `MAX_CHARACTERS`."""
    if isinstance(value, str):
        return _cut(value, MAX_CHARACTERS)
    if not isinstance(value, dict | list):
        return value
    sizes = [len(text) for text in strings_in(value)]
    if sum(sizes) <= MAX_CHARACTERS:
        return value
    if len(sizes) * _MIN_STRING_LENGTH > MAX_CHARACTERS:  # Too many strings to keep a little of each.
        return _cut(json.dumps(value, ensure_ascii=False), MAX_CHARACTERS)
    # Short strings stay whole, and the long ones share what is left.
    budget = MAX_CHARACTERS
    for done, size in enumerate(sorted(sizes)):
        if size > (share := budget // (len(sizes) - done)):
            break
        budget -= size
    return each_string(value, lambda text: _cut(text, share))


def _cut(text: str, limit: int) -> str:
    """Leave out the middle of a long text. The end is kept because an error's cause is usually there."""
    if len(text) <= limit:
        return text
    tail = limit // 4
    return f"{text[: limit - tail]} … [{len(text) - limit:,} characters left out] … {text[-tail:]}"


def _omission_note(count: int) -> str:
    return f"[{count:,} more left out]"
