"""What the agent must know about a model, whether Pegboard made it or the user did."""

from typing import TYPE_CHECKING, Any

from langchain.agents.middleware.types import AgentMiddleware
from langchain_core.language_models import BaseChatModel

from pegboard.agent.models.failures import ExplainFailures, RetryRejectedCalls, provider_of
from pegboard.agent.models.providers import chosen_window

if TYPE_CHECKING:
    from pegboard.board import Board


def context_window(model: BaseChatModel) -> int:
    """The tokens that a request may hold; a common size where the model does not say."""
    if provider_of(model) == "ollama":
        return getattr(model, "num_ctx", None) or 4096
    return chosen_window() or (getattr(model, "profile", None) or {}).get("max_input_tokens") or 128_000


def takes_images(model: BaseChatModel) -> bool:
    """Whether a tool's result may hold images. Chat Completions takes only text there, whatever the model."""
    if provider_of(model) == "anthropic":
        return True
    profile = getattr(model, "profile", None) or {}
    if provider_of(model) == "openai":
        return bool(getattr(model, "use_responses_api", False) and profile.get("image_inputs"))
    return bool(profile.get("image_tool_message"))


def is_small(model: BaseChatModel) -> bool:
    """Whether the model gets the small-model loop, which chooses its tools and writes its prompt."""
    return provider_of(model) == "local"


def model_middleware(model: BaseChatModel, board: "Board") -> list[AgentMiddleware[Any, Any, Any]]:
    """What this model needs between the board's middleware and itself, outermost first."""
    provider = provider_of(model)
    if provider == "local":
        from pegboard.agent.local.loop import LocalModelLoop

        return [LocalModelLoop(board)]
    # Each layer costs time on every step, so a model that explains its own failures gets none for that.
    middleware: list[AgentMiddleware[Any, Any, Any]] = []
    if provider == "groq":
        middleware.append(RetryRejectedCalls())
    if provider and not getattr(model, "explains_failures", False):
        middleware.append(ExplainFailures())
    if provider == "anthropic":
        from langchain_anthropic.middleware.prompt_caching import AnthropicPromptCachingMiddleware

        middleware.append(AnthropicPromptCachingMiddleware(unsupported_model_behavior="ignore"))
    return middleware
