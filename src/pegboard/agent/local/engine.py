"""llama.cpp's server, in this process, on loopback and behind a key."""

import hashlib
import math
import os
import secrets
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import httpx2
import psutil

from pegboard.config import settings
from pegboard.config.folders import cache_folder, make_private
from pegboard.errors import ModelError
from pegboard.redaction.secrets import get_logger, remember
from pegboard.tools.tool import Json

ANSWERING, PREPARING = 0, 1
"""The server's slots. What is saved to disk is read in a slot of its own, which no question ever reaches."""

_SAVED_PROMPTS = 4  # Of 120 to 200 MB each, for the embedded model.

log = get_logger(__name__)


class Engine:
    """A running model, with a cache on disk of the prompt beginnings that it has already processed."""

    def __init__(self, path: Path, window: int, template: str) -> None:
        self.key = secrets.token_urlsafe(24)
        remember(self.key)
        self._folder = make_private(cache_folder() / "prompts")
        self._server = _start(path, window, template, self.key, self._folder)
        self.url: str = self._server.listening_address
        # The environment's proxy must see neither the key nor the prompts.
        headers = {"authorization": f"Bearer {self.key}"}
        self._http = httpx2.Client(base_url=self.url, headers=headers, timeout=None, trust_env=False, verify=False)
        self._identity = (str(path), path.stat().st_size, path.stat().st_mtime_ns)
        self._in_use: list[Json] | None = None

    def use(self, start: list[Json]) -> bool:
        """Have the next answer begin from the saved state of these messages. Return False if none is saved."""
        if self._in_use != start and self._restore(ANSWERING, start):
            self._in_use = start
        return self._in_use == start

    def resume_preparing(self, start: list[Json]) -> bool:
        """Load the saved state of these messages for preparing. On False, have the model read them, then `save`."""
        return self._restore(PREPARING, start)

    def save(self, start: list[Json], tokens: int) -> None:
        """Save the state that the model reached by reading these messages' `tokens`. A failure is only logged."""
        try:
            self._write(self._file(start), tokens)
        except (httpx2.HTTPError, OSError) as error:
            log.info("The prompt was not saved, so the next run reads it again: %s", error)

    def finish_preparing(self, start: list[Json]) -> None:
        """Free the preparing slot, and have the next answer begin from these messages."""
        with suppress(httpx2.HTTPError):  # The slots share one window.
            self._slot(PREPARING, "erase")
        self.use(start)
        self._in_use = start  # If it could not be saved, the first answer reads it, and later ones need not.

    def _restore(self, slot: int, start: list[Json]) -> bool:
        with suppress(httpx2.HTTPError, OSError):
            saved = self._file(start)
            if saved.exists() and self._slot(slot, "restore", saved.name).is_success:
                saved.touch()
                return True
            saved.unlink(missing_ok=True)  # It is damaged, or from another version, and trying it empties the slot.
        return False

    def _file(self, start: list[Json]) -> Path:
        # By the text that the model reads, since a chat template may put the date in it.
        text = self._http.post("/apply-template", json={"messages": start}).raise_for_status().text
        return self._folder / f"{hashlib.sha256(repr((self._identity, text)).encode()).hexdigest()[:32]}.state"

    def _write(self, saved: Path, tokens: int) -> None:
        draft = make_private(self._folder) / f"{secrets.token_hex(8)}.draft"
        try:
            if self._slot(PREPARING, "save", draft.name).raise_for_status().json()["n_saved"] != tokens:
                return  # Another caller has used or emptied the slot since. Its state would slow every later run.
            draft.chmod(0o600)
            draft.replace(saved)
        finally:
            draft.unlink(missing_ok=True)
        for old in sorted(self._folder.iterdir(), key=os.path.getmtime)[:-_SAVED_PROMPTS]:
            old.unlink(missing_ok=True)

    def _slot(self, slot: int, action: str, name: str = "") -> httpx2.Response:
        return self._http.post(f"/slots/{slot}", params={"action": action}, json={"filename": name})


_starting = threading.Lock()


def engine_for(path: Path, window: int, template: str) -> Engine:
    """Return the process's one engine for a model file. With no chat `template`, the file's own is used."""
    with _starting:
        return _engine(path, window, template)


_engine = cache(Engine)


def _start(path: Path, window: int, template: str, key: str, folder: Path) -> Any:
    # By default OpenMP's threads spin for long while they wait. On a busy machine that is ten times slower.
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    import xllamacpp  # type: ignore[import-untyped]

    params = xllamacpp.CommonParams()
    params.model.path, params.chat_template = str(path), template
    params.hostnames, params.port, params.api_keys, params.ui = ["127.0.0.1"], 0, [key], False
    params.n_ctx, params.n_parallel, params.kv_unified = window, 2, True
    # A request is cancelled only between batches, so small ones keep Ctrl-C quick.
    params.n_batch = params.n_ubatch = 128
    params.cache_ram_mib, params.cache_idle_slots, params.slot_save_path = 0, False, f"{folder}{os.sep}"
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = thread_count()
    if len(xllamacpp.get_device_info()) == 1:  # On a CPU alone, it makes each token after a long prompt slower.
        params.flash_attn_type = xllamacpp.llama_flash_attn_type.LLAMA_FLASH_ATTN_TYPE_DISABLED
    params.warmup, params.fit_params, params.verbosity = False, False, -1
    params.default_template_kwargs = {"enable_thinking": "false"}
    try:
        return xllamacpp.Server(params)
    except RuntimeError as error:
        raise ModelError(
            f"llama.cpp could not load {path}: the file is damaged, is not a chat model, or needs more memory than "
            "is free. Download it again (if it is the embedded model's, just delete it), or name another model."
        ) from error


def thread_count() -> int:
    """Return the number of physical cores that this process may use. More threads only wait for each other."""
    if chosen := settings.whole_number("PEGBOARD_LOCAL_THREADS"):
        return chosen
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1, 8]  # Past eight, memory sets the pace.
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    with suppress(OSError, ValueError):  # A container's share.
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        limits.append(math.ceil(int(quota) / int(period)))
    return min(limits)
