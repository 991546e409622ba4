"""Reads a request for what it asks, apart from the values that it carries."""

import re

from pegboard.search.words import terms

MAX_CHARS = 1_200
MAX_CLAUSES = 10

# A value says little about the tool that takes it, but its kind does. A sign says nothing until it is a word.
_KINDS = [
    (re.compile(pattern), kind)
    for pattern, kind in [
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


def normalize_query(request: str) -> str:
    """The request with kinds in place of values. Of a long one, the start and the end, which is where people ask."""
    if len(request) > MAX_CHARS:
        request = f"{request[: MAX_CHARS // 2]}\n{request[-MAX_CHARS // 2 :]}"
    for pattern, kind in _KINDS:
        request = pattern.sub(kind, request)
    return request.strip()


def clauses(request: str) -> list[str]:
    """The parts that might each ask for something. One word alone joins its neighbour."""
    found: list[str] = []
    words = 2
    for part in filter(None, map(str.strip, _CLAUSE_END.split(request))):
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
