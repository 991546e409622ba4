"""Scores documents against a query, by their words and their meaning together."""

import threading
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from pegboard.search.bm25 import Bm25, Fields
from pegboard.search.embeddings import Embedded, Embeddings
from pegboard.search.model import Floats
from pegboard.search.queries import clauses, normalize_query
from pegboard.search.words import terms

# Scores are in standard deviations from the mean of all documents, so that they can be added.
WORDS_WEIGHT = 0.35
BEST_CLAUSE_WEIGHT = 0.5
BEST_PHRASE_WEIGHT = 0.7
GROUP_WEIGHT = 0.4
PHRASE_TOKENS = 3
# About how far unrelated texts' cosines spread. Among a few like documents, smaller differences are not blown up to it.
COSINE_SPREAD = 0.07


class Index:
    """Documents, known by their positions. Each has fields to match by words, and fields that give its meaning.

    Documents of one group (the tools of a server, the passages of a file) lend each other some of their score.
    """

    def __init__(
        self, words: Callable[[], Sequence[Fields]], meanings: Sequence[Fields], groups: Sequence[str]
    ) -> None:
        self._embeddings = Embeddings(meanings)
        self._groups = np.unique(groups, return_inverse=True)[1]
        self._words = words
        self._bm25: Bm25 | None = None
        self._lock = threading.Lock()

    def rank(self, query: str, limit: int, *, wait_seconds: float, min_likeness: float = -1) -> list[int]:
        """The best documents, best first. One that shares no word with the query needs a cosine of `min_likeness`."""
        query = normalize_query(query)
        if not query or limit < 1:
            return []
        by_words = self._word_index().scores(terms(query))
        matches = by_words > 0
        scores = WORDS_WEIGHT * _standard(by_words, 1e-6)
        if embedded := self._embeddings.get(wait_seconds):
            by_meaning, likeness = _by_meaning(embedded, query)
            scores += by_meaning
            matches |= likeness >= min_likeness
        scores += GROUP_WEIGHT * (np.bincount(self._groups, scores) / np.bincount(self._groups))[self._groups]
        return _best(scores, np.flatnonzero(matches), limit)

    def _word_index(self) -> Bm25:
        """Built by the first search, while the model loads."""
        with self._lock:
            self._bm25 = self._bm25 or Bm25(self._words())
            return self._bm25


def _by_meaning(embedded: Embedded, query: str) -> tuple[Floats, Floats]:
    """Each document's score, and its cosine with the nearest clause.

    One vector for a whole request blurs all that it asks for. So a document is also judged by the clause and by the
    phrase that suit it best.
    """
    parts = [embedded.model.read(clause) for clause in clauses(query) or [query]]
    tokens = np.concatenate([part[1:-1] for part in parts])
    whole = np.concatenate(parts).mean(0)
    phrases = [tokens[start : start + PHRASE_TOKENS].sum(0) for start in range(0, len(tokens), PHRASE_TOKENS)]
    cosines = embedded.cosines(np.array([whole, *(part.mean(0) for part in parts), *phrases]))
    by_clause = cosines[1 : len(parts) + 1]
    overall = _standard((1 - BEST_PHRASE_WEIGHT) * cosines[0] + BEST_PHRASE_WEIGHT * cosines.max(axis=0))
    scores = (1 - BEST_CLAUSE_WEIGHT) * overall + BEST_CLAUSE_WEIGHT * _standard(by_clause).max(axis=0)
    return scores, by_clause.max(axis=0)


def _standard(scores: Floats, min_spread: float = COSINE_SPREAD) -> Floats:
    centered = scores - scores.mean(axis=-1, keepdims=True)
    standard: Floats = centered / np.maximum(centered.std(axis=-1, keepdims=True), min_spread)
    return standard


def _best(scores: Floats, among: NDArray[np.intp], limit: int) -> list[int]:
    """Ties go to the earlier document, so the same search always gives the same list."""
    if len(among) > limit:
        among = among[scores[among] >= np.partition(scores[among], -limit)[-limit]]
    best: list[int] = among[np.argsort(-scores[among], kind="stable")[:limit]].tolist()
    return best
