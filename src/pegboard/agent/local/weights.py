"""The embedded model's file: fetched once, and after that found with no network."""

import hashlib
import os
import shutil
import sys
from pathlib import Path

from filelock import FileLock, Timeout
from huggingface_hub import constants

from pegboard.errors import ModelError
from pegboard.redaction.secrets import redact

PUBLISHED = "SmolLM3-Q4_K_M.gguf"
_PUBLISHED_AT = "ggml-org/SmolLM3-3B-GGUF", "4965cb60b150737b68a0408c36aeefb65078f894"
_SOURCES_AT = "HuggingFaceTB/SmolLM3-3B", "a07cc9a04f16550a088caea529712d1d335b0ac1"
SOURCES = {
    "config.json": "c72b1031274ff4626e434d0019e88e95a767460135db9ee492eb80652b786af1",
    "tokenizer.json": "7b6a500b662a34eb3f0374db856ba4ad7de4c81040571d78dc0d357238930005",
    "model.safetensors.index.json": "e3a7254c086c4a78f95ad5864f435d165ffed1ed8998326ce5107b4423c15b76",
    "model-00001-of-00002.safetensors": "e5eed4113a925264c33e3cdf76cd9f547c06a207ef2270914a7274a2bf685ffd",
    "model-00002-of-00002.safetensors": "6c3ad90646457295723e4da5ee8afac47006e20407b122df5174693dd8d68a43",
}
"""The SHA-256 of each file at that revision."""
CHAT_TEMPLATE = (
    "{% for message in messages %}{{ '<|im_start|>' + message.role + '\\n' }}"
    "{% if message.role == 'system' %}{{ 'Reasoning Mode: /no_think\\n\\n' }}{% endif %}"
    "{% if message.role == 'assistant' %}{{ '<think>\\n\\n</think>\\n' }}{% endif %}"
    "{{ message.content + '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n<think>\\n\\n</think>\\n' }}{% endif %}"
)
"""SmolLM3's format with its long reasoning off. Its own template has the date, which would spoil a saved prompt."""

_OLD_MODEL = "smollm2-1.7b-instruct.gguf"
_REFUSALS = {401, 403, 404, 410, 451}
_EXAMPLES = {
    "OPENAI_API_KEY": "openai:gpt-6-luna",
    "ANTHROPIC_API_KEY": "anthropic:claude-haiku-4-5",
    "GROQ_API_KEY": "groq:openai/gpt-oss-120b",
    "OPENROUTER_API_KEY": "openrouter:openai/gpt-oss-120b",
}


def location() -> Path:
    """Return the model's path. It is beside the hub's own cache, so that every Pegboard home shares one copy."""
    return Path(constants.HF_ASSETS_CACHE) / "pegboard" / "smollm3-3b.gguf"


def fetch() -> Path:
    """Give the model's file, downloading it first if need be. It appears under its name only when it is whole."""
    target = location()
    if target.exists():
        return target
    for variable, model in _EXAMPLES.items():
        if os.environ.get(variable):
            _notify(f"{variable} is set. To use it and skip this download, pass -m {model} or set PEGBOARD_MODEL.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with _download_lock(target):
            if not target.exists():
                _install(target)
    except Exception as error:
        reason = redact(str(error.__cause__ or error)).partition("\n")[0].rstrip(".")
        raise ModelError(
            f"Could not fetch the embedded model into {target.parent}: {reason}. Check the network and the disk, "
            "and try again; or name another model, such as -m local:PATH.gguf."
        ) from error
    if (old := target.with_name(_OLD_MODEL)).exists():
        _notify(f"The earlier embedded model is no longer used. To free 1 GB, delete {old}")
    return target


def _download_lock(target: Path) -> FileLock:
    lock = FileLock(target.with_suffix(".lock"))
    try:
        with lock.acquire(blocking=False):
            pass
    except Timeout:
        _notify("Another process is fetching the embedded model. Waiting for it.")
    return lock


def _install(target: Path) -> None:
    # Whole downloads stay here until the end, so an interruption costs only the one in progress.
    staging = target.with_suffix(".download")
    for leftover in staging.rglob("*.incomplete"):
        leftover.unlink()
    staging.mkdir(exist_ok=True)
    whole = staging / PUBLISHED
    _notify("Downloading the embedded model, SmolLM3-3B (1.9 GB). This happens once.")
    try:
        published = _download(*_PUBLISHED_AT, PUBLISHED, staging)
    except Exception as error:
        if not _is_refusal(error):
            raise
        from pegboard.agent.local.convert import convert

        _notify("The hub does not serve that file. Downloading the full weights (6.2 GB), to convert them.")
        whole = staging / "converted.gguf"
        convert(lambda name: _source(name, staging), whole, CHAT_TEMPLATE)
    else:
        if published != whole:
            shutil.copyfile(published, whole)
    with whole.open("rb+") as file:
        os.fsync(file.fileno())
    whole.replace(target)
    shutil.rmtree(staging, ignore_errors=True)


def _is_refusal(error: BaseException) -> bool:
    """Whether the hub will never serve a file, as against a hub that is busy, down or out of reach."""
    responses = (getattr(cause, "response", None) for cause in (error, error.__cause__))
    return any(response is not None and response.status_code in _REFUSALS for response in responses)


def _source(name: str, staging: Path) -> Path:
    repository, revision = _SOURCES_AT
    try:
        path = _download(repository, revision, name, staging)
    except Exception as error:
        if not _is_refusal(error):
            raise
        path = _download(repository, "main", name, staging)  # A mirror may keep no history.
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if digest != SOURCES[name]:
        (staging / name).unlink(missing_ok=True)
        raise ValueError(f"the hub's {name} is not that of {repository} at revision {revision[:7]}")
    return path


def _download(repository: str, revision: str, name: str, staging: Path) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(repository, name, revision=revision), str):
        return Path(cached)
    return Path(hf_hub_download(repository, name, revision=revision, local_dir=staging))


def _notify(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
