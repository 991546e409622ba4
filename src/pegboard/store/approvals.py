"""The tools that a user always allows."""

import hashlib
import json
import time
from fnmatch import fnmatchcase

import sqlalchemy as sa

from pegboard.store.database import Database, owned_by
from pegboard.store.records import ANYONE, Approval, Whose
from pegboard.store.schema import approvals


class Approvals:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, fingerprint: str, *, user: str | None, tool: str, server: str | None) -> None:
        """`fingerprint` stands for the tool's definition and its server's entry, so it ends when either changes."""
        insert = self._database.insert(approvals).on_conflict_do_nothing()
        row = {"fingerprint": fingerprint, "user": user, "tool": tool, "server": server, "created": time.time()}
        self._database.change(insert.values(id=_id(fingerprint, user), **row))

    def has(self, fingerprint: str, *, user: str | None) -> bool:
        return bool(self._database.rows(sa.select(approvals.c.id).where(approvals.c.id == _id(fingerprint, user))))

    def revoke(self, tool_pattern: str, *, user: Whose) -> int:
        """Take back the approvals of tools whose names match a pattern such as `files__*`, and count them."""
        ids = [_id(each.fingerprint, each.user) for each in self.list(user) if fnmatchcase(each.tool, tool_pattern)]
        return self._database.change(approvals.delete().where(approvals.c.id.in_(ids))) if ids else 0

    def list(self, user: Whose = ANYONE) -> list[Approval]:
        query = sa.select(*approvals.c["fingerprint", "user", "tool", "server", "created"])
        query = query.where(owned_by(approvals, user)).order_by(approvals.c.tool, approvals.c.created)
        return [Approval(*row) for row in self._database.rows(query)]


def _id(fingerprint: str, user: str | None) -> str:
    # One column, since a key cannot hold the NULL that stands for no user.
    return hashlib.sha256(json.dumps([fingerprint, user]).encode()).hexdigest()
