"""The tools that a user always allows."""

import hashlib
import json
import time
from fnmatch import fnmatchcase

import sqlalchemy as sa

from pegboard.store.database import Database, owned_by
from pegboard.store.records import ANYONE, Approval, UserFilter
from pegboard.store.schema import approvals


class Approvals:
    """`store.approvals`: the answers of "always", by user and tool."""

    def __init__(self, database: Database) -> None:
        self._database = database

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

    def list(self, user: UserFilter = ANYONE) -> list[Approval]:
        """Return a user's approvals, or by default everyone's, ordered by the tool's name."""
        query = sa.select(*approvals.c["fingerprint", "user", "tool", "server", "created"])
        query = query.where(owned_by(approvals, user)).order_by(approvals.c.tool, approvals.c.created)
        return [Approval(*row) for row in self._database.rows(query)]


def _id(fingerprint: str, user: str | None) -> str:
    # The two are hashed into one column, because a primary key cannot hold the NULL that means no user.
    return hashlib.sha256(json.dumps([fingerprint, user]).encode()).hexdigest()
