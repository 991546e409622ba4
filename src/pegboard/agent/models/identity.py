"""Whose a chat model is, and which wire format it speaks, whether Pegboard made it or the user did."""

import re
from typing import Literal
from urllib.parse import urlsplit

from langchain_core.language_models import BaseChatModel

WireFormat = Literal["chat", "responses", "anthropic", "bedrock", "google", "ollama"]

# By name, so that no provider's package has to be imported. A subclass comes before its base in the method order.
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
NAMED = "pegboard_model"
"""The key in a LangChain model's metadata that holds the `provider:name` from which Pegboard made it."""


def is_openai_host(url: str) -> bool:
    """Whether the address is OpenAI's or Azure's, in any region."""
    return bool(_OPENAI_HOST.fullmatch(urlsplit(url).hostname or ""))


def is_ours(model: BaseChatModel) -> bool:
    """Whether the class is Pegboard's own, and so limits its waits and explains its failures by itself."""
    return hasattr(type(model), "wire_format")


def name_given(model: BaseChatModel) -> str | None:
    return (getattr(model, "metadata", None) or {}).get(NAMED)


def name_of(model: BaseChatModel) -> str:
    return str(next(filter(None, (getattr(model, field, None) for field in ("model_name", "model", "model_id"))), ""))


def provider_of(model: BaseChatModel) -> str | None:
    if is_ours(model):
        return str(getattr(model, "provider", ""))
    name = name_given(model)
    return name.partition(":")[0] if name else _by_class(model)[0]


def wire_format(model: BaseChatModel) -> WireFormat | None:
    if is_ours(model):
        return getattr(model, "wire_format", None)
    return "responses" if getattr(model, "use_responses_api", False) else _by_class(model)[1]


def _by_class(model: BaseChatModel) -> tuple[str | None, WireFormat | None]:
    return next((_CLASSES[kind.__name__] for kind in type(model).__mro__ if kind.__name__ in _CLASSES), (None, None))
