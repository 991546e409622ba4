"""A provider's key and address, from the model's options or else the environment."""

import os
from urllib.parse import urlsplit

from pegboard.errors import ConfigError
from pegboard.redaction.secrets import redact, remember
from pegboard.tools.tool import Json


def take_key(options: Json, provider: str, *variables: str, default: str | None = None) -> str:
    """Takes `api_key` out of the options. With no `default`, a key is required."""
    source, key = _first(options, "api_key", variables)
    if not key:
        if default is not None:
            return default
        raise ConfigError(f"{variables[0]} is not set, and {provider}: models need it. Export it, or add it to .env.")
    remember(key)
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"{source} holds a character that no key has, such as a curly quote. Copy it again.")
    return key


def take_url(options: Json, *variables: str) -> str | None:
    """Takes `base_url` out of the options."""
    source, url = _first(options, "base_url", variables)
    return _checked(source, url) if url else None


def take_ollama_url(options: Json) -> str:
    """As Ollama reads OLLAMA_HOST: with no scheme it is plain HTTP, on port 11434 unless it names one."""
    source, url = _first(options, "base_url", ["OLLAMA_HOST"])
    if "://" not in url:
        address, slash, path = url.partition("/")
        address = f"127.0.0.1{address}" if address[:1] in ("", ":") else address
        has_port = address.rpartition("]")[2].count(":") == 1
        url = f"http://{address}{'' if has_port else ':11434'}{slash}{path}"
    # A server is told to listen on 0.0.0.0 by the same variable, and Windows cannot connect to that.
    return _checked(source, url.replace("//0.0.0.0", "//127.0.0.1")).removesuffix("/v1").removesuffix("/api")


def _first(options: Json, option: str, variables: tuple[str, ...] | list[str]) -> tuple[str, str]:
    given = options.pop(option, "")
    given = given.get_secret_value() if hasattr(given, "get_secret_value") else str(given)
    found = [(option, given), *((variable, os.environ.get(variable, "")) for variable in variables)]
    return next(((source, value.strip()) for source, value in found if value.strip()), ("", ""))


def _checked(source: str, url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url.rstrip("/")
    except ValueError:
        pass
    raise ConfigError(redact(f"{source} is {url!r}. It must start with http:// or https://, and name a host."))
