"""The secrets that this process knows, and their removal from whatever it shows or keeps."""

import json
import logging
import os
import threading
from base64 import b64encode
from collections.abc import Iterable
from typing import Any, TypeVar
from urllib.parse import quote, quote_plus

from pegboard.config.credentials import SHORTEST, secrets_in
from pegboard.config.text import each_string, encodable, strings_in

REDACTED = "[redacted-secret]"
"""Not the plain `[redacted]`, which people write too. So any process can tell text that has lost a secret."""

_T = TypeVar("_T")
_FEW = 48
"""Up to this many strings, looking for each in turn beats an automaton."""


class _Batch:
    """Many strings, found in one pass over a text."""

    def __init__(self, forms: tuple[str, ...]) -> None:
        from ahocorasick_rs import AhoCorasick, Implementation

        self.forms = forms
        self.automaton = AhoCorasick(forms, store_patterns=False, implementation=Implementation.ContiguousNFA)


class _Known:
    """Every form of every secret. Readers take no lock: `state` is replaced whole."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.values: set[str] = set()
        self.environment: dict[Any, Any] = {}
        self.state: tuple[tuple[str, ...], tuple[_Batch, ...]] = ((), ())

    def add(self, value: str) -> None:
        if value in self.values:
            return
        with self.lock:
            recent, batches = self.state
            recent += tuple(_forms(value))
            if len(recent) > _FEW:
                # Only batches of like size merge, so there are few, and a new user's token rebuilds little.
                while batches and len(batches[-1].forms) <= 6 * len(recent):
                    recent, batches = batches[-1].forms + recent, batches[:-1]
                recent, batches = (), (*batches, _Batch(recent))
            self.state = recent, batches
            self.values.add(value)

    def spans(self, text: str) -> list[tuple[int, int]]:
        if _raw_environment() != self.environment:
            self._read_environment()
        recent, batches = self.state
        spans = []
        for form in recent:
            start = text.find(form)
            while start >= 0:
                spans.append((start, start + len(form)))
                start = text.find(form, start + len(form))
        if batches:
            text = encodable(text)
            for batch in batches:
                spans += [match[1:] for match in batch.automaton.find_matches_as_indexes(text, overlapping=True)]
        return spans

    def _read_environment(self) -> None:
        with self.lock:
            now = dict(_raw_environment())
            for name, value in now.items() - self.environment.items():
                remember_named(os.fsdecode(name), os.fsdecode(value))
            self.environment = now


_known = _Known()


def remember(value: str | None) -> None:
    """Keep a secret out of all that is redacted from now on. Of a URL, only the password and tokens are secret."""
    if value and value not in _known.values:
        remember_named("secret", value)


def remember_found(secrets: Iterable[str]) -> None:
    """Remember, just as they are, secrets that `credentials` has picked out."""
    for secret in secrets:
        _known.add(secret)


def remember_named(name: str, value: str) -> None:
    """Remember whatever is secret in a variable or header, which may be nothing."""
    remember_found(secrets_in(name, value))


def redact(text: str) -> str:
    if not (spans := _known.spans(text)):
        return text
    parts, done = [], 0
    for start, end in sorted(spans):
        if start >= done:
            parts += [text[done:start], REDACTED]
        done = max(done, end)
    return "".join(parts) + text[done:]


def redact_json(value: _T) -> _T:
    """Redact every string, keys too. A value with no secret in it comes back as the same object."""
    clean: _T = each_string(value, redact) if _known.spans("\0".join(strings_in(value))) else value
    return clean


def is_redacted(value: Any) -> bool:
    """Whether a secret has been taken out of any string in a value."""
    return any(REDACTED in text for text in strings_in(value))


def get_logger(name: str) -> logging.Logger:
    """A logger whose records, tracebacks included, hold no secret, whichever handler takes them."""
    logger = logging.getLogger(name)
    logger.addFilter(redact_record)
    return logger


def redact_record(record: logging.LogRecord) -> bool:
    """A logging filter. On a handler it covers other libraries' records too."""
    record.msg, record.args = redact(record.getMessage()), ()
    if record.exc_info:
        trace = logging.Formatter().formatException(record.exc_info)
        record.exc_text = redact(trace)
        if record.exc_text != trace:
            record.exc_info = None
    return True


def _raw_environment() -> dict[Any, Any]:
    # Private, but comparing it takes a microsecond, where a copy of `os.environ` takes a hundred on every call.
    return os.environ._data  # type: ignore[attr-defined, no-any-return]


def _forms(secret: str) -> set[str]:
    """A secret as it is, and as URLs, JSON, Python and base64 write it."""
    secret = encodable(secret)
    forms = {secret, quote(secret), quote(secret, safe=""), quote_plus(secret), repr(secret)[1:-1]}
    escaped = json.dumps(secret)[1:-1]
    forms |= {escaped, escaped.replace("/", "\\/"), json.dumps(secret, ensure_ascii=False)[1:-1]}
    forms |= {json.dumps(escaped)[1:-1]}  # A result's JSON often holds a document that is JSON itself.
    raw = secret.encode()
    forms.add(repr(raw)[2:-1])
    # Inside a longer text the secret may begin at any place in a group of three bytes.
    groups = [raw[skip : len(raw) - (len(raw) - skip) % 3] for skip in range(3)]
    for encoded in (b64encode(part).decode() for part in [raw, *groups] if len(part) >= SHORTEST):
        forms |= {encoded, encoded.replace("+", "-").replace("/", "_")}
    if "\n" in secret:
        # A private key is often shown a line at a time.
        forms |= {line for line in secret.split() if len(line) >= 40 and "://" not in line}
    return forms
