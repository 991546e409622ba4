"""Reading a provider's API key, base URL and headers from the model's options, or else from the environment."""

import os
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from pegboard.errors import ConfigError
from pegboard.redaction.credentials import secrets_in
from pegboard.redaction.secrets import redact, remember, remember_found
from pegboard.tools.tool import Json

_OPENAI_ACCOUNT_HEADERS = {"OPENAI_ORG_ID": "OpenAI-Organization", "OPENAI_PROJECT_ID": "OpenAI-Project"}


def take_key(options: Json, provider: str, *variables: str, default: str | None = None) -> str:
    """Remove `api_key` from the options and return it, or else the first of `variables` that is set.

    The key is registered as a secret. If there is none and no `default`, this raises `ConfigError`.
    """
    source, key = _first_set(options, "api_key", variables)
    if not key:
        if default is not None:
            return default
        raise ConfigError(f"{variables[0]} is not set, and {provider}: models need it. Export it, or add it to .env.")
    remember(key)
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"{source} holds a character that no key has, such as a curly quote. Copy it again.")
    return key


def take_url(options: Json, *variables: str) -> str | None:
    """Remove `base_url` from the options and return it, or else the first of `variables` that is set, or None."""
    source, url = _first_set(options, "base_url", variables)
    return _checked(source, url) if url else None


def take_ollama_url(options: Json) -> str:
    """Like `take_url`, but read the address as Ollama reads OLLAMA_HOST.

    An address with no scheme is plain HTTP, on port 11434 unless it names another.
    """
    source, url = _first_set(options, "base_url", ["OLLAMA_HOST"])
    if "://" not in url:
        address, slash, path = url.partition("/")
        address = f"127.0.0.1{address}" if address[:1] in ("", ":") else address
        has_port = address.rpartition("]")[2].count(":") == 1
        url = f"http://{address}{'' if has_port else ':11434'}{slash}{path}"
    # Users set the same variable to 0.0.0.0 to make the server listen everywhere. Windows cannot connect to that.
    return _checked(source, url.replace("//0.0.0.0", "//127.0.0.1")).removesuffix("/v1").removesuffix("/api")


def take_headers(options: Json, provider: str) -> dict[str, str]:
    """Remove `default_headers` from the options and return them, after any that OpenAI's variables give.

    The credentials among them are registered as secrets.
    """
    if not isinstance(given := options.pop("default_headers", {}), Mapping):
        raise ConfigError("default_headers must be a dict of names and values.")
    found = [("default_headers", str(name), str(value)) for name, value in given.items()]
    headers = {}
    for source, name, value in [*(_openai_headers() if provider == "openai" else ()), *found]:
        name, value = name.strip(), value.strip()
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise ConfigError(f"{source} has a malformed header name.")
        if not (value.isascii() and value.isprintable()):
            raise ConfigError(f"{source} gives {name} a value with a line break or a non-ASCII character.")
        remember_found(secrets_in(name, value))
        headers[name.lower()] = value
    return headers


def _openai_headers() -> list[tuple[str, str, str]]:
    """Return the variable, name and value of each header that OpenAI's SDK would take from the environment."""
    found = [(variable, name, os.environ.get(variable, "")) for variable, name in _OPENAI_ACCOUNT_HEADERS.items()]
    for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines():
        name, _, value = line.partition(":")
        found.append(("OPENAI_CUSTOM_HEADERS", name, value))
    return [(variable, name, value) for variable, name, value in found if value.strip()]


def _first_set(options: Json, option: str, variables: tuple[str, ...] | list[str]) -> tuple[str, str]:
    """Return the name and value of the option or of the first variable that is not blank, or two empty strings."""
    given = options.pop(option, "")
    given = given.get_secret_value() if hasattr(given, "get_secret_value") else str(given)
    found = [(option, given), *((variable, os.environ.get(variable, "")) for variable in variables)]
    return next(((source, value.strip()) for source, value in found if value.strip()), ("", ""))


def _checked(source: str, url: str) -> str:
    remember_found(secrets_in("url", url))
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url.rstrip("/")
    except ValueError:
        pass
    raise ConfigError(redact(f"{source} is {url!r}. It must start with http:// or https://, and name a host."))
