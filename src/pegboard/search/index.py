"""Scores documents against a query, by their words and their meaning together."""

from collections.abc import Sequence

import bm25s
import numpy as np

from pegboard.search.embeddings import Embeddings
from pegboard.search.model import Floats
from pegboard.search.words import terms


class Index:
    def __init__(self, documents: Sequence[tuple[str, str]]) -> None:
        self._embeddings = Embeddings([meaning for _, meaning in documents])
        self._words = bm25s.BM25()
        self._words.index([terms(words) or [""] for words, _ in documents], show_progress=False)

    def rank(self, query: str, limit: int, *, wait: bool) -> list[int]:
        scores: Floats = self._words.get_scores_from_ids(self._words.get_tokens_ids(terms(query)))
        scores /= max(scores.max(), 1e-9)
        if embedded := self._embeddings.get(wait=wait):
            near = embedded.vectors @ embedded.model.embed(query)
            scores = 0.3 * scores + 0.7 * (near - near.min()) / max(np.ptp(near), 1e-9)
        return [int(i) for i in np.argsort(-scores, kind="stable")[:limit] if scores[i] > 0]
