"""Embeds texts in the background, holding up neither an answer nor the process's exit."""

import atexit
import importlib.util
import random
import threading
import time
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pegboard.config.folders import cache_folder
from pegboard.config.secrets import get_logger
from pegboard.search import model
from pegboard.search.cache import VectorCache, as_stored
from pegboard.search.model import Floats, Model

RETRY_SECONDS = 300
# A search that must not wait still waits for what is all but done: vectors on disk, and a few new texts.
FEW_TEXTS = 64
MOMENT_SECONDS = 3
_BATCH = 32

log = get_logger(__name__)


class Embedded(NamedTuple):
    model: Model
    vectors: Floats
    """One row for each text."""


class Embeddings:
    """The vectors of some texts. Work starts at once, and stops when this object is dropped."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._lock = threading.Lock()
        self._job = _Job(texts, VectorCache(cache_folder()), weakref.ref(self))

    def get(self, *, wait: bool) -> Embedded | None:
        """The vectors, or None while they are being made or the model is out of reach."""
        with self._lock:
            if self._job.worth_repeating():
                self._job = _Job(self._job.texts, self._job.cache, weakref.ref(self))
            job = self._job
        if wait:
            job.join()
        elif job.is_alive():
            job.no_use_waiting.wait(MOMENT_SECONDS)
            job.no_use_waiting.set()
        return job.result


class _Job(threading.Thread):
    # A process that finds the model out of reach says so once, and leaves it alone for a while.
    retry_at = 0.0

    def __init__(self, texts: Sequence[str], cache: VectorCache, owner: weakref.ref[Embeddings]) -> None:
        super().__init__(name="pegboard-embeddings", daemon=True)
        self.texts, self.cache, self._owner = texts, cache, owner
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
            log.warning("Searching by words alone, since the model %s is not available: %s", model.REPOSITORY, reason)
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
            files = model.download()
            self.downloading = False
        with _loading:
            return model.load(files) if self._wanted() else None

    def _embed(self, loaded: Model) -> Embedded | None:
        known = self.cache.get(self.texts)
        missing = list(set(self.texts) - known.keys())
        if len(missing) > FEW_TEXTS:
            self.no_use_waiting.set()
        # In an order of their own, processes that start on the same catalog together share the work.
        random.Random().shuffle(missing)
        for start in range(0, len(missing), _BATCH):
            batch = missing[start : start + _BATCH]
            known |= self.cache.get(batch)
            made = {text: as_stored(loaded.embed(text)) for text in batch if text not in known and self._wanted()}
            self.cache.put(made)
            known |= made
            if not self._wanted():
                return None
        return Embedded(loaded, np.array([known[text] for text in self.texts], dtype=np.float32))


_loading = threading.Lock()
_exiting = threading.Event()


@atexit.register
def _stop() -> None:
    """Let each job finish the text in hand and save its batch. One cut off in native code would abort the process."""
    _exiting.set()
    for thread in threading.enumerate():
        if isinstance(thread, _Job) and not thread.downloading:
            thread.join(5)
