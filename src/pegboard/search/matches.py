"""Finds the places in one long text that best match a query, with no index to build first."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from pegboard.search.words import STOP_WORDS, pairs, runs, stem

# Windows overlap by half, so words that stand close together share one, whether or not the text has lines.
WINDOW = 400
_STEP = WINDOW // 2
_MAX_WORDS = 24
_MAX_QUERY = 1000
_LETTER = "[a-z0-9]"


def best_places(text: str, query: str) -> Iterator[int]:
    """Offsets into the text, best first. Rare words count for more than common ones, and words in order for more."""
    windows = [text[start : start + WINDOW].lower() for start in range(0, len(text), _STEP)]
    scores: dict[int, float] = defaultdict(float)
    rarest: dict[int, tuple[float, int]] = {}
    for needle, pattern in _clues(query[:_MAX_QUERY].lower().strip()):
        search = re.compile(pattern).search
        found = [
            (n, match.start()) for n, window in enumerate(windows) if needle in window if (match := search(window))
        ]
        weight = math.log(1 + len(windows) / max(1, len(found))) ** 2
        for n, start in found:
            scores[n] += weight
            if n not in rarest or weight > rarest[n][0]:
                rarest[n] = weight, start
    ranked = sorted(scores, key=lambda n: (-scores[n], n))
    for n in ranked:
        # Far weaker matches would only be noise beside the best.
        if scores[n] < scores[ranked[0]] / 5:
            return
        yield n * _STEP + rarest[n][1]


def _clues(query: str) -> list[tuple[str, str]]:
    """Each thing to look for: text that must be there (a quick test), and its pattern."""
    every = runs(query)
    words = ([word for word in every if word not in STOP_WORDS] or every)[:_MAX_WORDS]
    clues = [(query, re.escape(query))]
    for word in words:
        clues += [(form, _starting(form) + f"(?!{_LETTER})") for form in _spellings(word)]
        if parts := pairs(word)[:_MAX_WORDS]:
            clues += [(form, re.escape(form)) for part in parts for form in _spellings(part)]
        elif word.isalpha() and len(root := _root(word)) > 2:
            clues.append((root, re.escape(root)))
    for first, second in pairwise(words):
        clues.append((max(first, second, key=len), rf"{_starting(first)}[\W_]{{1,6}}{re.escape(second)}(?!{_LETTER})"))
    return sorted(set(clues))


def _spellings(word: str) -> set[str]:
    """JSON may spell any letter beyond ASCII as an escape."""
    return {word, *(json.dumps(case)[1:-1].lower() for case in (word, word.title()))}


def _root(word: str) -> str:
    """What the word's other forms start with: a stem such as `citi` is not always part of its word."""
    root = stem(word)
    while not word.startswith(root):
        root = root[:-1]
    return root


def _starting(word: str) -> str:
    """The word, where one starts: not after a letter, unless that is JSON's `\\n` or `\\t`."""
    # The literal comes first, which lets the engine skip ahead to it.
    literal = re.escape(word)
    return rf"{literal}(?:(?<!{_LETTER}{literal})|(?<=\\[nt]{literal}))"
