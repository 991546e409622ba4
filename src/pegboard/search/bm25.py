"""BM25 keyword ranking, over documents whose fields have different weights."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from pegboard.search.model import Floats
from pegboard.search.words import terms

Fields = Sequence[tuple[str, float]]
"""A document, as pieces of text with a weight for each."""

# BM25's usual parameters: how soon repeats of a word stop counting, and how much a document's length is penalised.
_K1 = 1.5
_B = 0.6


class Bm25:
    """An inverted index that holds each word's precomputed score in each document."""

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

        # Make one entry for each (word, document) pair, sorted by word. `_starts` gives where each word's entries
        # begin.
        pairs = np.array(words, dtype=np.int64) * self._size + np.repeat(numbers, lengths)
        entries, entry_of = np.unique(pairs, return_inverse=True)
        word_of, self._documents = np.divmod(entries, self._size)
        count = np.bincount(entry_of, np.repeat(weights, lengths))
        self._starts = np.searchsorted(word_of, np.arange(len(vocabulary) + 1))

        document_counts = np.diff(self._starts)
        idf = np.log1p((self._size - document_counts + 0.5) / (document_counts + 0.5))
        length = np.bincount(numbers, weights * lengths)
        damping = _K1 * (1 - _B + _B * length / (length.mean() or 1))
        self._scores = (idf[word_of] * count / (count + damping[self._documents])).astype(np.float32)

    def scores(self, query: Iterable[str]) -> Floats:
        """Return each document's score for the query's terms, which must come from `terms`."""
        scores = np.zeros(self._size, dtype=np.float32)
        for word in sorted({self._vocabulary[term] for term in query if term in self._vocabulary}):
            entries = slice(self._starts[word], self._starts[word + 1])
            scores[self._documents[entries]] += self._scores[entries]
        return scores
