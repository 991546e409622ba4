"""A board's entries, kept current with the files that they come from."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pegboard.config import dotenv
from pegboard.config.dotenv_reload import WatchedDotenv
from pegboard.config.entry import ServerEntry
from pegboard.config.files import read_entries
from pegboard.config.references import files_read_by
from pegboard.config.watch import WatchedFile
from pegboard.errors import ConfigError
from pegboard.redaction.secrets import get_logger

log = get_logger(__name__)

Entries = Mapping[str, ServerEntry]


class LiveConfig:
    """The entries of some config files, which follow those files, `.env`, and the files that the entries read.

    Each file keeps its last good version by itself, so a broken one does not hold up a change in another. `fixed` are
    entries from the command line. With `optional`, a file need not exist yet. Any thread may use it.
    """

    def __init__(self, paths: Iterable[Path], fixed: Sequence[ServerEntry] = (), *, optional: bool = False) -> None:
        def read(path: Path) -> Entries:
            return {} if optional and not path.exists() else read_entries(path)

        self._configs = [WatchedFile(path.expanduser().absolute(), read) for path in paths]
        self._fixed = fixed
        self._dotenv = WatchedDotenv(dotenv.loaded_from) if dotenv.loaded_from else None
        self._referenced: dict[Path, WatchedFile[None]] = {}
        self._clash: str | None = None
        self._lock = threading.Lock()
        self._take(self._combined())

    @property
    def stale(self) -> bool:
        """Whether a file has changed and `refresh` has not finished with it yet."""
        return any(file.stale for file in self._files) or self._lock.locked()

    @property
    def problems(self) -> list[str]:
        """Why what is on disk is not all in use. Each has been logged once."""
        return list(filter(None, [*(file.problem for file in self._files), self._clash]))

    def refresh(self, apply: Callable[[Entries], object]) -> None:
        """Read the files that have changed, and if any is good, call `apply` with the entries. This blocks.

        The entries may be the same as before while the values of their variables are not.
        """
        if not self.stale:
            return
        with self._lock:
            if not (taken := [file for file in self._files if file.refresh()]):
                return
            if self._dotenv and self._dotenv in taken:
                self._dotenv.apply()
            try:
                self._take(self._combined())
                self._clash = None
            except ConfigError as error:
                if (clash := f"{error} Until then, the servers stay as they were.") != self._clash:
                    log.warning("%s", clash)
                self._clash = clash
            apply(self.entries)

    @property
    def _files(self) -> list[WatchedFile[Any]]:
        return [*self._configs, *filter(None, [self._dotenv]), *self._referenced.values()]

    def _take(self, entries: Entries) -> None:
        self.entries = entries
        paths = {path for entry in entries.values() for path in files_read_by(entry)}
        paths -= {self._dotenv.path} if self._dotenv else set()
        # These are read when an entry's variables are filled in, so here it is enough to notice a change.
        self._referenced = {path: self._referenced.get(path) or WatchedFile(path, lambda _: None) for path in paths}

    def _combined(self) -> Entries:
        found = [(entry, str(file.path)) for file in self._configs for entry in file.value.values()]
        first: dict[str, tuple[ServerEntry, str]] = {}
        for entry, origin in (*found, *((entry, "--server") for entry in self._fixed)):
            other, other_origin = first.setdefault(entry.name, (entry, origin))
            if other != entry:
                raise NameClash(
                    f"Two servers are named {entry.name!r}, from {other_origin} and {origin}. "
                    "Rename one; with --server, write 'NAME=COMMAND'."
                )
        return {name: entry for name, (entry, _) in first.items()}


class NameClash(ConfigError):
    """Two different entries have the same name."""
