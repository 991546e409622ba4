"""Making models with LangChain's integration packages.

Each provider's function takes the model's name and the user's options, and adds Pegboard's defaults for keys, proxies,
timeouts and retries.
"""

import os
import re
import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any, TypeVar

from langchain_core.language_models import BaseChatModel

from pegboard.agent.models import silence
from pegboard.agent.models.error_reports import one_line
from pegboard.agent.models.identity import SPEC_KEY
from pegboard.agent.models.keys_and_urls import take_key, take_url
from pegboard.config.proxies import proxy_for
from pegboard.errors import ConfigError, MissingExtraError, PegboardError
from pegboard.tools.tool import Json

Model = TypeVar("Model", bound=BaseChatModel)

_EXTRAS = {"langchain_anthropic": "anthropic", "langchain_aws": "bedrock", "langchain_google_genai": "gemini"}


class UnknownProviderError(Exception):
    """LangChain's `init_chat_model` does not know the provider."""


def anthropic(name: str, options: Json) -> BaseChatModel:
    """Make the model for `anthropic:NAME`."""
    _require("langchain_anthropic", f"anthropic:{name}")
    from anthropic import DefaultAsyncHttpxClient, DefaultHttpxClient

    from pegboard.agent.models.connections import PerLoopTransport, timeout

    # LangChain's timeout between chunks is turned off, because it is shorter than Pegboard's limit on silence.
    defaults: Json = {
        "require_finish_signal": True,
        "stream_chunk_timeout": None,
        "timeout": timeout(options["timeout"]),
    }
    if "api_key" in options or not os.environ.get("ANTHROPIC_AUTH_TOKEN"):
        defaults["api_key"] = take_key(options, "anthropic", "ANTHROPIC_API_KEY")
    if url := take_url(options, "ANTHROPIC_API_URL", "ANTHROPIC_BASE_URL"):
        defaults["base_url"] = url
    if not os.environ.get("ANTHROPIC_PROXY"):
        defaults["http_client"] = DefaultHttpxClient(transport=PerLoopTransport())
        defaults["http_async_client"] = DefaultAsyncHttpxClient(transport=PerLoopTransport())
    return load("anthropic", name, options, defaults)


def bedrock(name: str, options: Json) -> BaseChatModel:
    """Make the model for `bedrock:NAME` or `bedrock_converse:NAME`."""
    _require("langchain_aws", f"bedrock_converse:{name}")
    from botocore.config import Config  # type: ignore[import-untyped]

    from pegboard.agent.models.bedrock import Bedrock

    url = take_url(options, "AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_ENDPOINT_URL")
    region = options.get("region_name") or os.environ.get("AWS_REGION") or "us-east-1"
    proxy = proxy_for(url or f"https://bedrock-runtime.{region}.amazonaws.com")
    proxies: dict[str, str] | None = {}
    if proxy:
        # botocore cannot use a SOCKS proxy. Given None, it reads the proxy variables that it does support.
        proxies = {"http": proxy, "https": proxy} if proxy.startswith("http") else None
    config = Config(
        connect_timeout=5,
        read_timeout=options["timeout"] + 1,
        retries={"mode": "standard", "max_attempts": options.pop("max_retries", 2)},
        max_pool_connections=100,
        proxies=proxies,
    )
    model = _make(
        partial(Bedrock, model=name), f"bedrock_converse:{name}", options, {"config": config, "base_url": url}
    )
    model.client.meta.events.register("before-send.bedrock-runtime", silence.stop_if_abandoned)
    return model


def gemini(name: str, options: Json) -> BaseChatModel:
    """Make the model for `google_genai:NAME`."""
    _require("langchain_google_genai", f"google_genai:{name}")
    # In this class `timeout` is a deadline for the whole answer, and `max_retries` includes the first attempt.
    defaults: Json = {"timeout": max(3600, options["timeout"] + 1), "max_retries": 3, "require_finish_signal": True}
    if not (options.get("vertexai") or options.get("project") or os.environ.get("GOOGLE_GENAI_USE_VERTEXAI")):
        url = take_url(options, "GOOGLE_GEMINI_BASE_URL")
        defaults |= {
            "api_key": take_key(options, "google_genai", "GOOGLE_API_KEY", "GEMINI_API_KEY"),
            "base_url": url,
            "client_args": {"trust_env": False, "proxy": proxy_for(url or "https://generativelanguage.googleapis.com")},
        }
    return load("google_genai", name, options, defaults)


