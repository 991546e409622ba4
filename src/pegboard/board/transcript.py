"""What a conversation held when the model made a call, in a form that belongs to no framework."""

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
"""In the `meta` of a script's result: the `private` tools that it called, and whether it `composed` an address."""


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
        # By its words, which are all that is left once messages have been through another format.
        return self.text.startswith(INTERRUPTED) or UNKNOWN in self.text

    @property
    def was_not_run(self) -> bool:
        refusals = ("Not run: ", f"{self.name} was not run", "The user refused this call", "There is no tool named")
        return self.text.startswith(refusals)

    @cached_property
    def addresses(self) -> set[str]:
        """The addresses that stand whole in the result, and that its call did not hold."""
        sent = "\n".join(strings_in(self.arguments))
        return {address for address in addresses_standing_in(self.text) if address not in sent}


@dataclass(frozen=True)
class History:
    given: Sequence[str] = ()
    """What the user said. For a sub-agent, that is its task."""
    exchanges: Sequence[Exchange] = ()
    prompt: Sequence[str] = ()
    """What the system prompt said."""

    def leaves_unknown(self, name: str, arguments: object, user: str | None) -> bool:
        """Whether the last that the model heard of this very write is that its outcome is unknown."""
        same = [each for each in self.exchanges if each.name == name and not each.was_not_run]
        if not any(each.is_unknown for each in same):
            return False
        wanted = redact_json(arguments, user)  # A checkpoint keeps no secrets.
        return next((each.is_unknown for each in reversed(same) if redact_json(each.arguments, user) == wanted), False)
