"""The variables that say where data goes, and the keys that go with it."""

import re
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit


class Service(NamedTuple):
    """The environment variables of one service that Pegboard may send data to."""

    endpoints: tuple[str, ...]
    """The variables that may hold its address."""
    keys: tuple[str, ...] = ()
    """The variables that may hold its credentials."""
    provider: str | None = None
    """If only models use it, the prefix of their `provider:name`. An empty prefix stands for every model."""


DATABASE = Service(("PEGBOARD_DATABASE_URL",), ("PGPASSWORD",))
LANGSMITH = Service(("LANGSMITH_ENDPOINT", "LANGCHAIN_ENDPOINT"), ("LANGSMITH_API_KEY", "LANGCHAIN_API_KEY"), "")
BEDROCK = Service(("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"), provider="bedrock")
"""No file may set its endpoint: AWS's client finds the user's credentials by itself, and would send them there."""
SERVICES = (
    Service(("OPENAI_BASE_URL", "OPENAI_API_BASE"), ("OPENAI_API_KEY", "OPENAI_CUSTOM_HEADERS"), "openai"),
    Service(("AZURE_OPENAI_ENDPOINT",), ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"), "azure"),
    Service(
        ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL"),
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS"),
        "anthropic",
    ),
    Service(("GOOGLE_GEMINI_BASE_URL",), ("GOOGLE_API_KEY", "GEMINI_API_KEY"), "google"),
    Service(("GROQ_BASE_URL", "GROQ_API_BASE"), ("GROQ_API_KEY", "GROQ_CUSTOM_HEADERS"), "groq"),
    Service(("OPENROUTER_API_BASE", "OPENROUTER_BASE_URL"), ("OPENROUTER_API_KEY",), "openrouter"),
    Service(("OLLAMA_HOST",), ("OLLAMA_API_KEY",), "ollama"),
    Service(("DEEPSEEK_API_BASE",), ("DEEPSEEK_API_KEY",), "deepseek"),
    Service(("MISTRAL_BASE_URL",), ("MISTRAL_API_KEY",), "mistral"),
    Service(("XAI_API_BASE",), ("XAI_API_KEY",), "xai"),
    LANGSMITH,
    Service(
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"),
    ),
    DATABASE,
    Service(("PEGBOARD_REDIS_URL",)),
    Service(("PEGBOARD_MONGODB_URL",)),
    Service(("TEMPORAL_ADDRESS",), ("TEMPORAL_API_KEY",)),
    Service(("PEGBOARD_OPEN_METEO_URL",), ("OPEN_METEO_API_KEY",)),
    Service(("PEGBOARD_WEATHERAPI_URL",), ("WEATHER_API_KEY",)),
    Service(("PEGBOARD_OPENWEATHERMAP_URL",), ("OPEN_WEATHER_MAP_API_KEY",)),
    Service(("PEGBOARD_NYC_OPEN_DATA_URL",), ("NYC_OPEN_DATA_APP_TOKEN",)),
    Service(("PEGBOARD_GEOSEARCH_URL",)),
    Service(("PEGBOARD_GOOGLE_MAPS_URL",), ("GOOGLE_MAPS_API_KEY",)),
)

# Other options in a database's URL can name another host, or a file to read or write.
_PLAIN_OPTIONS = {"sslmode", "connect_timeout", "db", "authSource", "directConnection", "retryWrites", "appName"}
_PLAIN_OPTIONS |= {"api-version"}
_THIS_MACHINE = re.compile(r"localhost|::1|0\.0\.0\.0|127(\.\d+){3}")


def destination(address: str) -> str | None:
    """Return the host that an address leads to, or None for this machine.

    If clients could disagree about the host, the whole address is returned.
    """
    try:
        url = urlsplit(address if "://" in address else f"//{address}")
    except ValueError:
        return address
    # Clients differ in what they take for the host of such a URL.
    is_ambiguous = re.search(r"[,\\\s]|@.*@", url.netloc) or not parse_qs(url.query).keys() <= _PLAIN_OPTIONS
    # To libpq, `#` is an ordinary character and a user's name may hold `?`, so the host may come after either.
    may_hide_host = not url.scheme.startswith("http") and ("#" in address or "@" in url.path + url.query)
    if is_ambiguous or may_hide_host or not url.hostname:
        return address
    return None if _THIS_MACHINE.fullmatch(url.hostname) else url.hostname
