"""From `provider:name` to a chat model. Only the provider that is named gets imported."""

import os
import re
from collections.abc import Callable
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from langchain_core.language_models import BaseChatModel, ModelProfile
from pydantic import SecretStr

from pegboard.agent.imports import lightly
from pegboard.config import settings
from pegboard.config.secrets import redact, remember
from pegboard.config.text import closest
from pegboard.errors import ConfigError, MissingExtraError

# OpenAI gives these models tools only over its Responses API.
_NEEDS_RESPONSES = re.compile(r"gpt-[6-9]|.*(codex|-pro|-sol)\b")
# Ollama's own default, 4,096, cuts a prompt with a few dozen tools, and says nothing.
_OLLAMA_WINDOW = 32_768


def load_model(
    spec: str | BaseChatModel,
    *,
    temperature: float | None = None,
    max_tokens: int | None = None,
    options: dict[str, Any] | None = None,
) -> BaseChatModel:
    """Make the model for `provider:name`, `local` or `local:PATH.gguf`. A chat model comes back as it is.

    A provider hears nothing until the model is first asked. A local model is downloaded and loaded now.
    """
    if not isinstance(spec, str):
        return spec
    provider, _, name = spec.strip().partition(":")
    load = _PROVIDERS.get(provider.lower())
    if load is None or not (name or load is _local):
        near = closest(provider, _PROVIDERS)
        hint = f"Did you mean {near}:{name or 'NAME'}? " if near else ""
        raise ConfigError(
            f"{spec!r} does not name a model. {hint}Write provider:name, such as openai:gpt-6-luna; "
            f"the providers are {', '.join(_PROVIDERS)}."
        )
    options = {"temperature": temperature, "max_tokens": max_tokens, **(options or {})}
    return load(name.strip(), {key: value for key, value in options.items() if value is not None})


def chosen_window() -> int | None:
    """The context window that the user has set, for a model whose own is unknown or too large for the machine."""
    return settings.whole_number("PEGBOARD_CONTEXT_TOKENS", least=2048)


def _openai(name: str, options: dict[str, Any]) -> BaseChatModel:
    url = _url("OPENAI_BASE_URL", "OPENAI_API_BASE")
    # A server of one's own often wants no key, but the SDK always does.
    key = _key("openai", default="none" if url else None)
    if not url and _NEEDS_RESPONSES.match(name):
        from langchain_openai import ChatOpenAI

        return ChatOpenAI(model=name, use_responses_api=True, **options)
    url = url or "https://api.openai.com/v1"
    return _compatible("openai", name, url, key, profile=_openai_profile(name), **options)


def _groq(name: str, options: dict[str, Any]) -> BaseChatModel:
    url = (_url("GROQ_BASE_URL", "GROQ_API_BASE") or "https://api.groq.com").removesuffix("/openai/v1")
    # The board answers a call to an unknown tool with near names, which helps more than Groq's refusal.
    extra = {"disable_tool_validation": True}
    return _compatible("groq", name, f"{url}/openai/v1", _key("groq"), extra_body=extra, **options)


def _openrouter(name: str, options: dict[str, Any]) -> BaseChatModel:
    url = _url("OPENROUTER_API_BASE", "OPENROUTER_BASE_URL") or "https://openrouter.ai/api/v1"
    extra = {"cache_control": {"type": "ephemeral"}} if name.lstrip("~").startswith("anthropic/") else {}
    return _compatible("openrouter", name, url, _key("openrouter"), extra_body=extra, **options)


def _compatible(provider: str, name: str, url: str, key: str, **options: Any) -> BaseChatModel:
    with lightly():
        from pegboard.agent.models.completions import ChatCompletions

    return ChatCompletions(provider=provider, model_name=name, base_url=url, api_key=SecretStr(key), **options)


# A kept connection belongs to one event loop, and fails on the next. These two packages have one pool for all loops.
def _anthropic(name: str, options: dict[str, Any]) -> BaseChatModel:
    if not find_spec("langchain_anthropic"):
        raise MissingExtraError(f"The model anthropic:{name}", "anthropic")
    if not os.environ.get("ANTHROPIC_AUTH_TOKEN"):
        options["api_key"] = _key("anthropic")
    from anthropic import DefaultAsyncHttpxClient
    from httpx2 import Limits
    from langchain_anthropic import ChatAnthropic

    if not os.environ.get("ANTHROPIC_PROXY"):
        options["http_async_client"] = DefaultAsyncHttpxClient(limits=Limits(max_keepalive_connections=0))
    return ChatAnthropic(model_name=name, require_finish_signal=True, **options)


def _ollama(name: str, options: dict[str, Any]) -> BaseChatModel:
    if not find_spec("langchain_ollama"):
        raise MissingExtraError(f"The model ollama:{name}", "ollama")
    from httpx import Limits
    from langchain_ollama import ChatOllama

    return ChatOllama(
        model=name,
        num_ctx=chosen_window() or _OLLAMA_WINDOW,
        temperature=options.get("temperature"),
        num_predict=options.get("max_tokens"),
        async_client_kwargs={"limits": Limits(max_keepalive_connections=0)},
    )


def _local(path: str, options: dict[str, Any]) -> BaseChatModel:
    with lightly():
        from pegboard.agent.local.model import load

    return load(path, chosen_window(), **options)


_PROVIDERS: dict[str, Callable[[str, dict[str, Any]], BaseChatModel]] = {
    "openai": _openai,
    "anthropic": _anthropic,
    "groq": _groq,
    "openrouter": _openrouter,
    "ollama": _ollama,
    "local": _local,
}


def _key(provider: str, default: str | None = None) -> str:
    variable = f"{provider.upper()}_API_KEY"
    key = os.environ.get(variable, "").strip()
    if not key:
        if default:
            return default
        raise ConfigError(f"{variable} is not set, and {provider}: models need it. Export it, or add it to .env.")
    remember(key)
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"{variable} holds a character that no key has, such as a curly quote. Copy it again.")
    return key


def _url(*variables: str) -> str | None:
    for variable in variables:
        if url := os.environ.get(variable, "").strip():
            if urlsplit(url).scheme not in ("http", "https"):
                raise ConfigError(redact(f"{variable} is {url!r}. It must start with http:// or https://."))
            return url.rstrip("/")
    return None


def _openai_profile(name: str) -> ModelProfile | None:
    # LangChain's table of OpenAI's models, read without importing the package around it, which is slow.
    package = find_spec("langchain_openai")
    path = Path(package.origin).parent / "data" / "_profiles.py" if package and package.origin else None
    spec = spec_from_file_location("profiles", path) if path and path.exists() else None
    if not (spec and spec.loader):
        return None
    spec.loader.exec_module(module := module_from_spec(spec))
    profile: ModelProfile | None = getattr(module, "_PROFILES", {}).get(name)
    return profile
