"""Reading a provider's API key and base URL from the model's options, or else from the environment."""

import os
from urllib.parse import urlsplit

from pegboard.errors import ConfigError
from pegboard.redaction.secrets import redact, remember
from pegboard.tools.tool import Json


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


def _first_set(options: Json, option: str, variables: tuple[str, ...] | list[str]) -> tuple[str, str]:
    """Return the name and value of the option or of the first variable that is not blank, or two empty strings."""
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
