"""What a run has spent on models, its sub-agents' requests included."""

import threading
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pegboard.agent.events import Usage
from pegboard.agent.limits import Limits, require_price
from pegboard.errors import ConfigError

_UNPRICED = (
    "max_cost cannot be kept: this run has used a model with no known price, in middleware or before a pause. "
    "Limit it with max_run_tokens instead."
)


class Spend(NamedTuple):
    """The sum of some model requests. A graph's state holds it as a dict, so the names are a stored format."""

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: float = 0.0
    unpriced: int = 0
    """How many of the requests went to a model with no known price."""
    unreported: int = 0
    """How many of the requests have no usage. Only limits use the two estimates for them."""
    estimated_tokens: int = 0
    estimated_cost: float = 0.0

    @classmethod
    def saved_in(cls, run: Mapping[str, Any]) -> "Spend":
        """Return what a `RunState` says was spent."""
        if "spent" in run:
            return cls(**run["spent"])
        steps = run.get("steps", 0)  # Release 0.1.0 saved only a count of tokens, for its limit.
        return cls(requests=steps, unreported=steps, estimated_tokens=run.get("tokens", 0))

    def plus(self, other: "Spend") -> "Spend":
        """Return the sum of the two."""
        return Spend._make(mine + theirs for mine, theirs in zip(self, other, strict=True))

    @property
    def usage(self) -> Usage:
        """The figures that providers reported, with no estimate among them."""
        has_cost = not self.unpriced and (self.cost or not self.unreported)
        cost = round(self.cost, 10) if has_cost else None
        return Usage(self.input_tokens, self.output_tokens, self.cached_tokens, cost, partial=bool(self.unreported))


class Meter:
    """Adds up one run's requests, and holds the run to its limits on tokens and cost.

    A sub-agent's meter has its caller's as `parent`: it adds to both, and obeys the limits of both.
    """

    def __init__(self, limits: Limits | None = None, parent: "Meter | None" = None) -> None:
        self._limits, self._parent = limits or Limits(), parent
        self._lock = threading.Lock()
        self.total = self._saved = Spend()

    @property
    def has_limit(self) -> bool:
        """Whether this run, or one that called it, has a limit on tokens or cost."""
        return any(meter._limits.max_run_tokens or meter._limits.max_cost for meter in self._chain())

    @property
    def is_saved(self) -> bool:
        """Whether the graph's state has all that was spent."""
        return self.total == self._saved

    def add(self, spend: Spend) -> None:
        """Count a request. Any thread may call this."""
        for meter in self._chain():
            with meter._lock:
                meter.total = meter.total.plus(spend)

    def restore(self, saved: Spend) -> None:
        """Go on from what the run spent before a pause or a crash, unless this meter has seen more."""
        with self._lock:
            if saved.requests > self.total.requests:
                self.total = self._saved = saved

    def to_save(self) -> dict[str, Any]:
        """Return the total in the form that the graph's state holds."""
        self._saved = self.total
        return self._saved._asdict()

    def check(self, provider: str, model: str) -> None:
        """Raise `LimitReached` if the run may make no more requests, or `ConfigError` if this one has no price."""
        for meter in self._chain():
            total = meter.total
            tokens = total.input_tokens + total.output_tokens + total.estimated_tokens
            meter._limits.check_spending(tokens, total.cost + total.estimated_cost)
            if meter._limits.max_cost:
                require_price(provider, model)
                if total.unpriced:
                    raise ConfigError(_UNPRICED)

    def _chain(self) -> Iterator["Meter"]:
        yield self
        if self._parent:
            yield from self._parent._chain()
