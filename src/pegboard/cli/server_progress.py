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
    """While the block runs, name each server that takes long enough to start for the user to notice.

    With `failures`, also print the error of each server whose tools could not be listed.
    """
    from pegboard.board import ServerDirectory

    directory = ServerDirectory(board)
    done, reported = threading.Event(), set[str]()

    def report(final: bool = False) -> None:
        for name, server in directory.servers().items():
            if name not in directory.entries:
                continue
            unlisted_error = server.error if server.catalog is None else None
            if server.starting and not final and name not in reported:
                reported.add(name)
                print_note(f"Starting server {name}…")
            elif failures and unlisted_error and unlisted_error not in reported:
                reported.add(unlisted_error)
                print_note(unlisted_error, fg="yellow")

    def watch() -> None:
        while not done.wait(0.25):
            report()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
        report(final=True)
