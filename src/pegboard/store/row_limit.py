"""Keeps a table of a store in memory from growing for as long as its process runs."""

import itertools

import sqlalchemy as sa

from pegboard.store.database import Database


class RowLimit:
    """Deletes the rows that are older than the latest `most` by the column `time`, if they meet `may_go`.

    It does nothing in a store on disk.
    """

    def __init__(self, database: Database, time: sa.Column[float], most: int, *may_go: sa.ColumnElement[bool]) -> None:
        [key] = time.table.primary_key
        old = sa.select(key).order_by(time.desc()).offset(most).correlate(None)
        self._database, self._delete = database, time.table.delete().where(key.in_(old), *may_go)
        self._added, self._period = itertools.count(1), most // 10

    def note_row(self) -> None:
        """Call this for each row that is added. Once in a while, it deletes the old ones."""
        if self._database.location.in_memory and next(self._added) % self._period == 0:
            self._database.change(self._delete)
