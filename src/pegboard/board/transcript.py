"""What a conversation held when the model made a call, in a form that belongs to no framework."""

import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from pegboard._text import strings_in
from pegboard.board.addresses import addresses_standing_in
from pegboard.redaction.secrets import redact_json
from pegboard.servers.server import UNKNOWN
from pegboard.tools import Json

INTERRUPTED = "Outcome unknown: the run stopped"
"""How the result of a write begins if it was sent and never answered."""

SCRIPT = "pegboard/script"
"""The key in a script result's `meta` for the `private` tools that it called, and whether it `composed` an address."""

_RECENT = 200


@dataclass(frozen=True)
class Exchange:
    """A call, and its result as the model read it."""

    name: str
    arguments: Json
    text: str
    is_error: bool = False
    script: Json | None = None
    """For a script's result, what its `meta` had under `SCRIPT`."""

    @property
    def is_unknown(self) -> bool:
        """Whether the result says that the call was sent, and that no one knows if it took effect."""
        # Judged by the text, which is all that is left once messages have been through another format.
        return self.text.startswith(INTERRUPTED) or UNKNOWN in self.text

    @property
    def was_not_run(self) -> bool:
        """Whether the result says that the call was refused, or never reached its tool."""
        refusals = ("Not run: ", f"{self.name} was not run", "The user refused this call", "There is no tool named")
        return self.text.startswith(refusals)

    @property
    def is_real(self) -> bool:
        """Whether this is the tool's own answer, which tells the model what became of a write."""
        return not (self.is_unknown or self.was_not_run)

    @cached_property
    def addresses(self) -> set[str]:
        """The addresses that stand whole in the result, and that its call did not hold."""
        sent = "\n".join(strings_in(self.arguments))
        return {address for address in addresses_standing_in(self.text) if address not in sent}


@dataclass(frozen=True)
class History:
    """A conversation, reduced to what the checks on repeated writes and on reads need of it."""

    given: Sequence[str] = ()
    """What the user said. For a sub-agent, that is its task."""
    exchanges: Sequence[Exchange] = ()
    """The calls so far with their results, oldest first."""
    prompt: Sequence[str] = ()
    """What the system prompt said."""

    def leaves_unknown(self, name: str, arguments: object, user: str | None) -> bool:
        """Whether the model's latest result for a write with this name and these arguments is "outcome unknown"."""
        same = [each for each in self.exchanges if each.name == name and not each.was_not_run]
        if not any(each.is_unknown for each in same):
            return False
        wanted = redact_json(arguments, user)  # A checkpoint keeps no secrets.
        return next((each.is_unknown for each in reversed(same) if redact_json(each.arguments, user) == wanted), False)


class RecentHistory:
    """A `History` that is built up call by call, in bounded memory. Any thread may use it.

    Of an old exchange it keeps only an outline: that the tool has answered, which may have shown private data.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._given: deque[str] = deque(maxlen=_RECENT)
        self._recent: deque[Exchange] = deque(maxlen=_RECENT)
        self._outlines: dict[str, Exchange] = {}

    def add_user_message(self, text: str) -> None:
        """Take in what the user said."""
        with self._lock:
            self._given.append(text)

    def add(self, exchange: Exchange) -> None:
        """Take in a call and its result."""
        with self._lock:
            if len(self._recent) == self._recent.maxlen:
                self.add_outline(self._recent[0])
            self._recent.append(exchange)

    def add_outline(self, exchange: Exchange) -> None:
        """Take in only that this tool has answered."""
        if not (exchange.is_error and exchange.was_not_run):
            with self._lock:
                self._outlines[exchange.name] = Exchange(exchange.name, {}, "")

    def history(self) -> History:
        """The conversation as it is now."""
        with self._lock:
            return History(list(self._given), [*self._outlines.values(), *self._recent])
