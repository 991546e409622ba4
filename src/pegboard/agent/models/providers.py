"""Making a chat model from `provider:name`. Only the named provider's packages are imported."""

import math
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from langchain_core.language_models import BaseChatModel, ModelProfile
from pydantic import SecretStr, ValidationError

from pegboard import _recorder
from pegboard._text import closest
from pegboard.agent.models import integrations, silence
from pegboard.agent.models.identity import is_openai_host
from pegboard.agent.models.keys_and_urls import take_headers, take_key, take_ollama_url, take_url
from pegboard.agent.models.temperature import leave_out_temperature
from pegboard.config import dotenv, settings
from pegboard.errors import ConfigError
from pegboard.store.prices import window_of
from pegboard.tools.tool import Json

# Ollama's own default of 4,096 tokens silently truncates a prompt that has a few dozen tools.
_OLLAMA_WINDOW = 32_768
_OTHER_NAMES = {"azure": "azure_openai", "gemini": "google_genai", "google": "google_genai", "aws": "bedrock_converse"}


def load_model(
    spec: str | BaseChatModel,
    *,
    temperature: float | None = None,
    max_tokens: int | None = None,
    options: Mapping[str, Any] | None = None,
) -> BaseChatModel:
    """Make the model for `provider:name`, `local` or `local:PATH.gguf`. A chat model is returned unchanged.

    Nothing is sent to a provider until the model is first used. A local model is downloaded and loaded now.
    """
    if options is not None and not (isinstance(options, Mapping) and all(isinstance(key, str) for key in options)):
        raise ConfigError("model_options must be a dict of settings, such as {'reasoning_effort': 'low'}.")
    if not isinstance(spec, str):
        if options:
            raise ConfigError("model_options are for a model given by name. Give them to your model's class instead.")
        return spec
    if reserved := {"model", "model_name", "model_provider", "messages", "input", "stream"} & {*(options or ())}:
        raise ConfigError(f"{min(reserved)!r} cannot be one of a model's options: Pegboard sets it. Leave it out.")
    provider, _, name = (part.strip() for part in spec.partition(":"))
    provider = provider.lower()
    if not (provider and name) and provider != "local":
        raise _no_model(spec, provider, name)
    given = {"temperature": temperature, "max_tokens": max_tokens, **(options or {})}
    model_options = {key: value for key, value in given.items() if value is not None}
    load = partial(_load, spec, provider, name, model_options)
    return _recorder.current.load_model(spec, model_options, load) if _recorder.current else load()


def _load(spec: str, provider: str, name: str, model_options: Json) -> BaseChatModel:
    dotenv.admit_model(spec)
    if provider != "local":
        model_options["timeout"] = _seconds(model_options.get("timeout", silence.limit()))
    try:
        model = _PROVIDERS.get(provider, partial(integrations.load, provider))(name, model_options)
    except integrations.UnknownProviderError:
        raise _no_model(spec, provider, name) from None
    except ValidationError as error:
        raise integrations.setup_error(spec, error) from None
    may_reason = model_options.get("reasoning_effort") != "none"
    if "temperature" in model_options and may_reason and (model.profile or {}).get("temperature") is False:
        leave_out_temperature(model, f"{provider}:{name}")
    return model


def configured_window() -> int | None:
    """Return the context window that PEGBOARD_CONTEXT_TOKENS sets, or None.

    Users set it for a model whose own window is unknown, or too large for the machine.
    """
    return settings.whole_number("PEGBOARD_CONTEXT_TOKENS", least=2048)


def _no_model(spec: str, provider: str, name: str) -> ConfigError:
    suggestion = _OTHER_NAMES.get(provider) or closest(provider, [*_PROVIDERS])
    hint = f"Did you mean {suggestion}:{name or 'NAME'}? " if suggestion else ""
    return ConfigError(
        f"{spec!r} does not name a model. {hint}Write provider:name, such as openai:gpt-6-luna; "
        f"the providers are {', '.join(_PROVIDERS)}, and those of LangChain's init_chat_model."
    )


