"""What model requests cost, from the prices that ship with genai-prices. Nothing is fetched."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple


class Tokens(NamedTuple):
    """The tokens of a request. `input` includes those read from a cache and those written to it."""

    input: int = 0
    output: int = 0
    cached: int = 0
    written: int = 0
    written_for_an_hour: int = 0
    """The part of `written` that goes to Anthropic's longer and dearer cache."""


def has_price(provider: str | None, model: str | None) -> bool:
    """Return whether this model's price is known."""
    return _find(provider, model) is not None


def window_of(provider: str, model: str) -> int | None:
    """Return the model's context window in tokens, which is listed with its prices, or None if it is not known."""
    found = _find(provider, model)
    return found.context_window if found else None


def price_of(provider: str | None, model: str | None, tokens: Tokens, started: float) -> float | None:
    """Return the cost in US dollars of a request made at the time `started`, or None if its price is not known."""
    if not any(tokens):
        return 0.0
    found = _find(provider, model)
    return _total(found.get_prices(datetime.fromtimestamp(started, UTC)), tokens) if found else None


def cost_of(requests: Sequence[Any]) -> float | None:
    """Return the total cost in US dollars of these model requests' spans, or None if any has no known price."""
    costs = []
    for request in requests:
        counts = request.input_tokens, request.output_tokens, request.cached_tokens, request.cache_write_tokens
        cost = price_of(request.provider, request.model, Tokens(*(count or 0 for count in counts)), request.started)
        if cost is None:
            return None
        costs.append(cost)
    return sum(costs) if costs else None


def _total(prices: Any, tokens: Tokens) -> float:
    from genai_prices import Usage

    # A server's counts may not add up, and genai-prices raises if a part is more than its whole.
    whole = max(tokens.input, 0)
    cached = min(max(tokens.cached, 0), whole)
    written = min(max(tokens.written, 0), whole - cached)
    usage = Usage(
        input_tokens=whole,
        output_tokens=max(tokens.output, 0),
        cache_read_tokens=cached,
        cache_write_tokens=written,
        cache_write_1h_tokens=min(tokens.written_for_an_hour, written),
    )
    return float(prices.calc_price(usage)["total_price"])


@lru_cache(maxsize=256)
def _find(provider: str | None, model: str | None) -> Any:
    # A model that runs on the user's machine has no price, even if a host sells one of the same name.
    if not model or provider in ("local", "ollama"):
        return None
    from genai_prices import Usage, calc_price

    try:
        return calc_price(Usage(), model.removeprefix("models/"), provider_id=provider).model  # Google's long form.
    except LookupError:
        return None
