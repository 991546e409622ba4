"""What a tool returned that does not fit in its span: a long text, an image or a file."""

from collections.abc import Sequence

import sqlalchemy as sa

from pegboard.store.database import Database
from pegboard.store.records import Attachment
from pegboard.store.schema import attachments

_KEY = attachments.c["run_id", "span_id", "position"]


class Attachments:
    """`store.attachments`: the whole results of traced calls. `trace_writer.py` writes and prunes them."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def list(self, run_ids: Sequence[str]) -> list[Attachment]:
        """Return the attachments of these runs, without their content."""
        query = sa.select(*_KEY, *attachments.c["call_id", "media_type", "size"])
        rows = self._database.rows(query.where(attachments.c.run_id.in_(run_ids)).order_by(*_KEY))
        return [Attachment(*row) for row in rows]

    def read(self, run_id: str, span_id: str, position: int) -> tuple[str, bytes] | None:
        """Return an attachment's media type and content, or None if it is not kept."""
        query = sa.select(*attachments.c["media_type", "content"])
        rows = self._database.rows(
            query.where(*(column == value for column, value in zip(_KEY, (run_id, span_id, position), strict=True)))
        )
        return (rows[0].media_type, rows[0].content) if rows else None
