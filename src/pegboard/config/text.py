"""Text from users, models and servers, made safe to show."""

import re
from collections.abc import Iterable

# Controls, bidi marks, zero-width spaces, lone surrogates, and the tag characters that hide a message from people.
# The joiners U+200C and U+200D stay: Persian, Indic scripts and emoji need them.
_HIDDEN = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\ud800-\udfff"
    r"\U000e0000-\U000e007f]"
)


def visible(text: str) -> str:
    """Spell out whatever could drive a terminal or hide from a reader. Newlines and tabs stay."""
    return _HIDDEN.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def closest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` is most likely a misspelling of."""
    from difflib import get_close_matches

    plain = {re.sub(r"[-_ ]", "", choice).lower(): choice for choice in choices}
    near = get_close_matches(re.sub(r"[-_ ]", "", word[:100]).lower(), plain, n=1, cutoff=0.66)
    return plain[near[0]] if near else None
