"""Ranking documents against a query by keywords (BM25) and by meaning (embeddings) together."""

import threading
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from pegboard.search.bm25 import Bm25, Fields
from pegboard.search.embeddings import BackgroundEmbedder, DocumentVectors
from pegboard.search.model import Floats
from pegboard.search.queries import clauses, normalize_query
from pegboard.search.words import terms

# Scores are in standard deviations from the mean of all documents, so that they can be added.
WORDS_WEIGHT = 0.35
BEST_CLAUSE_WEIGHT = 0.5
BEST_PHRASE_WEIGHT = 0.7
GROUP_WEIGHT = 0.4
PHRASE_TOKENS = 3
# Roughly the standard deviation of cosines between unrelated texts. It is a floor when standardizing, so that tiny
# differences among a few similar documents are not magnified.
COSINE_SPREAD = 0.07


class HybridIndex:
    """Ranks a fixed list of documents, which are identified by their positions in it.

    Each document has fields to match by keyword, fields to embed, and a group, such as a tool's server or a passage's
    file. A document's score is raised by the mean score of its group.
    """

    def __init__(
        self, keyword_fields: Callable[[], Sequence[Fields]], semantic_fields: Sequence[Fields], groups: Sequence[str]
    ) -> None:
        self._embeddings = BackgroundEmbedder(semantic_fields)
        self._groups = np.unique(groups, return_inverse=True)[1]
        self._keyword_fields = keyword_fields
        self._bm25: Bm25 | None = None
        self._lock = threading.Lock()

    def rank(self, query: str, limit: int, *, wait_seconds: float, min_similarity: float = -1) -> list[int]:
        """Return the positions of the best documents, best first.

        If the embeddings are not ready within `wait_seconds`, only keywords count. A document that shares no word with
        the query is returned only if its cosine similarity is at least `min_similarity`.
        """
        query = normalize_query(query)
        if not query or limit < 1:
            return []
        by_words = self._word_index().scores(terms(query))
        matches = by_words > 0
        scores = WORDS_WEIGHT * _standardized(by_words, 1e-6)
        if vectors := self._embeddings.get(wait_seconds):
            by_meaning, similarity = _by_meaning(vectors, query)
            scores += by_meaning
            matches |= similarity >= min_similarity
        scores += GROUP_WEIGHT * (np.bincount(self._groups, scores) / np.bincount(self._groups))[self._groups]
        return _best(scores, np.flatnonzero(matches), limit)

    def _word_index(self) -> Bm25:
        """Return the BM25 index. The first search builds it, while the embedding model is loading."""
        with self._lock:
            self._bm25 = self._bm25 or Bm25(self._keyword_fields())
            return self._bm25


def _by_meaning(vectors: DocumentVectors, query: str) -> tuple[Floats, Floats]:
    """Return each document's semantic score, and its cosine similarity to the closest clause of the query.

    A query may ask for several things, and a single vector blurs them. So each document is also scored against the
    clause and the short phrase that suit it best.
    """
    parts = [vectors.model.read(clause) for clause in clauses(query) or [query]]
    tokens = np.concatenate([part[1:-1] for part in parts])
    whole = np.concatenate(parts).mean(0)
    phrases = [tokens[start : start + PHRASE_TOKENS].sum(0) for start in range(0, len(tokens), PHRASE_TOKENS)]
    cosines = vectors.cosines(np.array([whole, *(part.mean(0) for part in parts), *phrases]))
    by_clause = cosines[1 : len(parts) + 1]
    overall = _standardized((1 - BEST_PHRASE_WEIGHT) * cosines[0] + BEST_PHRASE_WEIGHT * cosines.max(axis=0))
    scores = (1 - BEST_CLAUSE_WEIGHT) * overall + BEST_CLAUSE_WEIGHT * _standardized(by_clause).max(axis=0)
    return scores, by_clause.max(axis=0)


def _standardized(scores: Floats, min_spread: float = COSINE_SPREAD) -> Floats:
    centered = scores - scores.mean(axis=-1, keepdims=True)
    standard: Floats = centered / np.maximum(centered.std(axis=-1, keepdims=True), min_spread)
    return standard


def _best(scores: Floats, among: NDArray[np.intp], limit: int) -> list[int]:
    """Return the `limit` positions in `among` with the highest scores.

    Ties go to the earlier one, for stable results.
    """
    if len(among) > limit:
        among = among[scores[among] >= np.partition(scores[among], -limit)[-limit]]
    best: list[int] = among[np.argsort(-scores[among], kind="stable")[:limit]].tolist()
    return best
