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
    """Text that is read back exactly as it was written, and sorts by code point."""

    impl = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return None if value is None else _escape(str(value))

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return None if value is None else _unescape(value)


class RedactedText(Text):
    """Text with the process's secrets removed. The caller must remove a user's own secrets before writing."""

    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return None if value is None else _escape(redact(value, None))


class RedactedJson(sa.TypeDecorator[Any]):
    """JSON with the process's secrets removed. The caller must remove a user's own secrets before writing."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str | None:
        if value is None:
            return None
        return _escape(json.dumps(redact_keeping_names(value, None), ensure_ascii=False, default=_redacted_str))

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        return None if value is None else json.loads(_unescape(value))


def _redacted_str(value: object) -> str:
    return redact(str(value), None)
