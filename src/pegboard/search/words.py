"""Tokenizing and stemming text for keyword search."""

import re
import unicodedata
from functools import lru_cache

import Stemmer  # type: ignore[import-not-found]

STOP_WORDS = frozenset(
    """a about also am an and any are as at be been being but by can could d did do does for from had has have he her
    here him his how i if in into is it its just ll m me might my of on or our please re s shall she should so some such
    t than that the their them then there these they this those to us ve was we were what when where which who whom why
    will with would you your""".split()  # noqa: SIM905
)

# Chinese, Japanese and Thai put no space between words.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_RUN = re.compile(rf"[{_UNSPACED}]+|[^\W_{_UNSPACED}]+")
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


def runs(text: str) -> list[str]:
    """Return the unbroken runs of letters and digits in the text."""
    return _RUN.findall(text)


def pairs(run: str) -> tuple[str, ...]:
    """Return the character bigrams of a run in a script that has no spaces, where they stand in for words.

    For a run in any other script, return nothing.
    """
    return tuple(run[start : start + 2] for start in range(max(1, len(run) - 1))) if _UNSPACED_RUN.match(run) else ()


def spell_out(name: str) -> str:
    """Split a name such as `getHTTPStatus`, `get_http_status` or `get-http.status` into words with spaces."""
    return " ".join(runs(_CAMEL_CASE_BOUNDARY.sub(" ", name)))


def terms(text: str) -> list[str]:
    """Return the stems of the text's words in order, without stop words."""
    return [term for run in runs(unicodedata.normalize("NFKC", text)) for term in _terms_of(run)]


def stem(word: str) -> str:
    """Return the English stem of a lower-case word."""
    # A stemmer may not be shared between threads, and costs little to make.
    return str(Stemmer.Stemmer("english", 0).stemWord(word))


@lru_cache(maxsize=1 << 16)
def _terms_of(run: str) -> tuple[str, ...]:
    if found := pairs(run):
        return found
    parts = _CAMEL_CASE_BOUNDARY.split(run)
    # Keep the whole word as well as its parts, so that "github" finds `GitHub` and "issues" finds `listIssues`.
    words = [_fold(word) for word in (parts if len(parts) == 1 else [*parts, run])]
    return tuple(stem(word) for word in words if word not in STOP_WORDS)


def _fold(word: str) -> str:
    return "".join(char for char in unicodedata.normalize("NFD", word.casefold()) if not "\u0300" <= char <= "\u036f")
