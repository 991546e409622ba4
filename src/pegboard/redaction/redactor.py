"""Replacing given secrets in text and in plain data."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from pegboard.redaction.credentials import could_be_ordinary, stands_as_credential
from pegboard.redaction.secret_index import forms_of

REDACTED = "[redacted-secret]"
"""What replaces a secret. People write a plain `[redacted]` too, so this differs, and `is_redacted` can look for it."""

# For `record`: the fields of messages, checkpoints, spans, pauses and tool definitions that hold an id or a name, and
# those that hold arbitrary data.
_NAME_FIELD = re.compile(
    r"(\w+[._])*(id|name|type|model|server)|role|status|user|thread|tool|for|first|pause|fingerprint|delivered|ts"
    r"|required|\$ref|updated_channels"
)
_DATA_FIELD = re.compile(r"(\w+\.)*(args|arguments|artifact|result|structured_?([Cc]ontent|response)|_meta|default)")
_BOOKKEEPING = ("channel_versions", "versions_seen", "pegboard_parts")
_FIELD = re.compile(r"[A-Za-z_:.]+")
_PROSE = re.compile(r"\s|://")


class Redactor:
    """Replaces a fixed set of secrets, in each of their encodings, with `REDACTED`."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._forms = {form for secret in secrets for form in forms_of(secret)}

    def text(self, text: str, before: str = "") -> str:
        """Return text with the secrets replaced.

        `before` is context, such as "password: " for the value of a field. It shows whether a short secret is being
        used as a credential, and is not part of the result.
        """
        parts, done = [], 0
        for start, end in sorted(self._spans(before + text, len(before))):
            if start >= done:
                parts += [text[done:start], REDACTED]
            done = max(done, end)
        return "".join(parts) + text[done:] if parts else text

    def data(self, value: Any, before: str = "") -> Any:
        """Return a copy of plain data with the secrets replaced in every string, including the keys."""
        match value:
            case str():
                return self.text(value, before)
            case bytes():
                return self.text(value.decode(errors="surrogateescape"), before).encode(errors="surrogateescape")
            case dict():
                return {self.data(key): self.data(item, _label(value, key)) for key, item in value.items()}
            case list() | tuple():
                labels = [before, *(_label_of_next(item) or before for item in value)]
                items = [self.data(item, label) for item, label in zip(value, labels, strict=False)]
                return items if isinstance(value, list) else tuple(items)
        return value

    def record(self, value: Any, before: str = "") -> Any:
        """Like `data`, but field names are kept, and so are the values of fields that hold an id or a name."""
        if isinstance(value, dict):
            return {self._key(key): self._field(value, key) for key in value}
        if isinstance(value, list | tuple) and not all(isinstance(item, str) for item in value):
            items = [self.record(item, before) for item in value]
            return items if isinstance(value, list) else tuple(items)
        return self.data(value, before)

    def _key(self, key: Any) -> Any:
        return key if isinstance(key, str) and _FIELD.fullmatch(key) else self.data(key)

    def _field(self, record: dict[Any, Any], key: Any) -> Any:
        value, name = record[key], str(key)
        is_owner = name in ("user", "user.id", "thread", "thread_id") and isinstance(value, str)
        if is_owner or name in _BOOKKEEPING or (_NAME_FIELD.fullmatch(name) and _is_name(value)):
            return value
        is_data = _DATA_FIELD.fullmatch(name) or (name == "input" and record.get("type") == "tool_use")
        return (self.data if is_data else self.record)(value, _label(record, key))

    def _spans(self, text: str, offset: int) -> Iterator[tuple[int, int]]:
        for form in self._forms:
            anywhere = not could_be_ordinary(form)
            start = text.find(form, offset)
            while start >= 0:
                end = start + len(form)
                if anywhere or stands_as_credential(text, start, end):
                    yield start - offset, end - offset
                start = text.find(form, end)


def _label(mapping: dict[Any, Any], key: Any) -> str:
    # Kubernetes and HAR files list variables and headers as {"name": ..., "value": ...}.
    name = mapping.get("name", mapping.get("key", key)) if key == "value" else key
    return f"{name[-100:]}: " if isinstance(name, str) else ""


def _label_of_next(item: Any) -> str:
    """Return the context that an item such as `--password` gives to the next item of a list."""
    return f"{item}: " if isinstance(item, str) and re.fullmatch(r"--[\w-]{1,60}|[A-Z][\w-]{1,60}", item) else ""


def _is_name(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_name, value))
    return isinstance(value, str) and not _PROSE.search(value)
