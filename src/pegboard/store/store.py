"""`Store`, the entry point. Its parts are imported on first use, since SQLAlchemy is slow to load."""

from __future__ import annotations

import os
import threading
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pegboard.store.location import Location

if TYPE_CHECKING:
    from pegboard.store.approvals import Approvals
    from pegboard.store.attachments import Attachments
    from pegboard.store.database import Database
    from pegboard.store.evaluations import Evaluations
    from pegboard.store.journal import Journal
    from pegboard.store.leases import Leases
    from pegboard.store.results import Results
    from pegboard.store.threads import Threads
    from pegboard.store.tokens import Tokens
    from pegboard.store.traces import Traces


class Store:
    """A SQLite file or a Postgres database, shared safely by threads and processes. Failures raise `StoreError`.

    `location` is a path, a URL or `":memory:"`. With none it is `PEGBOARD_DATABASE_URL`, or else a file in the
    user's data folder. Nothing is opened until it is needed.
    """

    def __init__(self, location: str | os.PathLike[str] | None = None) -> None:
        self._location = Location.parse(location)
        self._database: Database | None = None
        self._lock = threading.Lock()

    @property
    def url(self) -> str:
        """Where the store is, as `Store` takes it. It may hold a password: show `str(store)` instead."""
        return self._location.url

    @property
    def path(self) -> Path | None:
        """The SQLite file, or None for a store in Postgres or in memory."""
        return self._location.path

    @property
    def in_memory(self) -> bool:
        """Whether the store ends with this process."""
        return self._location.in_memory

    @property
    def database(self) -> Database:
        """The transactions and connections that all parts of the store share."""
        from pegboard.store.database import Database

        with self._lock:
            self._database = self._database or Database(self._location)
            return self._database

    @cached_property
    def journal(self) -> Journal:
        """The record of each write that a tool was sent."""
        from pegboard.store.journal import Journal

        return Journal(self.database)

    @cached_property
    def approvals(self) -> Approvals:
        """The tools that users always allow."""
        from pegboard.store.approvals import Approvals

        return Approvals(self.database)

    @cached_property
    def results(self) -> Results:
        """The results that were too large to show to a model whole."""
        from pegboard.store.results import Results

        return Results(self.database)

    @cached_property
    def threads(self) -> Threads:
        """The conversations: their owners, titles and pending approvals."""
        from pegboard.store.threads import Threads

        return Threads(self.database)

    @cached_property
    def leases(self) -> Leases:
        """The leases that let one turn at a time run on a thread."""
        from pegboard.store.leases import Leases

        return Leases(self.database)

    @cached_property
    def tokens(self) -> Tokens:
        """The bearer tokens of an HTTP gateway's users."""
        from pegboard.store.tokens import Tokens

        return Tokens(self.database)

    @cached_property
    def traces(self) -> Traces:
        """The recorded runs and their spans."""
        from pegboard.store.traces import Traces

        return Traces(self.database)

    @cached_property
    def attachments(self) -> Attachments:
        """The images, files and long texts that traced calls returned."""
        from pegboard.store.attachments import Attachments

        return Attachments(self.database)

    @cached_property
    def evaluations(self) -> Evaluations:
        """The scores that `pegboard eval` gave."""
        from pegboard.store.evaluations import Evaluations

        return Evaluations(self.database)

    def close(self) -> None:
        """Close the database connections. A store that is used again reopens them."""
        if self._database:
            self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __str__(self) -> str:
        return str(self._location)
