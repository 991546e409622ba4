"""Embedding documents in the background, without delaying an answer or the process's exit."""

import atexit
import concurrent.futures.thread  # noqa: F401  The download needs it, and it cannot be imported during an exit.
import importlib.util
import math
import os
import random
import threading
import time
import weakref
from collections.abc import Sequence

import numpy as np

from pegboard.config.folders import cache_folder
from pegboard.redaction.secrets import get_logger
from pegboard.search import model
from pegboard.search.bm25 import Fields
from pegboard.search.cache import VectorCache
from pegboard.search.model import DIMENSIONS, Floats, Model, unit_vectors

RETRY_SECONDS = 300
# Even a search that asked not to wait does so briefly, if the vectors are on disk or only a few texts are new.
FEW_TEXTS = 100
BRIEF_WAIT_SECONDS = 3
_BATCH = 32
# Use at most half of the cores, since the agent is working at the same time.
_THREADS = min(4, (os.cpu_count() or 2) // 2)

log = get_logger(__name__)


class DocumentVectors:
    """The documents' vectors, and the model that made them."""

    # Multiply in blocks this small so that BLAS stays on one thread. Its threads busy-wait, which on a loaded machine
    # costs ten times as much as the work itself.
    _DOCUMENTS, _QUERIES = 32, 16

    def __init__(self, model: Model, vectors: Floats) -> None:
        self.model, self._size = model, len(vectors)
        padded = np.pad(vectors, [(0, -len(vectors) % self._DOCUMENTS), (0, 0)])
        self._blocks = padded.reshape(-1, self._DOCUMENTS, DIMENSIONS).transpose(0, 2, 1)

    def cosines(self, queries: Floats) -> Floats:
        """Return the cosine similarities, with a row for each query vector and a column for each document."""
        groups = (
            unit_vectors(queries[start : start + self._QUERIES]) for start in range(0, len(queries), self._QUERIES)
        )
        rows = np.concatenate([(group @ self._blocks).transpose(1, 0, 2) for group in groups])
        return rows.reshape(len(queries), -1)[:, : self._size]


class BackgroundEmbedder:
    """Computes a vector for each document, as the weighted sum of its fields' vectors.

    The work starts at once on another thread, and stops if this object is garbage collected.
    """

    def __init__(self, documents: Sequence[Fields]) -> None:
        self._lock = threading.Lock()
        self._job = _Job(documents, VectorCache(cache_folder()), weakref.ref(self))

    def get(self, wait_seconds: float) -> DocumentVectors | None:
        """Wait up to `wait_seconds` for the vectors. Return None if they are not ready or the model is unavailable."""
        with self._lock:
            if self._job.should_retry():
                self._job = _Job(self._job.documents, self._job.cache, weakref.ref(self))
            job = self._job
        if wait_seconds > 0:
            job.join(None if wait_seconds == math.inf else wait_seconds)
        elif job.is_alive():
            job.stop_waiting.wait(BRIEF_WAIT_SECONDS)
            job.stop_waiting.set()
        return job.result


class _Job(threading.Thread):
    """One attempt to load the model and embed the documents."""

    # Shared by all jobs, so that a process that cannot get the model warns once and then pauses its attempts.
    retry_at = 0.0

    def __init__(self, documents: Sequence[Fields], cache: VectorCache, owner: weakref.ref[BackgroundEmbedder]) -> None:
        super().__init__(name="pegboard-embeddings", daemon=True)
        self.documents, self.cache, self._owner = documents, cache, owner
        self.result: DocumentVectors | None = None
        self.stop_waiting = threading.Event()
        self.downloading = False
        self.start()

    def should_retry(self) -> bool:
        """Return whether the job ended with no result, by failing or by a fork, and a new one may start now."""
        return not self.is_alive() and self.result is None and time.monotonic() >= _Job.retry_at

    def run(self) -> None:
        try:
            if time.monotonic() >= _Job.retry_at and (encoder := self._load()):
                self.result = self._embed(encoder)
        # Three native libraries and a download can fail in any way. Keyword search still works without them.
        except Exception as error:
            _Job.retry_at = time.monotonic() + RETRY_SECONDS
            reason = str(error).partition("\n")[0] or type(error).__name__
            # While the process exits, failures are expected and not worth a warning.
            if threading.main_thread().is_alive():
                log.warning(
                    "Searching by words alone, since the model %s is not available: %s", model.REPOSITORY, reason
                )
        finally:
            self.stop_waiting.set()

    def _wanted(self) -> bool:
        return self._owner() is not None and not _exiting.is_set()

    def _load(self) -> Model | None:
        if importlib.util.find_spec("onnxruntime") is None:
            raise ImportError("ONNX Runtime is not installed.")
        if (files := model.on_disk()) is None:
            self.downloading = True
            self.stop_waiting.set()
            if not self._wanted():
                return None
            files = model.download()
            self.downloading = False
        with _loading:
            return model.load(files) if self._wanted() else None

    def _embed(self, encoder: Model) -> DocumentVectors | None:
        texts = list({text for document in self.documents for text, _ in document})
        known = self.cache.get(texts)
        missing = [text for text in texts if text not in known]
        if len(missing) > FEW_TEXTS:
            self.stop_waiting.set()
        # Shuffle, so that processes that start on the same documents together share the work through the cache.
        random.Random().shuffle(missing)
        batches = iter([missing[start : start + _BATCH] for start in range(0, len(missing), _BATCH)])

        def work() -> None:
            while self._wanted() and (batch := next(batches, None)):
                known.update(self.cache.get(batch))
                todo = (text for text in batch if text not in known and self._wanted())
                made = {text: encoder.embed(text).astype(np.float16) for text in todo}
                self.cache.put(made)
                known.update(made)

        # These are daemon threads, because a thread pool would delay the exit until all of the work was done.
        others = [threading.Thread(target=work, daemon=True) for _ in range(_THREADS - 1)] if missing else []
        for thread in others:
            thread.start()
        work()
        for thread in others:
            thread.join()
        if not self._wanted():
            return None
        vectors = np.empty((len(self.documents), DIMENSIONS), dtype=np.float32)
        for row, document in enumerate(self.documents):
            weights = np.array([weight for _, weight in document], dtype=np.float32)
            vectors[row] = weights @ np.array([known[text] for text, _ in document], dtype=np.float32)
        return DocumentVectors(encoder, unit_vectors(vectors))


_loading = threading.Lock()
_exiting = threading.Event()
if hasattr(os, "register_at_fork"):  # A child must not inherit a model that is half loaded.
    os.register_at_fork(before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release)


@atexit.register
def _stop() -> None:
    """At exit, let each job finish its current text and save its batch.

    A thread that was killed inside native code would abort the process.
    """
    _exiting.set()
    for thread in threading.enumerate():
        if isinstance(thread, _Job) and not thread.downloading:
            thread.join(5)
