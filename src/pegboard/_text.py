"""Text from users, models and servers, made safe to show."""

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
    """Spell out whatever could drive a terminal or hide from a reader. Newlines and tabs stay."""
    return _HIDDEN.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def encodable(text: str) -> str:
    """The text with `?` for each lone surrogate, so that UTF-8 takes it and every index holds."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def unstyled(name: str) -> str:
    """A name in which `clientId`, `client_id` and `Client ID` are one."""
    return re.sub(r"[-_ ]", "", name).lower()


def closest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` is most likely a misspelling of."""
    from difflib import get_close_matches

    plain = {unstyled(choice): choice for choice in choices}
    near = get_close_matches(unstyled(word[:100]), plain, n=1, cutoff=0.66)
    return plain[near[0]] if near else None


def strings_in(value: Any) -> list[str]:
    """Every string in plain data, keys too."""
    found, pending = [], [value]
    for item in pending:  # It grows as it is read.
        if isinstance(item, str):
            found.append(item)
        elif isinstance(item, dict):
            pending += item
            pending += item.values()
        elif isinstance(item, _SEQUENCES):
            pending += item
    return found


def each_string(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of plain data with every string changed, keys too."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {each_string(key, change): each_string(item, change) for key, item in value.items()}
    if isinstance(value, _SEQUENCES):
        items = [each_string(item, change) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value
