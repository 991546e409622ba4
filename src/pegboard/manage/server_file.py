"""Edit a list of servers in place. Its comments and order stay, and no other writer's change is lost."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from filelock import FileLock, Timeout

from pegboard.config.entry import ServerEntry
from pegboard.config.files import entries_in, table_keys
from pegboard.config.folders import data_folder, make_private
from pegboard.errors import ConfigError
from pegboard.install.clients import Entry
from pegboard.install.documents import Document
from pegboard.install.errors import ChangedError
from pegboard.install.saving import Change, save
from pegboard.install.scopes import SERVERS

T = TypeVar("T")

LOCK_SECONDS = 30
MAX_TRIES = 5
"""An editor takes no lock, so it may save between our reading and our writing."""

_ENABLING_KEYS = ("enabled", "isActive")
"""Other clients' keys, which are false where ours, `disabled`, is true."""


class ServerFile:
    """A list of servers with pending edits. Its tables may be under any client's key, or the file may be one table."""

    def __init__(self, path: Path) -> None:
        self.path, self.document = path, Document(path)

    @property
    def written(self) -> dict[str, Any]:
        """Each entry as it is written, whether it is enabled, disabled or mistaken."""
        tables = map(self.document.table, table_keys(self.document.data))
        return {name: raw for table in tables for name, raw in table.items() if not _is_comment(name, raw)}

    def entries(self) -> dict[str, ServerEntry]:
        """Return the enabled servers as a board would read them after the edits, or raise its `ConfigError`."""
        return entries_in(self.document.after().decode("utf-8-sig"), self.path)

    def add(self, name: str, entry: Entry) -> None:
        """Put a new entry after the others."""
        self.document.put((*next(iter(table_keys(self.document.data)), SERVERS), name), entry)

    def remove(self, name: str) -> None:
        """Remove an entry, but not the comments around it."""
        for keys in self._places(name):
            self.document.remove(keys)
        if self.document.data and not table_keys(self.document.data):  # A board refuses a file with no table.
            self.document.put(SERVERS, {})

    def set_enabled(self, name: str, enabled: bool) -> bool:
        """Turn a server on or off, with the key that its entry has for that. Return whether that is a change."""
        document = self.document
        for keys in self._places(name):
            entry = document.table(keys)
            own_keys = [key for key in _ENABLING_KEYS if key in entry]
            for key in own_keys:
                document.put((*keys, key), enabled)
            if enabled and entry.get("disabled"):
                document.remove((*keys, "disabled"))
            elif not (enabled or own_keys):
                document.put((*keys, "disabled"), True)
        return document.edited

    def _places(self, name: str) -> list[tuple[str, ...]]:
        return [(*keys, name) for keys in table_keys(self.document.data) if name in self.document.table(keys)]


@dataclass(frozen=True)
class Edited(Generic[T]):
    """What an edit returned, and where the file's earlier content is, if it had any and was changed."""

    result: T
    backup: Path | None


def edit(path: Path, change: Callable[[ServerFile], T]) -> Edited[T]:
    """Apply `change` to the file as it is now, and save it in one step. If `change` raises, nothing is written.

    Commands take turns. If another program saves the file meanwhile, `change` is applied again to its version.
    """
    try:
        with FileLock(make_private(data_folder()) / "servers.lock", timeout=LOCK_SECONDS):
            for _ in range(MAX_TRIES - 1):
                with suppress(ChangedError):
                    return _edit_once(path, change)
            return _edit_once(path, change)
    except Timeout:
        raise ConfigError(f"Another command has been editing servers for {LOCK_SECONDS} s. Try again.") from None
    except OSError as error:
        raise ConfigError(f"Cannot edit {path}: {error.strerror} ({error.filename}).") from None


def hide_from_others(path: Path) -> bool:
    """Make a file that is about to hold a key readable by its owner alone. Return whether others could read it."""
    with suppress(FileNotFoundError):
        if os.name == "posix" and (mode := stat.S_IMODE(path.stat().st_mode)) & 0o077:
            path.chmod(mode & 0o700)
            return True
    return False


def _edit_once(path: Path, change: Callable[[ServerFile], T]) -> Edited[T]:
    file = ServerFile(path)
    result = change(file)
    changes = [Change(path, file.document.before, file.document.after())] if file.document.edited else []
    return Edited(result, save(changes).get(path))


def _is_comment(name: str, raw: Any) -> bool:
    return name.startswith(("_", "//", "$")) and isinstance(raw, str)
