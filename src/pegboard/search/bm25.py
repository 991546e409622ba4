"""BM25 over documents whose fields count for different amounts."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from pegboard.search.model import Floats
from pegboard.search.words import terms

Fields = Sequence[tuple[str, float]]
"""Pieces of text, each with its weight."""

_SATURATION = 1.5
_LENGTH_PENALTY = 0.6


class Bm25:
    def __init__(self, documents: Sequence[Fields]) -> None:
        self._size = len(documents)
        vocabulary: dict[str, int] = defaultdict(itertools.count().__next__)
        words: list[int] = []
        fields = []
        for number, document in enumerate(documents):
            for text, weight in document:
                found = terms(text)
                words += map(vocabulary.__getitem__, found)
                fields.append((number, weight, len(found)))
        self._vocabulary = dict(vocabulary)
        numbers, weights, lengths = map(np.array, zip(*fields, strict=True))

        # One entry for each word in each document that has it, in the order of the words.
        pairs = np.array(words, dtype=np.int64) * self._size + np.repeat(numbers, lengths)
        entries, entry_of = np.unique(pairs, return_inverse=True)
        word_of, self._documents = np.divmod(entries, self._size)
        count = np.bincount(entry_of, np.repeat(weights, lengths))
        self._starts = np.searchsorted(word_of, np.arange(len(vocabulary) + 1))

        holders = np.diff(self._starts)
        rarity = np.log1p((self._size - holders + 0.5) / (holders + 0.5))
        length = np.bincount(numbers, weights * lengths)
        damping = _SATURATION * (1 - _LENGTH_PENALTY + _LENGTH_PENALTY * length / (length.mean() or 1))
        self._scores = (rarity[word_of] * count / (count + damping[self._documents])).astype(np.float32)

    def scores(self, query: Iterable[str]) -> Floats:
        scores = np.zeros(self._size, dtype=np.float32)
        for word in sorted({self._vocabulary[term] for term in query if term in self._vocabulary}):
            entries = slice(self._starts[word], self._starts[word + 1])
            scores[self._documents[entries]] += self._scores[entries]
        return scores
