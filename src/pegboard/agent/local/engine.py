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
from pegboard.config.secrets import get_logger, remember
from pegboard.errors import ModelError
from pegboard.tools.tool import Json

PLANNING, ANSWERING = 0, 1
"""Each kind of request has a slot of its own, so that an answer does not push the list of tools out of the cache."""

_SAVED_PROMPTS = 3  # About 170 MB each.

log = get_logger(__name__)


class Engine:
    def __init__(self, path: Path, window: int) -> None:
        self.key = secrets.token_urlsafe(24)
        remember(self.key)
        self._folder = make_private(cache_folder() / "prompts")
        self._server = _start(path, window, self.key, self._folder)
        self.url: str = self._server.listening_address
        # The environment's proxy must see neither the key nor the prompts.
        headers = {"authorization": f"Bearer {self.key}"}
        self._http = httpx2.Client(base_url=self.url, headers=headers, timeout=None, trust_env=False, verify=False)
        self._identity = (str(path), path.stat().st_size, path.stat().st_mtime_ns)
        self._primed: Path | None = None
        self._lock = threading.Lock()

    def restore(self, opening: list[Json]) -> bool:
        """Whether the messages that open every planning request are in the cache, from disk if need be.

        Reading them is most of the wait for an answer. If they are not there, have the model read them, and `save`.
        """
        saved = self._file(opening)
        with self._lock, suppress(httpx2.HTTPError, OSError):
            if self._primed != saved and saved.exists() and self._slot("restore", saved.name).is_success:
                self._primed = saved
                saved.touch()
        return self._primed == saved

    def save(self, opening: list[Json]) -> None:
        """Keep what was just read for later runs. No question has been planned yet, so the file holds none."""
        saved = self._file(opening)
        with self._lock:
            if self._primed != saved:
                self._primed = saved
                try:
                    self._write(saved)
                except (httpx2.HTTPError, OSError) as error:
                    log.info("The prompt was not saved, so the next run reads it again: %s", error)

    def _file(self, opening: list[Json]) -> Path:
        return self._folder / f"{hashlib.sha256(repr((self._identity, opening)).encode()).hexdigest()[:32]}.state"

    def _write(self, saved: Path) -> None:
        draft = make_private(self._folder) / f"{secrets.token_hex(8)}.draft"
        try:
            self._slot("save", draft.name).raise_for_status()
            draft.chmod(0o600)
            draft.replace(saved)
        finally:
            draft.unlink(missing_ok=True)
        for old in sorted(self._folder.iterdir(), key=os.path.getmtime)[:-_SAVED_PROMPTS]:
            old.unlink(missing_ok=True)

    def _slot(self, action: str, name: str) -> httpx2.Response:
        return self._http.post(f"/slots/{PLANNING}", params={"action": action}, json={"filename": name})


_starting = threading.Lock()


def engine_for(path: Path, window: int) -> Engine:
    """One engine serves every agent in the process."""
    with _starting:
        return _engine(path, window)


_engine = cache(Engine)


def _start(path: Path, window: int, key: str, folder: Path) -> Any:
    # By default OpenMP's threads spin for long while they wait. On a busy machine that is ten times slower.
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    import xllamacpp  # type: ignore[import-untyped]

    params = xllamacpp.CommonParams()
    params.model.path = str(path)
    params.hostnames, params.port, params.api_keys, params.ui = ["127.0.0.1"], 0, [key], False
    params.n_ctx, params.n_parallel, params.kv_unified = window, 2, True
    # A request is cancelled only between batches, so small ones keep Ctrl-C quick.
    params.n_batch = params.n_ubatch = 128
    params.cache_ram_mib, params.cache_idle_slots, params.slot_save_path = 0, False, f"{folder}{os.sep}"
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = thread_count()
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
    """The real cores that this process may use. More threads than that wait for each other at every step."""
    if chosen := settings.whole_number("PEGBOARD_LOCAL_THREADS"):
        return chosen
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1, 8]  # Past eight, memory sets the pace.
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    with suppress(OSError, ValueError):  # A container's share.
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        limits.append(math.ceil(int(quota) / int(period)))
    return min(limits)
