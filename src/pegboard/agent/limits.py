"""The limits on one run: its steps, its tool calls, its tokens and its cost."""

import math
from dataclasses import dataclass
from decimal import Decimal

from langchain_core.messages import AIMessage

from pegboard.agent.repeated_writes import STOP_AFTER
from pegboard.agent.state import RunState
from pegboard.config.settings import check_limits
from pegboard.errors import ConfigError, PegboardError
from pegboard.store.prices import has_price

LIMIT = "pegboard_limit"
"""The key, in the last message's `response_metadata`, for the name of the limit that ended the run."""


class LimitReached(PegboardError):
    """Stops a model request that would go past one of the run's limits. The run then ends with `reply`."""

    def __init__(self, name: str, text: str) -> None:
        super().__init__(text)
        self.reply = AIMessage(text, response_metadata={LIMIT: name})


@dataclass(frozen=True)
class Limits:
    """A run's limits. None means no limit."""

    max_steps: int | None = None
    max_tool_calls: int | None = None
    max_run_tokens: int | None = None
    max_cost: float | None = None

    def __post_init__(self) -> None:
        counts = {name: value for name, value in vars(self).items() if value is not None}
        cost = counts.pop("max_cost", 1)
        check_limits(1, **counts)
        if isinstance(cost, bool) or not isinstance(cost, int | float | Decimal) or not 0 < float(cost) < math.inf:
            raise ConfigError(f"max_cost is {cost!r}. Give a number of US dollars above 0, such as 0.50.")

    def check_step(self, run: RunState, repeats: int) -> None:
        """Raise `LimitReached` if the run may not take another step.

        `repeats` is the number of consecutive steps that made the same write.
        """
        if repeats >= STOP_AFTER:
            text = f"Stopped: the model made the same write {repeats} steps running, with the same result each time."
            raise LimitReached("repeated_write", f"{text} Send a message to go on.")
        if self.max_steps and run["steps"] >= self.max_steps:
            raise _reached("max_steps", f"{self.max_steps:,} steps")

    def check_spending(self, tokens: int, cost: float) -> None:
        """Raise `LimitReached` if a run that has spent this much may not make another request."""
        if self.max_run_tokens and tokens >= self.max_run_tokens:
            raise _reached("max_run_tokens", f"{self.max_run_tokens:,} tokens")
        if self.max_cost and round(cost, 10) >= float(self.max_cost):
            dollars, _, cents = f"{self.max_cost:,.10f}".partition(".")
            raise _reached("max_cost", f"${dollars}.{cents.rstrip('0'):0<2}")

    def before_calls(self, run: RunState) -> AIMessage | None:
        """Return the message that ends the run if the calls just counted pass the limit, or else None."""
        if self.max_tool_calls and run["tool_calls"] > self.max_tool_calls:
            return _reached("max_tool_calls", f"{self.max_tool_calls:,} tool calls").reply
        return None


def require_price(provider: str, model: str) -> None:
    """Raise `ConfigError` if the model has no known price, since `max_cost` would then never stop it."""
    if not has_price(provider, model):
        raise ConfigError(
            f"max_cost cannot be kept: {provider}:{model} has no known price. Limit the run with max_run_tokens or "
            "max_steps instead. If the model is new, `pip install -U genai-prices` may bring its price."
        )


def _reached(name: str, limit: str) -> LimitReached:
    return LimitReached(
        name, f"Stopped at this run's limit of {limit} ({name}). Raise the limit, or send a message to go on."
    )
