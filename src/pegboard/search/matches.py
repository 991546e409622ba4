"""Finding the positions in one long text that best match a query, without building an index."""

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


def best_offsets(text: str, query: str) -> Iterator[int]:
    """Yield the offsets of matches, best first. Rare words, and words in the query's order, count for more."""
    windows = [text[start : start + WINDOW].lower() for start in range(0, len(text), _STEP)]
    scores: dict[int, float] = defaultdict(float)
    rarest: dict[int, tuple[float, int]] = {}
    for needle, pattern in _patterns(query[:_MAX_QUERY].lower().strip()):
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


def _patterns(query: str) -> list[tuple[str, str]]:
    """Return what to search for, as pairs of a substring for a quick test and the regular expression to confirm it."""
    all_words = runs(query)
    words = ([word for word in all_words if word not in STOP_WORDS] or all_words)[:_MAX_WORDS]
    patterns = [(query, re.escape(query))]
    for word in words:
        patterns += [(form, _at_word_start(form) + f"(?!{_LETTER})") for form in _spellings(word)]
        if parts := pairs(word)[:_MAX_WORDS]:
            patterns += [(form, re.escape(form)) for part in parts for form in _spellings(part)]
        elif word.isalpha() and len(root := _root(word)) > 2:
            patterns.append((root, re.escape(root)))
    for first, second in pairwise(words):
        patterns.append(
            (max(first, second, key=len), rf"{_at_word_start(first)}[\W_]{{1,6}}{re.escape(second)}(?!{_LETTER})")
        )
    return sorted(set(patterns))


def _spellings(word: str) -> set[str]:
    """Return the word and its forms with JSON's escapes, which may stand for any letter outside ASCII."""
    return {word, *(json.dumps(case)[1:-1].lower() for case in (word, word.title()))}


def _root(word: str) -> str:
    """Return the prefix that the word shares with its stem. A stem such as `citi` is not always a prefix itself."""
    root = stem(word)
    while not word.startswith(root):
        root = root[:-1]
    return root


def _at_word_start(word: str) -> str:
    """Return a pattern that matches `word` where a word starts, including after JSON's escaped newline or tab."""
    # The literal comes first, which lets the engine skip ahead to it.
    literal = re.escape(word)
    return rf"{literal}(?:(?<!{_LETTER}{literal})|(?<=\\[nt]{literal}))"
