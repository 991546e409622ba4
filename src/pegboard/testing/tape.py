"""A recording's exchanges: keeping them in a file, and finding the one that answers a request."""

import json
import operator
import os
import threading
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal, NoReturn, Self

from pydantic_core import to_jsonable_python

from pegboard.errors import ConfigError, ReplayError
from pegboard.redaction.secrets import redact_json
from pegboard.testing.folders import Folders
from pegboard.testing.layout import as_json, difference, excerpt
from pegboard.tools import Json

Section = Literal["requests", "calls", "searches", "models", "servers"]

_NOUNS: dict[Section, str] = {
    "requests": "request to the model",
    "calls": "call to a server",
    "searches": "search for tools",
    "models": "model",
    "servers": "server",
}
_COUNTED: tuple[Section, ...] = ("requests", "calls")
"""A replay must make each of these just as often as the recording did. It may look the others up at will."""
_FORMAT, _VERSION = "pegboard_recording", 1
_SAME = "same as above"
_LONG_FIELDS = ("tools", "functions", "response_format")
_AGAIN = "If the change is meant, record again with PEGBOARD_RECORD=1."


@dataclass(eq=False)
class _Exchange:
    request: Json
    response: Json
    is_used: bool = False

    @cached_property
    def key(self) -> str:
        return _key(self.request)


