"""The embedding model: MiniLM, quantized to 8 bits and run on ONNX Runtime."""

import os
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pegboard._text import encodable

Floats = NDArray[np.float32]

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
FILES = ("tokenizer.json", "onnx/model_quantized.onnx")
DIMENSIONS = 384
MAX_TOKENS = 128

# Each library reads its variable once, when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


class Files(NamedTuple):
    """The paths of the model's two files."""

    tokenizer: str
    weights: str


class Model:
    """The loaded embedding model. It is safe to use from any thread."""

    def __init__(self, files: Files) -> None:
        import onnxruntime  # type: ignore[import-untyped]
        from tokenizers import Tokenizer

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # A session with threads of its own crashes a forked child.
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(files.weights, options, providers=["CPUExecutionProvider"])
        self._tokenizer = Tokenizer.from_file(files.tokenizer).compile()

    def embed(self, text: str) -> Floats:
        """Return one vector of length 1 for the text."""
        return unit_vectors(self.read(text).mean(axis=0))

    def read(self, text: str) -> Floats:
        """Return a vector for each token of the text. The first and last are those of the start and end markers."""
        # Texts are never batched: quantization scales a batch as a whole, so a vector would depend on the others.
        text = encodable(text[: MAX_TOKENS * 10])
        tokens = self._tokenizer.encode(text, padding=None, truncation=None).ids
        ids = np.array([[*tokens[:-1][: MAX_TOKENS - 1], tokens[-1]]], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vectors: Floats = self._session.run(None, inputs)[0][0]
        return vectors


def unit_vectors(vectors: Floats) -> Floats:
    """Scale a vector, or each row of a matrix, to length 1."""
    scaled: Floats = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)
    return scaled


def on_disk() -> Files | None:
    """Return the model's files if they are in the Hugging Face cache, without using the network."""
    from huggingface_hub.constants import HF_HUB_CACHE

    # Follow the cache's documented layout. The client's own lookup would add 0.2 s of imports to every process.
    snapshot = Path(HF_HUB_CACHE, f"models--{REPOSITORY.replace('/', '--')}", "snapshots", REVISION)
    paths = [snapshot / name for name in FILES]
    return Files(*map(str, paths)) if all(path.is_file() for path in paths) else None


def download() -> Files:
    """Download the model's files to the Hugging Face cache, and return their paths."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url
    from huggingface_hub.utils import silent_tqdm  # type: ignore[attr-defined]

    # With no network this fails at once, whereas a download would retry for half a minute and log each attempt.
    get_hf_file_metadata(hf_hub_url(REPOSITORY, FILES[0], revision=REVISION), token=False)
    # A progress bar from the background would be drawn over the answer.
    options: dict[str, Any] = {"revision": REVISION, "token": False, "tqdm_class": silent_tqdm}
    return Files(*(hf_hub_download(REPOSITORY, name, **options) for name in FILES))


load = cache(Model)
