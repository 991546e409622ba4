"""Embeds texts in the background, holding up neither an answer nor the process's exit."""

import atexit
import concurrent.futures.thread  # noqa: F401  The download needs it, and it refuses to be imported during an exit.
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
from pegboard.search.model import DIMENSIONS, Floats, Model, unit

RETRY_SECONDS = 300
# A search that must not wait still waits for what is all but done: vectors on disk, and a few new texts.
FEW_TEXTS = 100
MOMENT_SECONDS = 3
_BATCH = 32
# Half of the machine at most: the agent has work to do beside this.
_THREADS = min(4, (os.cpu_count() or 2) // 2)

log = get_logger(__name__)


class Embedded:
    """The documents' vectors, and the model that made them."""

    # BLAS keeps a product this small on one thread. Its threads spin, which on a busy machine costs ten times the work.
    _DOCUMENTS, _QUERIES = 32, 16

    def __init__(self, model: Model, vectors: Floats) -> None:
        self.model, self._size = model, len(vectors)
        padded = np.pad(vectors, [(0, -len(vectors) % self._DOCUMENTS), (0, 0)])
        self._blocks = padded.reshape(-1, self._DOCUMENTS, DIMENSIONS).transpose(0, 2, 1)

    def cosines(self, queries: Floats) -> Floats:
        """A row for each query, and a column for each document."""
        groups = (unit(queries[start : start + self._QUERIES]) for start in range(0, len(queries), self._QUERIES))
        rows = np.concatenate([(group @ self._blocks).transpose(1, 0, 2) for group in groups])
        return rows.reshape(len(queries), -1)[:, : self._size]


class Embeddings:
    """A vector for each document, the weighted sum of its fields. Work starts at once, and stops if this is dropped."""

    def __init__(self, documents: Sequence[Fields]) -> None:
        self._lock = threading.Lock()
        self._job = _Job(documents, VectorCache(cache_folder()), weakref.ref(self))

    def get(self, wait_seconds: float) -> Embedded | None:
        """The vectors, or None while they are being made or the model is out of reach."""
        with self._lock:
            if self._job.worth_repeating():
                self._job = _Job(self._job.documents, self._job.cache, weakref.ref(self))
            job = self._job
        if wait_seconds > 0:
            job.join(None if wait_seconds == math.inf else wait_seconds)
        elif job.is_alive():
            job.no_use_waiting.wait(MOMENT_SECONDS)
            job.no_use_waiting.set()
        return job.result


class _Job(threading.Thread):
    # A process that finds the model out of reach says so once, and leaves it alone for a while.
    retry_at = 0.0

    def __init__(self, documents: Sequence[Fields], cache: VectorCache, owner: weakref.ref[Embeddings]) -> None:
        super().__init__(name="pegboard-embeddings", daemon=True)
        self.documents, self.cache, self._owner = documents, cache, owner
        self.result: Embedded | None = None
        self.no_use_waiting = threading.Event()
        self.downloading = False
        self.start()

    def worth_repeating(self) -> bool:
        """It ended with nothing (it failed, or a fork left it behind), and the pause after a failure is over."""
        return not self.is_alive() and self.result is None and time.monotonic() >= _Job.retry_at

    def run(self) -> None:
        try:
            if time.monotonic() >= _Job.retry_at and (loaded := self._load()):
                self.result = self._embed(loaded)
        except Exception as error:  # Three native libraries and a download: whatever fails, words still serve.
            _Job.retry_at = time.monotonic() + RETRY_SECONDS
            reason = str(error).partition("\n")[0] or type(error).__name__
            if threading.main_thread().is_alive():  # During an exit, things fail that are not at fault.
                log.warning(
                    "Searching by words alone, since the model %s is not available: %s", model.REPOSITORY, reason
                )
        finally:
            self.no_use_waiting.set()

    def _wanted(self) -> bool:
        return self._owner() is not None and not _exiting.is_set()

    def _load(self) -> Model | None:
        if importlib.util.find_spec("onnxruntime") is None:
            raise ImportError("ONNX Runtime is not installed.")
        if (files := model.on_disk()) is None:
            self.downloading = True
            self.no_use_waiting.set()
            if not self._wanted():
                return None
            files = model.download()
            self.downloading = False
        with _loading:
            return model.load(files) if self._wanted() else None

    def _embed(self, loaded: Model) -> Embedded | None:
        texts = list({text for document in self.documents for text, _ in document})
        known = self.cache.get(texts)
        missing = [text for text in texts if text not in known]
        if len(missing) > FEW_TEXTS:
            self.no_use_waiting.set()
        # In an order of their own, processes that start on the same catalog together share the work.
        random.Random().shuffle(missing)
        batches = iter([missing[start : start + _BATCH] for start in range(0, len(missing), _BATCH)])

        def work() -> None:
            while self._wanted() and (batch := next(batches, None)):
                known.update(self.cache.get(batch))
                todo = (text for text in batch if text not in known and self._wanted())
                made = {text: loaded.embed(text).astype(np.float16) for text in todo}
                self.cache.put(made)
                known.update(made)

        # Not a pool's threads, which would hold up the exit until all of the work was done.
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
        return Embedded(loaded, unit(vectors))


_loading = threading.Lock()
_exiting = threading.Event()
if hasattr(os, "register_at_fork"):  # A child must not inherit a model that is half loaded.
    os.register_at_fork(before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release)


@atexit.register
def _stop() -> None:
    """Let each job finish the text in hand and save its batch. One cut off in native code would abort the process."""
    _exiting.set()
    for thread in threading.enumerate():
        if isinstance(thread, _Job) and not thread.downloading:
            thread.join(5)
