"""The tools that a user always allows, and what people were asked about single calls."""

import hashlib
import json
import time
from fnmatch import fnmatchcase

import sqlalchemy as sa

from pegboard.store.database import DAY, Database, owned_by
from pegboard.store.records import ANYONE, Approval, UserFilter
from pegboard.store.row_limit import RowLimit
from pegboard.store.schema import approvals, requests, threads

KEEP_REQUESTS_DAYS = 30
"""How long to keep a request that has no stored thread. The others stay as long as their thread."""
KEEP_REQUESTS_IN_MEMORY = 10_000


class Approvals:
    """`store.approvals`: the answers of "always", by user and tool."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._limit = RowLimit(database, requests.c.created, KEEP_REQUESTS_IN_MEMORY)

    def add(self, fingerprint: str, *, user: str | None, tool: str, server: str | None) -> None:
        """Record that a user always allows a tool.

        `fingerprint` is a digest of the tool's definition and its server's entry, so the approval lapses when either
        changes.
        """
        insert = self._database.insert(approvals).on_conflict_do_nothing()
        row = {"fingerprint": fingerprint, "user": user, "tool": tool, "server": server, "created": time.time()}
        self._database.change(insert.values(id=_id(fingerprint, user), **row))

    def has(self, fingerprint: str, *, user: str | None) -> bool:
        """Return whether this user always allows the tool with this fingerprint."""
        return bool(self._database.rows(sa.select(approvals.c.id).where(approvals.c.id == _id(fingerprint, user))))

    def revoke(self, tool_pattern: str, *, user: UserFilter) -> int:
        """Revoke the approvals of tools whose names match a pattern such as `files__*`, and return how many."""
        ids = [_id(each.fingerprint, each.user) for each in self.list(user) if fnmatchcase(each.tool, tool_pattern)]
        return self._database.change(approvals.delete().where(approvals.c.id.in_(ids))) if ids else 0

    def remove(self, fingerprint: str, *, user: str | None) -> None:
        """Revoke one approval, if it exists."""
        self._database.change(approvals.delete().where(approvals.c.id == _id(fingerprint, user)))

    def list(self, user: UserFilter = ANYONE) -> list[Approval]:
        """Return a user's approvals, or by default everyone's, ordered by the tool's name."""
        query = sa.select(*approvals.c["fingerprint", "user", "tool", "server", "created"])
        query = query.where(owned_by(approvals, user)).order_by(approvals.c.tool, approvals.c.created)
        return [Approval(*row) for row in self._database.rows(query)]

    def record_request(self, key: str, *, thread: str | None, fingerprint: str, repeat: bool) -> None:
        """Record what a person is being asked about the call with this key, in place of any earlier request for it."""
        if self._database.claim_maintenance("requests"):
            is_old = requests.c.created < time.time() - KEEP_REQUESTS_DAYS * DAY
            self._database.change(
                requests.delete().where(is_old, ~sa.exists().where(threads.c.id == requests.c.thread))
            )
        row = {"thread": thread, "fingerprint": fingerprint, "is_repeat": repeat, "created": time.time()}
        insert = self._database.insert(requests).values(key=key, **row)
        self._database.change(insert.on_conflict_do_update(index_elements=["key"], set_=row))
        self._limit.note_row()

    def find_request(self, key: str) -> tuple[str, bool] | None:
        """Return the `fingerprint` and `repeat` that were recorded for the call with this key, if any."""
        rows = self._database.rows(sa.select(*requests.c["fingerprint", "is_repeat"]).where(requests.c.key == key))
        return (rows[0].fingerprint, rows[0].is_repeat) if rows else None


def _id(fingerprint: str, user: str | None) -> str:
    # The two are hashed into one column, because a primary key cannot hold the NULL that means no user.
    return hashlib.sha256(json.dumps([fingerprint, user]).encode()).hexdigest()
