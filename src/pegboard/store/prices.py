"""What model requests cost, from the prices that ship with genai-prices. Nothing is fetched."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any


def cost_of(requests: Sequence[Any]) -> float | None:
    """Return the total cost in US dollars of these model requests' spans, or None if any has no known price."""
    bills: list[tuple[Any, list[int]]] = []
    for request in requests:
        if not (model := _find(request.provider, request.model)):
            return None
        prices = model.get_prices(datetime.fromtimestamp(request.started, UTC))
        cached = min(request.cached_tokens or 0, request.input_tokens)
        written = min(request.cache_write_tokens or 0, request.input_tokens - cached)
        tokens = [request.input_tokens, cached, written, request.output_tokens or 0]
        # Pricing takes 0.4 ms, and a page of runs can have a thousand requests. So consecutive requests at the same
        # flat rate are added up and priced once.
        if bills and bills[-1][0] is prices and _is_flat(prices, bills[-1][1][0] + tokens[0]):
            tokens = [sum(pair) for pair in zip(tokens, bills.pop()[1], strict=True)]
        bills.append((prices, tokens))
    return sum(_total(prices, *tokens) for prices, tokens in bills) if bills else None


def _is_flat(prices: Any, input_tokens: int) -> bool:
    """Whether one request of this size costs as much as several that add up to it."""
    tiers = [tier for price in vars(prices).values() for tier in getattr(price, "tiers", ())]
    return not prices.requests_kcount and all(input_tokens < tier.start for tier in tiers)


def _total(prices: Any, input_tokens: int, cached: int, written: int, output_tokens: int) -> float:
    from genai_prices import Usage

    usage = Usage(
        input_tokens=input_tokens, cache_read_tokens=cached, cache_write_tokens=written, output_tokens=output_tokens
    )
    return float(prices.calc_price(usage)["total_price"])


@lru_cache(maxsize=256)
def _find(provider: str | None, model: str | None) -> Any:
    # A model that runs on the user's machine has no price, even if a host sells one of the same name.
    if not model or provider in ("local", "ollama"):
        return None
    from genai_prices import Usage, calc_price

    try:
        return calc_price(Usage(), model, provider_id=provider).model
    except LookupError:
        return None
