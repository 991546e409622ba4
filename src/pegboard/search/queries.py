"""Preparing a query for ranking: replacing the values in it, and splitting it into clauses."""

import re

from pegboard.search.words import terms

MAX_CHARS = 1_200
MAX_CLAUSES = 10

# A particular path or address says little about which tool is needed, but "file" or "email address" does. And an
# arithmetic sign matches nothing until it is spelt as a word.
_REPLACEMENTS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\bhttps?://", "url "),
        (r"(?<![\w.+-])[\w.+-]+@[\w-]+\.[\w.]*\w", "email address"),
        (r"(?<![\w/\\:.-])(?:~|\.\.?|[A-Za-z]:)?(?:[/\\][\w.-]+)+\.([A-Za-z]\w{0,4})\b", r"\1 file"),
        (r"(?<![\w/\\:.-])(?:~|\.\.?|[A-Za-z]:)?(?:[/\\][\w.-]+){2,}", "directory"),
        (r"(?<=[\d)]) ?\+ ?(?=[\d(])(?!\d\d:)", " plus "),
        (r"(?<=[\d)]) - (?=[\d(])", " minus "),
        (r"(?<=[\d)]) ?[*×] ?(?=[\d(])", " multiplied by "),
        (r"(?<=[\d)])(?: / | ?÷ ?)(?=[\d(])", " divided by "),
    ]
]
_CLAUSE_END = re.compile(r"(?<=[.!?;])\s+|\n|[。！？；，]|\s(?:and|then|also|as well as)(?=\s)")


def shortened(query: str) -> str:
    """Cut a long query down to its start and its end, which is where people put their question."""
    return query if len(query) <= MAX_CHARS else f"{query[: MAX_CHARS // 2]}\n{query[-MAX_CHARS // 2 :]}"


def normalize_query(query: str) -> str:
    """Shorten a query, and replace the values and signs in it with words for them."""
    query = shortened(query)
    for pattern, replacement in _REPLACEMENTS:
        query = pattern.sub(replacement, query)
    return query.strip()


def clauses(query: str) -> list[str]:
    """Split a query into the parts that might each ask for something. A part of one word joins its neighbour."""
    found: list[str] = []
    words = 2
    for part in filter(None, map(str.strip, _CLAUSE_END.split(query))):
        if words < 2:
            found[-1] += f" {part}"
        else:
            found.append(part)
            words = 0
        words += len(terms(part))
    if words < 2 and len(found) > 1:
        found[-2:] = [" ".join(found[-2:])]
    step = -(-len(found) // MAX_CLAUSES) or 1
    return [" ".join(found[start : start + step]) for start in range(0, len(found), step)]
