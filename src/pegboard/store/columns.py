"""Column types that hold any Python text, on either database."""

import json
import re
from typing import Any

import sqlalchemy as sa

from pegboard.redaction.secrets import redact, redact_keeping_names

# Postgres refuses NUL, and neither driver takes a lone surrogate. Each is stored as a noncharacter and four hex digits.
_UNSAFE = re.compile("[\0\ud800-\udfff\ufdd0]")
_ESCAPED = re.compile("\ufdd0([0-9a-f]{4})")


def _escape(text: str) -> str:
    if text.isascii() and "\0" not in text:
        return text
    return _UNSAFE.sub(lambda found: f"\ufdd0{ord(found[0]):04x}", text)


def _unescape(text: str) -> str:
    return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), text) if "\ufdd0" in text else text


class Text(sa.TypeDecorator[str]):
    """Text that comes back as it went in, and sorts by code point."""

    impl = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return None if value is None else _escape(str(value))

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return None if value is None else _unescape(value)


class Prose(Text):
    """Text without the process's secrets. Whoever writes a user's row removes that user's."""

    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return None if value is None else _escape(redact(value, None))


class Document(sa.TypeDecorator[Any]):
    """JSON without the process's secrets. Whoever writes a user's row removes that user's."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str | None:
        if value is None:
            return None
        return _escape(json.dumps(redact_keeping_names(value, None), ensure_ascii=False, default=_in_words))

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        return None if value is None else json.loads(_unescape(value))


def _in_words(value: object) -> str:
    return redact(str(value), None)
