"""The secrets that this process knows, and the functions that redact them.

A secret belongs to the process or to one user. A user's data is cleared of the process's secrets and that user's own.
Other users' secrets are left in it, since redacting one would confirm that it is somebody's secret.

The user is always passed as an argument. A context variable would not follow work to other threads, and could leak
between interleaved streams.
"""

import logging
import os
import sys
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any, TypeVar

from pegboard._text import strings_in
from pegboard.redaction.credentials import names_a_secret, secrets_in
from pegboard.redaction.redactor import REDACTED as REDACTED
from pegboard.redaction.redactor import Redactor
from pegboard.redaction.secret_index import Secret, SecretIndex

# A secret that was just replaced may still turn up in a late reply. So the last few holds are kept alive for each of
# the most recent users.
RECENT_HOLDS = 16
RECENT_USERS = 1000
_REREAD_SECONDS = 0.005

_T = TypeVar("_T")
Hold = frozenset[Secret]
"""A set of secrets that are redacted for as long as something refers to it."""


class _Everyone(Enum):
    EVERYONE = "everyone"


EVERYONE = _Everyone.EVERYONE
"""In place of a user, redacts every user's secrets. Use it for what only the operator reads, such as logs."""
Whose = str | None | _Everyone


class _Known:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.index = SecretIndex()
        self.permanent: set[Secret] = set()
        self._recent: OrderedDict[str | None, deque[Hold]] = OrderedDict()
        self._environment: dict[str, str | None] = {}
        self._watched: list[tuple[str, str | None]] = []
        self._by_variable: dict[str, deque[Hold]] = {}
        self._read_at = 0.0

    def add(self, values: Iterable[str], user: str | None) -> Hold:
        with self.lock:
            return frozenset(self.index.add(value, user) for value in values)

    def hold(self, values: Iterable[str], user: str | None) -> Hold:
        with self.lock:
            if held := self.add(values, user):
                recent = self._recent.setdefault(user, deque(maxlen=RECENT_HOLDS))
                if held not in recent:
                    recent.append(held)
                self._recent.move_to_end(user)
                if len(self._recent) > RECENT_USERS:
                    self._recent.popitem(last=False)
            return held

    def follow_environment(self) -> None:
        # Reading the whole environment takes longer than a tool call. Between full readings, check only the number of
        # variables and the values of those that may hold a secret.
        is_current = time.monotonic() - self._read_at < _REREAD_SECONDS and len(os.environ) == len(self._environment)
        if is_current and all(os.environ.get(name) == value for name, value in self._watched):
            return
        with self.lock:
            now = {name: os.environ.get(name) for name in os.environ}
            if now != self._environment:
                for name, value in now.items() - self._environment.items():
                    if held := self.add(secrets_in(name, value or ""), None):
                        self._by_variable.setdefault(name, deque(maxlen=RECENT_HOLDS)).append(held)
                self._watched = [
                    each for each in now.items() if each[0] in self._by_variable or names_a_secret(each[0])
                ]
                self._environment = now
            self._read_at = time.monotonic()


_known = _Known()


def remember(value: str | None) -> None:
    """Redact a secret of the process from now on. If it is a URL, only its password and tokens are redacted."""
    if value:
        remember_found(secrets_in("secret", value))


def remember_found(secrets: Iterable[str]) -> None:
    """Like `remember`, for secrets that have already been picked out with `secrets_in`."""
    _known.permanent.update(_known.add(secrets, None))


def hold(secrets: Iterable[str], user: str | None) -> Hold:
    """Redact secrets that may later be replaced, for as long as the returned `Hold` is kept and a little longer."""
    return _known.hold(secrets, user)


def hold_named(values: Mapping[str, object], user: str | None) -> Hold:
    """Like `hold`, for the credentials found among named values such as variables or headers."""
    return hold((secret for name, value in values.items() for secret in secrets_in(name, str(value or ""))), user)


def redactor_for(text: str, user: Whose) -> Redactor | None:
    """Return a redactor for the known secrets that may be in `text`, or None if there are none."""
    _known.follow_environment()
    found = [each.value for each in _known.index.candidates(text) if user is EVERYONE or each.user in (None, user)]
    return Redactor(found) if found else None


def redact(text: str, user: Whose = EVERYONE) -> str:
    """Replace the process's secrets and this user's in a text.

    For anything that a user may read, pass that user, or None for the process's secrets alone.
    """
    redactor = redactor_for(text, user)
    return redactor.text(text) if redactor else text


def redact_json(value: _T, user: Whose = EVERYONE) -> _T:
    """Like `redact`, for every string and key in plain data. Data with no secret is returned as the same object."""
    redactor = redactor_for("\0".join(strings_in(value)), user)
    clean: _T = redactor.data(value) if redactor else value
    return value if clean is value or clean == value else clean


def redact_keeping_names(value: _T, user: Whose = EVERYONE) -> _T:
    """Like `redact_json`, but ids and names are kept, so that a message, pause or tool definition still works."""
    redactor = redactor_for("\0".join(strings_in(value)), user)
    clean: _T = redactor.record(value) if redactor else value
    return value if clean is value or clean == value else clean


def is_redacted(value: Any) -> bool:
    """Whether a secret has been taken out of any string in a value."""
    return any(REDACTED in text for text in strings_in(value))


def get_logger(name: str) -> logging.Logger:
    """Return a logger that redacts its records and their tracebacks before any handler sees them."""
    logger = logging.getLogger(name)
    logger.addFilter(redact_record)
    return logger


def redact_record(record: logging.LogRecord) -> bool:
    """A logging filter that redacts a record. Added to a handler, it covers other libraries' records too."""
    record.msg, record.args = redact(record.getMessage()), ()
    if record.exc_info:
        trace = logging.Formatter().formatException(record.exc_info)
        record.exc_text = redact(trace)
        if record.exc_text != trace:
            record.exc_info = None
    return True


def _after_fork() -> None:
    _known.lock = threading.RLock()  # The old lock may be held by a thread that the child does not have.


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