def _seconds(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise ConfigError(f"The model's timeout is {value!r}. Give a number of seconds above 0.")
    # A much larger value would overflow a socket's timeout.
    return min(value, 1e6)


def _openai(name: str, options: Json, responses: bool | None = None) -> BaseChatModel:
    url = take_url(options, "OPENAI_BASE_URL", "OPENAI_API_BASE") or "https://api.openai.com/v1"
    # A self-hosted server often needs no key, though some want the header all the same.
    key = take_key(options, "openai", "OPENAI_API_KEY", default=None if is_openai_host(url) else "none")
    responses = options.pop("use_responses_api", is_openai_host(url) if responses is None else responses)
    return _compatible("openai", name, url, key, {"profile": _openai_profile(name)} | options, responses=responses)


def _azure(name: str, options: Json) -> BaseChatModel:
    if "azure_endpoint" in options:
        options["base_url"] = options.pop("azure_endpoint")
    if not (url := take_url(options, "AZURE_OPENAI_ENDPOINT")):
        raise ConfigError("AZURE_OPENAI_ENDPOINT is not set. Export it, as https://RESOURCE.openai.azure.com.")
    key = take_key(options, "azure_openai", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN")
    version = options.pop("api_version", None) or os.environ.get("OPENAI_API_VERSION", "").strip()
    # Azure's portal shows a deployment's full URL, and people paste that, so cut it back to the resource.
    parts = urlsplit(url)
    root = parts._replace(path=f"{parts.path}/".partition("/openai/")[0].rstrip("/"), query="").geturl()
    # Every Azure resource has the unversioned v1 API, but a gateway in front of one may pass only the dated API.
    responses = options.pop("use_responses_api", is_openai_host(url) or not version)
    deployment = options.pop("azure_deployment", name)
    dated = f"{root}/openai/deployments/{deployment}?api-version={version}"
    defaults: Json = {"profile": _openai_profile(name)}
    if key != os.environ.get("AZURE_OPENAI_AD_TOKEN", "").strip():
        defaults["key_header"] = "api-key"
    url = dated if version and not responses else f"{root}/openai/v1"
    return _compatible("azure_openai", deployment, url, key, defaults | options, responses=responses)


def _groq(name: str, options: Json) -> BaseChatModel:
    url = (take_url(options, "GROQ_BASE_URL", "GROQ_API_BASE") or "https://api.groq.com").removesuffix("/openai/v1")
    key = take_key(options, "groq", "GROQ_API_KEY")
    # The board answers a call to an unknown tool with near names, which helps more than Groq's refusal.
    return _compatible("groq", name, f"{url}/openai/v1", key, {"disable_tool_validation": True} | options)


def _openrouter(name: str, options: Json) -> BaseChatModel:
    url = take_url(options, "OPENROUTER_API_BASE", "OPENROUTER_BASE_URL") or "https://openrouter.ai/api/v1"
    key = take_key(options, "openrouter", "OPENROUTER_API_KEY")
    cache = {"cache_control": {"type": "ephemeral"}} if name.lstrip("~").startswith("anthropic/") else {}
    return _compatible("openrouter", name, url, key, cache | options)


def _compatible(
    provider: str, name: str, url: str, key: str, options: Json, *, responses: bool = False
) -> BaseChatModel:
    from pegboard.agent.models.chat_completions import ChatCompletions
    from pegboard.agent.models.responses import Responses

    # OpenRouter's routing option has the same name as the model's `provider` field.
    if "provider" in options:
        options["extra_body"] = {"provider": options.pop("provider"), **options.get("extra_body", {})}
    options["default_headers"] = take_headers(options, provider)
    model_class = Responses if responses else ChatCompletions
    return model_class(provider=provider, model_name=name, base_url=url, api_key=SecretStr(key), **options)


def _ollama(name: str, options: Json) -> BaseChatModel:
    from pegboard.agent.models.ollama import Ollama

    url, key = take_ollama_url(options), take_key(options, "ollama", "OLLAMA_API_KEY", default="")
    options = {"num_ctx": configured_window() or _OLLAMA_WINDOW} | options
    options |= {"provider": "ollama", "model_name": name, "base_url": url, "api_key": SecretStr(key)}
    options["default_headers"] = take_headers(options, "ollama")
    return Ollama(**options)


def _local(path: str, options: Json) -> BaseChatModel:
    from pegboard.agent.local.model import load

    return load(path, configured_window(), **options)


_PROVIDERS: dict[str, Callable[[str, Json], BaseChatModel]] = {
    "openai": _openai,
    "openai-responses": partial(_openai, responses=True),
    "openai-chat": partial(_openai, responses=False),
    "anthropic": integrations.anthropic,
    "azure_openai": _azure,
    "bedrock": integrations.bedrock,
    "bedrock_converse": integrations.bedrock,
    "google_genai": integrations.gemini,
    "deepseek": integrations.deepseek,
    "mistralai": integrations.mistral,
    "groq": _groq,
    "openrouter": _openrouter,
    "ollama": _ollama,
    "local": _local,
}


def _openai_profile(name: str) -> ModelProfile | None:
    if not (window := window_of("openai", name)):
        return None
    if window < 400_000:
        return {"max_input_tokens": window}
    # From this size on, OpenAI's window includes the reply, and every model but the pro ones takes a JSON schema.
    return {"max_input_tokens": window, "max_output_tokens": 128_000, "structured_output": "-pro" not in name}
