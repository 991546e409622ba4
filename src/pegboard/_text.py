"""Helpers for text from users, models and servers: making it safe to show, and finding it in plain data."""

import re
from collections.abc import Callable, Iterable
from typing import Any

# Controls, bidi marks, zero-width spaces, lone surrogates, and the tag characters that hide a message from people.
# The joiners U+200C and U+200D stay: Persian, Indic scripts and emoji need them.
_HIDDEN = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\ud800-\udfff"
    r"\U000e0000-\U000e007f]"
)
_SEQUENCES = (list, tuple)


def visible(text: str) -> str:
    """Escape the characters that could control a terminal or hide from a reader. Newlines and tabs are kept."""
    return _HIDDEN.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def encodable(text: str) -> str:
    """Replace each lone surrogate with `?`, so that the text can be encoded as UTF-8 and keeps its length."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def shorten(text: str, limit: int) -> str:
    """Cut text to at most `limit` characters, ending with an ellipsis if anything was cut."""
    return text if len(text) <= limit else text[: limit - 1] + "…"


def unstyled(name: str) -> str:
    """Normalize a name, so that `clientId`, `client_id` and `Client ID` compare equal."""
    return re.sub(r"[-_ ]", "", name).lower()


def closest(word: str, choices: Iterable[str]) -> str | None:
    """Return the choice that `word` is most likely a misspelling of, or None if none is close."""
    from difflib import get_close_matches

    plain = {unstyled(choice): choice for choice in choices}
    near = get_close_matches(unstyled(word[:100]), plain, n=1, cutoff=0.66)
    return plain[near[0]] if near else None


def strings_in(value: Any) -> list[str]:
    """Return every string in nested dicts, lists and tuples, including the keys."""
    found, pending = [], [value]
    for item in pending:  # The loop appends to this list, which walks the data without recursion.
        if isinstance(item, str):
            found.append(item)
        elif isinstance(item, dict):
            pending += item
            pending += item.values()
        elif isinstance(item, _SEQUENCES):
            pending += item
    return found


def each_string(value: Any, change: Callable[[str], str]) -> Any:
    """Return a copy of nested dicts, lists and tuples with `change` applied to every string, including the keys."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {each_string(key, change): each_string(item, change) for key, item in value.items()}
    if isinstance(value, _SEQUENCES):
        items = [each_string(item, change) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value
