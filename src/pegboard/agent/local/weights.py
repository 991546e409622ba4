"""The embedded model's file: fetched once, and after that found with no network."""

import os
import shutil
import sys
from pathlib import Path

from filelock import FileLock, Timeout
from huggingface_hub import constants

from pegboard.config.secrets import redact
from pegboard.errors import ModelError

REPOSITORY = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
PUBLISHED = "smollm2-1.7b-instruct-q4_k_m.gguf"
_EXAMPLES = {
    "OPENAI_API_KEY": "openai:gpt-5-mini",
    "ANTHROPIC_API_KEY": "anthropic:claude-haiku-4-5",
    "GROQ_API_KEY": "groq:openai/gpt-oss-120b",
    "OPENROUTER_API_KEY": "openrouter:openai/gpt-oss-120b",
}


def location() -> Path:
    """Beside the hub's own cache, so that every Pegboard home and environment shares one copy."""
    return Path(constants.HF_ASSETS_CACHE) / "pegboard" / "smollm2-1.7b-instruct.gguf"


def fetch() -> Path:
    """Give the model's file, downloading it first if need be. It appears under its name only when it is whole."""
    target = location()
    if target.exists():
        return target
    for variable, model in _EXAMPLES.items():
        if os.environ.get(variable):
            _tell(f"{variable} is set. To use it and skip this download, pass -m {model} or set PEGBOARD_MODEL.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with _turn(target):
            if not target.exists():
                _install(target)
    except Exception as error:
        reason = redact(str(error.__cause__ or error)).partition("\n")[0].rstrip(".")
        raise ModelError(
            f"Could not fetch the embedded model into {target.parent}: {reason}. Check the network and the disk, "
            "and try again; or name another model, such as -m local:PATH.gguf."
        ) from error
    return target


def _turn(target: Path) -> FileLock:
    lock = FileLock(target.with_suffix(".lock"))
    try:
        with lock.acquire(blocking=False):
            pass
    except Timeout:
        _tell("Another process is fetching the embedded model. Waiting for it.")
    return lock


def _install(target: Path) -> None:
    from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError

    # Whole downloads stay here until the end, so an interruption costs only the one in progress.
    staging = target.with_suffix(".download")
    for leftover in staging.rglob("*.incomplete"):
        leftover.unlink()
    staging.mkdir(exist_ok=True)
    whole = staging / PUBLISHED
    _tell(f"Downloading the embedded model, {REPOSITORY} (1 GB). This happens once.")
    try:
        published = _download(f"{REPOSITORY}-GGUF", PUBLISHED, staging)
    except (EntryNotFoundError, HfHubHTTPError) as error:
        if not any(isinstance(cause, HfHubHTTPError) for cause in (error, error.__cause__)):
            raise
        from pegboard.agent.local.convert import SOURCES, convert

        _tell("The hub does not serve that file. Downloading the full weights (3.4 GB), to convert them.")
        whole = staging / "converted.gguf"
        convert({name: _download(REPOSITORY, name, staging) for name in SOURCES}, whole)
    else:
        if published != whole:
            shutil.copyfile(published, whole)
    with whole.open("rb+") as file:
        os.fsync(file.fileno())
    whole.replace(target)
    shutil.rmtree(staging, ignore_errors=True)


def _download(repository: str, name: str, staging: Path) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(repository, name)
    return Path(cached if isinstance(cached, str) else hf_hub_download(repository, name, local_dir=staging))


def _tell(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