def deepseek(name: str, options: Json) -> BaseChatModel:
    """Make the model for `deepseek:NAME`."""
    _require("langchain_deepseek", f"deepseek:{name}")
    from openai import DefaultAsyncHttpxClient, DefaultHttpxClient

    from pegboard.agent.models.connections import PerLoopTransport, timeout

    defaults: Json = {
        "api_key": take_key(options, "deepseek", "DEEPSEEK_API_KEY"),
        "timeout": timeout(options["timeout"]),
        "stream_chunk_timeout": None,
        "http_client": DefaultHttpxClient(transport=PerLoopTransport()),
        "http_async_client": DefaultAsyncHttpxClient(transport=PerLoopTransport()),
    }
    if url := take_url(options, "DEEPSEEK_API_BASE"):
        defaults["api_base"] = url
    return load("deepseek", name, options, defaults)


def mistral(name: str, options: Json) -> BaseChatModel:
    """Make the model for `mistralai:NAME`."""
    _require("langchain_mistralai", f"mistralai:{name}")
    import httpx

    from pegboard.config.proxy_transports import certificates

    url = take_url(options, "MISTRAL_BASE_URL") or "https://api.mistral.ai/v1"
    key = take_key(options, "mistralai", "MISTRAL_API_KEY")
    # The class's own HTTP clients would send loopback requests to the proxy, and give up after two minutes.
    settings: Json = {
        "base_url": url,
        "headers": {"Authorization": f"Bearer {key}", "Accept": "application/json"},
        "timeout": httpx.Timeout(options["timeout"] + 1, connect=5),
        "verify": certificates(),
        "proxy": proxy_for(url),
        "trust_env": False,
    }
    defaults: Json = {
        "api_key": key,
        "base_url": url,
        # In this class `max_retries` includes the first attempt.
        "max_retries": 3,
        "client": httpx.Client(**settings, event_hooks={"request": [lambda _: silence.stop_if_abandoned()]}),
        "async_client": httpx.AsyncClient(**settings),
    }
    return load("mistralai", name, options, defaults)


def load(provider: str, name: str, options: Json, defaults: Json | None = None) -> BaseChatModel:
    """Make a model with LangChain's `init_chat_model`. The user's `options` override `defaults`."""
    from langchain.chat_models import init_chat_model

    def create(**settings: Any) -> BaseChatModel:
        model: BaseChatModel = init_chat_model(name, model_provider=provider, **settings)
        return model

    return _make(create, f"{provider}:{name}", options, defaults or {})


def _make(create: Callable[..., Model], spec: str, options: Json, defaults: Json) -> Model:
    """Call `create` with the options over the defaults, and turn its failures into configuration errors.

    The `timeout` option is Pegboard's limit on silence, so it goes in the model's metadata and not to the class.
    """
    try:
        metadata = {**options.get("metadata", {}), SPEC_KEY: spec, silence.TIMEOUT_VARIABLE: options.pop("timeout")}
        with warnings.catch_warnings():
            # LangChain warns of an option that it does not know and passes it on. The provider can judge it.
            warnings.filterwarnings("ignore", "WARNING! .* is not default parameter")
            return create(**{**defaults, **options, "metadata": metadata})
    except ImportError as error:
        package = re.search(r"langchain[-_][\w-]+", str(error))
        raise _missing(package[0].replace("-", "_") if package else str(error.name), spec) from None
    except Exception as error:
        if "Unsupported provider" in str(error):
            raise UnknownProviderError from None
        raise setup_error(spec, error) from None


def setup_error(spec: str, error: Exception) -> ConfigError:
    """Return a one-line error for a model that could not be made.

    pydantic's own message runs to many lines and repeats the API key.
    """
    problems: Any = error.errors() if hasattr(error, "errors") else [{"loc": (), "msg": str(error)}]
    why = one_line(": ".join([*map(str, problems[0]["loc"][:1]), problems[0]["msg"].removeprefix("Value error, ")]))
    if "specify a region" in why:
        return ConfigError(f"The model {spec} needs a region. Export AWS_REGION, such as us-east-1.")
    return ConfigError(f"Cannot set up the model {spec}: {why}. Check its options and variables.")


def _require(package: str, spec: str) -> None:
    if not find_spec(package):
        raise _missing(package, spec)


def _missing(module: str, spec: str) -> PegboardError:
    if module in _EXTRAS:
        return MissingExtraError(f"The model {spec}", _EXTRAS[module])
    package = module.replace("_", "-")
    return ConfigError(f"The model {spec} needs the package {package}. Run: pip install {package}")
