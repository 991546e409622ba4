"""The bearer tokens that name the users of an HTTP gateway."""

import hashlib
import json
import secrets
import time
from collections.abc import Iterable

import sqlalchemy as sa

from pegboard.errors import ConfigError
from pegboard.store.database import Database
from pegboard.store.records import TokenRecord
from pegboard.store.schema import tokens

PREFIX = "pegboard_"
"""Tells these tokens from JWTs and from `PEGBOARD_TOKEN`, and lets a secret scanner find them."""
MAX_NAME_LENGTH = 255


class Tokens:
    """`store.tokens`: each token's user and groups. A token itself is never stored."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, user: str, groups: Iterable[str] = ()) -> str:
        """Return a new token for a user. Their other tokens stay valid, each with its own groups."""
        names = sorted({_name("group", group) for group in groups})
        token = PREFIX + secrets.token_hex(32)
        row = {"user": _name("user", user), "groups": json.dumps(names), "created": time.time()}
        self._database.change(
            self._database.insert(tokens).values(digest=digest_of(token), **row).on_conflict_do_nothing()
        )
        return token

    def revoke(self, user: str) -> int:
        """Revoke all of a user's tokens, and return how many. Their rows stay, so that a later use has a name."""
        is_valid = (tokens.c.user == user.strip()) & tokens.c.revoked.is_(None)
        return self._database.change(tokens.update().where(is_valid).values(revoked=time.time()))

    def list(self, *, with_revoked: bool = False) -> list[TokenRecord]:
        """Return the valid tokens, or all of them, ordered by user."""
        query = tokens.select().where(sa.true() if with_revoked else tokens.c.revoked.is_(None))
        rows = self._database.rows(query.order_by(tokens.c.user, tokens.c.created))
        return [TokenRecord(r.digest, r.user, tuple(json.loads(r.groups)), r.created, r.revoked) for r in rows]


def digest_of(token: str) -> str:
    """Return the hash that a token is stored under. A token has 256 random bits, so it needs no salt or slow hash."""
    return hashlib.sha256(token.encode()).hexdigest()


def _name(kind: str, given: str) -> str:
    name = given.strip()
    if not (name and name.isprintable() and len(name) <= MAX_NAME_LENGTH):
        raise ConfigError(f"{given[:80]!r} cannot name a {kind}. Use 1 to {MAX_NAME_LENGTH} printable characters.")
    return name
