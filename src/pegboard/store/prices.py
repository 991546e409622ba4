"""What a model request cost, from the prices that ship with genai-prices. Nothing is fetched."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import Any


def cost_of(request: Any) -> float | None:
    """US dollars for a stored span of a model request, or None where the model or its tokens are not known."""
    if request.input_tokens is None or not (found := _find(request.provider, request.model)):
        return None
    from genai_prices import Usage

    provider, model = found
    usage = Usage(
        input_tokens=request.input_tokens,
        output_tokens=request.output_tokens or 0,
        cache_read_tokens=min(request.cached_tokens or 0, request.input_tokens),
    )
    when = datetime.fromtimestamp(request.started, UTC)
    return float(model.calc_price(usage, provider, genai_request_timestamp=when).total_price)


@lru_cache(maxsize=256)
def _find(provider: str | None, model: str | None) -> tuple[Any, Any] | None:
    # A model that runs on the user's machine has no price, even if a host sells one of the same name.
    if not model or provider in ("local", "ollama"):
        return None
    from genai_prices import Usage, calc_price

    try:
        price = calc_price(Usage(), model, provider_id=provider)
    except LookupError:
        return None
    return price.provider, price.model