class Tape:
    """The exchanges of one recording. It is safe to use from any thread.

    A request is matched by its content, so calls and sub-agents that run side by side may come in any order. Equal
    requests get their responses in the order in which they were recorded.
    """

    def __init__(self, path: Path, recorded: dict[Section, list[_Exchange]] | None = None, text: str = "") -> None:
        self.path, self.is_replay = path, recorded is not None
        self._exchanges = recorded or {section: [] for section in _NOUNS}
        self._folders = Folders(text if self.is_replay else None)
        self._waiting: defaultdict[tuple[Section, str], deque[_Exchange]] = defaultdict(deque)
        for section, exchanges in self._exchanges.items():
            for exchange in exchanges:
                self._waiting[section, exchange.key].append(exchange)
        self._departure: ReplayError | None = None
        self._lock = threading.RLock()

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a recording to replay. Raises `ConfigError` if the file is not one."""
        try:
            stored = json.loads(text := path.read_text(encoding="utf-8-sig"))
            if stored[_FORMAT] != _VERSION:
                raise ValueError("another version of Pegboard wrote it")
            return cls(path, {section: _unpacked(stored[section]) for section in _NOUNS}, text)
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            cause = error if isinstance(error, OSError | ValueError) else "its content is something else"
            raise ConfigError(
                f"Cannot read {path} as a recording: {cause}. Replace it with PEGBOARD_RECORD=1, or name another file."
            ) from None

    def masked(self, value: Json) -> Json:
        """Return a value as the file would have it: plain data, with no known secret and no folder of this machine."""
        with self._lock:
            return redact_json(self._folders.masked(plain(value)))

    def add(self, section: Section, request: Json, response: Json) -> None:
        """Record the response to a request, which must be `masked` already."""
        exchange = _Exchange(request, self.masked(response))
        with self._lock:
            equal = self._waiting[section, exchange.key]
            if section in _COUNTED or not equal or equal[-1].response != exchange.response:
                equal.append(exchange)
                self._exchanges[section].append(exchange)

    def take(self, section: Section, request: Json) -> Json:
        """Return the recorded response to a `masked` request. Raises `ReplayError` if there is none left."""
        with self._lock:
            self.check()
            if not (waiting := self._waiting.get((section, _key(request)))):
                self.fail(self._explain(section, request))
            exchange = waiting.popleft() if section in _COUNTED or len(waiting) > 1 else waiting[0]
            exchange.is_used = True
            return self._folders.restored(exchange.response)

    def compare(self, what: str, recorded: Json, now: Json) -> None:
        """Raise `ReplayError` if a value differs from the one in a response that `take` has given."""
        if (old := self.masked(recorded)) != (new := self.masked(now)):
            self.fail(f"{what} differs from what was recorded:\n{difference(old, new)}")

    def fail(self, problem: str) -> NoReturn:
        """Raise `ReplayError`. The first is kept and raised again from then on, so catching it hides nothing."""
        with self._lock:
            self._departure = self._departure or ReplayError(f"The run departs from {self.path}. {problem}\n{_AGAIN}")
        raise self._departure

    def check(self) -> None:
        """Raise the `ReplayError` that there has been, if any."""
        if self._departure:
            raise self._departure

    def finish(self) -> None:
        """Write a new recording, or check that a replay has used all of an old one."""
        self.check()
        if not self.is_replay:
            self._save()
            return
        for section in _COUNTED:
            if unused := [each.request for each in self._exchanges[section] if not each.is_used]:
                others = f", and so were {len(unused) - 1} more" if len(unused) > 1 else ""
                self.fail(f"This {_NOUNS[section]} was recorded and not made{others}:\n{excerpt(_ending(unused[0]))}")

    def _explain(self, section: Section, request: Json) -> str:
        noun, recorded = _NOUNS[section], self._exchanges[section]
        if any(each.request == request for each in recorded):
            return f"This {noun} is made more often than was recorded:\n{excerpt(_ending(request))}"
        if not recorded:
            return f"This {noun} was not recorded, nor was any other:\n{excerpt(_ending(request))}"
        nearest = min(recorded, key=lambda each: (each.is_used, _distance(each.request, request)))
        return f"This {noun} differs from the nearest that was recorded:\n{difference(nearest.request, request)}"

    def _save(self) -> None:
        with self._lock:
            sections = {section: _packed(exchanges) for section, exchanges in self._exchanges.items()}
        # Redacted again, for the secrets that became known after an exchange was added.
        text = as_json({_FORMAT: _VERSION, **redact_json(sections)}) + "\n"
        draft = self.path.with_name(f".{self.path.name}.{os.getpid()}")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_bytes(text.encode(errors="backslashreplace"))  # Half of a surrogate pair, as JSON has it.
                draft.replace(self.path)
            finally:
                draft.unlink(missing_ok=True)
        except OSError as error:
            raise ConfigError(f"Cannot write the recording {self.path}: {error.strerror}.") from None


def plain(value: Any) -> Any:
    """Return a value as JSON would give it back."""
    return json.loads(json.dumps(value, default=lambda other: to_jsonable_python(other, fallback=str)))


def _key(value: object) -> str:
    return json.dumps(value, sort_keys=True)


def _ending(request: Json) -> Json:
    return {"last message": request["messages"][-1:]} if "messages" in request else request


def _distance(recorded: Json, now: Json) -> tuple[int, int]:
    """Order recorded requests by how many of their fields and messages differ, and then by how late they first do."""
    old, new = recorded.get("messages", []), now.get("messages", [])
    fields = sum(recorded.get(name) != now.get(name) for name in {*recorded, *now} - {"messages"})
    messages = abs(len(old) - len(new)) + sum(a != b for a, b in zip(old, new, strict=False))
    return fields + messages, -_in_common(_key(recorded), _key(now))


def _in_common(one: Sequence[object], other: Sequence[object]) -> int:
    """Return how many items two sequences begin with alike."""
    return sum(takewhile(bool, map(operator.eq, one, other)))


def _packed(exchanges: list[_Exchange]) -> list[Json]:
    """Return exchanges for the file: in an order that timing has no part in, each without what the one above it has."""

    def place(exchange: _Exchange) -> tuple[list[str], str]:
        # A conversation's requests each begin with the one before, so this keeps them together and in order.
        return [_key(message) for message in exchange.request.get("messages", ())], exchange.key

    packed: list[Json] = []
    above: Json = {}
    for exchange in sorted(exchanges, key=place):
        request = dict(exchange.request)
        request |= {name: _SAME for name in _LONG_FIELDS if request.get(name) and request[name] == above.get(name)}
        if shared := _in_common(request.get("messages", ()), above.get("messages", ())):
            request["messages"] = [{_SAME: shared}, *request["messages"][shared:]]
        packed.append({"request": request, "response": exchange.response})
        above = exchange.request
    return packed


def _unpacked(packed: list[Json]) -> list[_Exchange]:
    exchanges: list[_Exchange] = []
    above: Json = {}
    for each in packed:
        request = each["request"] | {name: above[name] for name in _LONG_FIELDS if each["request"].get(name) == _SAME}
        if (messages := request.get("messages")) and _SAME in messages[0]:
            request["messages"] = [*above["messages"][: messages[0][_SAME]], *messages[1:]]
        exchanges.append(_Exchange(request, dict(each["response"])))
        above = request
    return exchanges
