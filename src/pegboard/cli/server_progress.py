"""Tell the user about servers that are slow to start, or that fail."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from pegboard.cli.terminal import print_note

if TYPE_CHECKING:
    from pegboard.board import Board


@contextmanager
def watch_servers(board: "Board", *, failures: bool = True) -> Iterator[None]:
    """Say which servers are starting, where that takes long enough to notice, and which could not be listed."""
    done, said = threading.Event(), set[str]()

    def look(final: bool = False) -> None:
        for name in board.calls.catalog.sources.entries:
            server = board.calls.catalog.server(name)
            if server.starting and not final and name not in said:
                said.add(name)
                print_note(f"Starting server {name}…")
            elif failures and server.error and server.catalog is None and server.error not in said:
                said.add(server.error)
                print_note(server.error, fg="yellow")

    def watch() -> None:
        while not done.wait(0.25):
            look()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
        look(final=True)
