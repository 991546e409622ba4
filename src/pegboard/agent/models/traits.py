"""A model's context window, and whether it is the small local one, whether Pegboard made the model or the user did.

The rules that each provider sets for a request are in `wire`.
"""

from langchain_core.language_models import BaseChatModel

from pegboard.agent.models.identity import provider_of
from pegboard.agent.models.providers import configured_window


def context_window(model: BaseChatModel) -> int:
    """Return the most tokens that a request to this model may hold, assuming a common size if it does not say."""
    if provider_of(model) == "ollama":
        return getattr(model, "num_ctx", None) or 4096
    profile = getattr(model, "profile", None) or {}
    window = profile.get("max_input_tokens") or 128_000
    # For OpenAI's larger models the table gives the whole window, part of which is kept for the reply.
    if provider_of(model) in ("openai", "azure_openai") and window >= 400_000:
        window -= profile.get("max_output_tokens") or 0
    return configured_window() or window


def is_small(model: BaseChatModel) -> bool:
    """Return whether the model runs in the small-model loop, which chooses its tools and writes its prompt."""
    return provider_of(model) == "local"
