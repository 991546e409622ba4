"""What lets the background process run a whole `pegboard call`, so that the command need import almost nothing.

The process never reads a board's files or variables on a command's behalf. A command that has done so itself leaves a
shortcut. It holds for later commands with the same options, folder and environment, while no file that went into it
changes. Any other command takes the long way, and leaves a shortcut of its own.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from pegboard.board import Board, Question, ServerDirectory
from pegboard.daemon.peer import Peer
from pegboard.daemon.registry import Kept, current_command
from pegboard.daemon.spec import Spec, disk_stamp, limits_of
from pegboard.redaction.secrets import hold
from pegboard.servers import Server
from pegboard.tools import Json, Tool

MAX_SHORTCUTS = 64


class Shortcut:
    """One kept server, with the policy, names and store that it has on one command's board."""

    def __init__(self, kept: Kept, wire: Json) -> None:
        self.kept = kept
        self.context: Json = wire["context"]
        """The options, folder and environment of the commands that it holds for."""
        self.names: dict[str, str] = wire["names"]
        """The server's own name for each tool, by every name that can be typed for it."""
        self._spec, self._store = Spec.from_wire(wire["spec"]), wire["store"]
        self._store_inode: int | None = None
        self._secrets = hold(wire["secrets"], None)
        self._files: dict[str, list[int] | None] = wire["files"]
        self._on_catalog_changed: Callable[[], None] = lambda: None

    @property
    def current(self) -> bool:
        """Whether a command that read its files now would come to the same server."""
        unchanged = all(file_stamp(path) == stamp for path, stamp in self._files.items())
        if self._store_inode not in (None, _inode(self._store)):  # Traces would go to a file that was deleted.
            return False
        return self.kept.available and unchanged and disk_stamp(self._spec.entry) == self._spec.stamp

    @cached_property
    def board(self) -> Board:
        """A board with this one server, which records its calls where the command would."""
        entry = self._spec.entry
        board = Board({entry.name: entry}, store=self._store, trace=True, on_question=_ask_command)
        ServerDirectory(board).make_servers_with(self._kept_server)
        return board

    @contextmanager
    def used_by(self, command: Peer) -> Iterator[None]:
        """Keep the server for a command while the block runs, and put the server's questions to that command."""
        self.kept.users.add(command)
        self.kept.use_limits(limits_of(self._spec.entry))
        self.kept.note_process()
        token = current_command.set(command)
        try:
            yield
        finally:
            current_command.reset(token)
            self.kept.leave(command)
            self._store_inode = _inode(self._store)

    def find_tool(self, name: str) -> Tool | None:
        """Return the tool that a typed name stands for, if the server still has it."""
        return next((tool for tool in ServerDirectory(self.board).tools if tool.remote_name == self.names[name]), None)

    async def close(self) -> None:
        """Save the board's traces and close its store. The server is left running."""
        self.kept.on_catalog_changed.discard(self._on_catalog_changed)
        if "board" in vars(self):
            await asyncio.to_thread(self.board.close)

    def _kept_server(self, source: object, limiter: object, on_catalog_changed: Callable[[], None], *_: Any) -> Server:
        self._on_catalog_changed = on_catalog_changed
        self.kept.on_catalog_changed.add(on_catalog_changed)
        return self.kept.server


class Shortcuts:
    """The shortcuts that commands have left, newest first."""

    def __init__(self) -> None:
        self._all: list[Shortcut] = []

    def add(self, shortcut: Shortcut) -> None:
        """Put a shortcut first, so that it is found before any older one."""
        self._all.insert(0, shortcut)

    def find(self, context: Json, name: str) -> Shortcut | None:
        """Return the shortcut to the tool of this name, if one holds for a command with this context."""
        return next(
            (each for each in self._all if each.context == context and name in each.names and each.current), None
        )

    async def sweep(self) -> None:
        """Close the shortcuts that are not in use, and whose server has ended or that are too many."""
        for position, shortcut in enumerate(list(self._all)):
            if not shortcut.kept.users and (position >= MAX_SHORTCUTS or not shortcut.kept.available):
                self._all.remove(shortcut)
                await shortcut.close()


def file_stamp(path: str | Path) -> list[int] | None:
    """Return a value that changes when a file does, or None if there is no file. It ends with the time of that."""
    try:
        found = Path(path).stat()
    except OSError:
        return None
    return [found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns]


def _inode(path: str) -> int | None:
    stamp = file_stamp(path)
    return stamp[0] if stamp else None


async def _ask_command(question: Question) -> Any:
    return await current_command.get().request("question", **vars(question))
