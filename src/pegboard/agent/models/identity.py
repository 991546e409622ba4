"""Identifying a chat model's provider, name and wire format, whether Pegboard made the model or the user did."""

import re
from typing import Literal
from urllib.parse import urlsplit

from langchain_core.language_models import BaseChatModel

WireFormat = Literal["chat", "responses", "anthropic", "bedrock", "google", "ollama"]

# Classes are matched by name so that no provider's package has to be imported. The most derived class wins.
_CLASSES: dict[str, tuple[str, WireFormat | None]] = {
    "ChatOpenAI": ("openai", "chat"),
    "AzureChatOpenAI": ("azure_openai", "chat"),
    "ChatDeepSeek": ("deepseek", "chat"),
    "ChatXAI": ("xai", "chat"),
    "BaseChatOpenAI": ("openai", "chat"),
    "ChatGroq": ("groq", "chat"),
    "ChatMistralAI": ("mistralai", "chat"),
    "ChatFireworks": ("fireworks", "chat"),
    "ChatOpenRouter": ("openrouter", "chat"),
    "ChatAnthropic": ("anthropic", "anthropic"),
    "ChatBedrockConverse": ("bedrock_converse", "bedrock"),
    "ChatBedrock": ("bedrock", None),
    "ChatGoogleGenerativeAI": ("google_genai", "google"),
    "ChatVertexAI": ("google_vertexai", "google"),
    "ChatOllama": ("ollama", "ollama"),
}
_OPENAI_HOST = re.compile(r"(.+\.)?api\.openai\.com|.+\.(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)")
SPEC_KEY = "pegboard_model"
"""The key in a LangChain model's metadata that holds the `provider:name` from which Pegboard made it."""


def is_openai_host(url: str) -> bool:
    """Whether the address is OpenAI's or Azure's, in any region."""
    return bool(_OPENAI_HOST.fullmatch(urlsplit(url).hostname or ""))


def is_built_in(model: BaseChatModel) -> bool:
    """Return whether the model is an `HttpModel`, which limits silence and translates errors by itself."""
    return hasattr(type(model), "wire_format")


def spec_of(model: BaseChatModel) -> str | None:
    """Return the `provider:name` from which Pegboard made this LangChain model, or None for any other model."""
    return (getattr(model, "metadata", None) or {}).get(SPEC_KEY)


def name_of(model: BaseChatModel) -> str:
    """Return the model's name without its provider, or an empty string if it has none."""
    return str(next(filter(None, (getattr(model, field, None) for field in ("model_name", "model", "model_id"))), ""))


def provider_of(model: BaseChatModel) -> str | None:
    """Return the model's provider, such as `openai`, or None for a class that Pegboard does not know."""
    if is_built_in(model):
        return str(getattr(model, "provider", ""))
    name = spec_of(model)
    return name.partition(":")[0] if name else _by_class(model)[0]


def wire_format(model: BaseChatModel) -> WireFormat | None:
    """Return the API format that the model speaks, or None if it is not known."""
    if is_built_in(model):
        return getattr(model, "wire_format", None)
    return "responses" if getattr(model, "use_responses_api", False) else _by_class(model)[1]


def _by_class(model: BaseChatModel) -> tuple[str | None, WireFormat | None]:
    return next((_CLASSES[cls.__name__] for cls in type(model).__mro__ if cls.__name__ in _CLASSES), (None, None))
