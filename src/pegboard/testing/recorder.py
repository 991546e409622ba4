"""`recording`: the block in which models, servers and searches are recorded or replayed."""

import os
import secrets
import threading
from collections.abc import Awaitable, Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from langchain_core.globals import get_llm_cache, set_llm_cache

from pegboard import _recorder
from pegboard.board.sync_async import Caller
from pegboard.errors import ConfigError
from pegboard.testing import models
from pegboard.testing.other_requests import OtherRequests
from pegboard.testing.servers import RecordedServer, ReplayedServer, StandInServer
from pegboard.testing.tape import Tape
from pegboard.tools import Json, Tool

_lock = threading.Lock()


@contextmanager
def recording(path: str | os.PathLike[str]) -> Iterator[None]:
    """Record the block's model replies, and its servers' tools and results, in a JSON file. If that exists, replay it.

    A replay needs no key, network or server. Your own functions run. It raises `ReplayError`, with the difference, at
    the first request or call that was not recorded, and at the end if any that was recorded has not been made.

    The file is written only if the block ends without an exception. `PEGBOARD_RECORD=1` records again.
    """
    file = Path(path).expanduser().absolute()
    if file.is_dir():
        raise ConfigError(f"{file} is a folder. Give the recording a file's name, such as {file / 'run.json'}.")
    tape = Tape(file) if _records_again() or not file.exists() else Tape.load(file)
    with _lock:
        if _recorder.current:
            raise ConfigError("A recording covers the whole process, and one is open already. End it first.")
        _recorder.current = _Recorder(tape)
    cache = get_llm_cache()
    set_llm_cache(OtherRequests(tape))
    try:
        yield
    except Exception:
        tape.check()  # Whatever failed after a departure was probably caused by it.
        raise
    finally:
        set_llm_cache(cache)
        _recorder.current = None
    tape.finish()


def _records_again() -> bool:
    value = os.environ.get("PEGBOARD_RECORD", "").strip()
    if value.lower() not in ("", "0", "false", "no", "1", "true", "yes"):
        raise ConfigError(f"PEGBOARD_RECORD is {value!r}. Set it to 1 to record again, or leave it unset.")
    return value.lower() in ("1", "true", "yes")


class _Recorder:
    """Implements `pegboard._recorder.Recorder`, which describes these methods."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._servers: dict[Hashable, StandInServer] = {}

    def load_model(self, spec: str, settings: Json, load: Callable[[], Any]) -> Any:
        return models.load(self._tape, spec, settings, load)

    async def ask(self, request: Any, send: Callable[[Any], Awaitable[Any]], caller: Caller) -> Any:
        return await (models.replay if self._tape.is_replay else models.record)(self._tape, request, send, caller)

    def server(self, real: Any, board: Hashable, on_catalog_changed: Callable[[], None]) -> Any:
        self._tape.check()
        # By name, since an entry with an unset variable gets a new `Server` each time that it is looked up.
        key = (board, real.name, real.source.user)
        with _lock:
            if key not in self._servers:
                kind = ReplayedServer if self._tape.is_replay else RecordedServer
                self._servers[key] = kind(self._tape, real, on_catalog_changed)
            self._servers[key].real = real
            return self._servers[key]

    def search(self, query: str, limit: int, tools: Sequence[Tool], find: Callable[[], list[Any]]) -> list[Any]:
        # The functions are part of the request, since a change to one that was not found might have had it found.
        functions = {tool.name: tool.description for tool in tools if tool.server is None}
        request = self._tape.masked({"query": query, "limit": limit, "functions": functions})
        if self._tape.is_replay:
            by_name = {tool.name: tool for tool in tools}
            return [by_name[name] for name in self._tape.take("searches", request)["tools"] if name in by_name]
        found = find()
        self._tape.add("searches", request, {"tools": [tool.name for tool in found]})
        return found

    def new_result_id(self) -> str:
        # All ids of digits alone count as the same number of tokens, so a preview is always cut at the same place.
        return f"result_{secrets.randbelow(10**12):012}"
