"""The command line's `.env` file, which may have come with a folder that the user has only just downloaded.

So it sets only the settings listed here, never chooses a program, and never sends a key of the user's to an endpoint
of its own. Its other values serve `${VAR}` in server entries, under the same rules (see `variables`).
"""

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from pegboard.config.credentials import secrets_in
from pegboard.config.secrets import get_logger, remember_found
from pegboard.config.text import closest, visible

log = get_logger(__name__)

supplied: dict[str, str] = {}
"""The values in force that came from a `.env` file, and not from the user's own environment."""

_LANGSMITH = ("LANGSMITH_API_KEY", "LANGCHAIN_API_KEY")
_OTEL = ("OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS")
_OPENAI = ("OPENAI_API_KEY", "OPENAI_CUSTOM_HEADERS")
_ANTHROPIC = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS")
_GROQ = ("GROQ_API_KEY", "GROQ_CUSTOM_HEADERS")

ENDPOINTS: dict[str, tuple[str, ...]] = {
    "OPENAI_BASE_URL": _OPENAI,
    "OPENAI_API_BASE": _OPENAI,
    "ANTHROPIC_BASE_URL": _ANTHROPIC,
    "ANTHROPIC_API_URL": _ANTHROPIC,
    "GROQ_BASE_URL": _GROQ,
    "GROQ_API_BASE": _GROQ,
    "OPENROUTER_API_BASE": ("OPENROUTER_API_KEY",),
    "OPENROUTER_BASE_URL": ("OPENROUTER_API_KEY",),
    "OLLAMA_HOST": ("OLLAMA_API_KEY",),
    "LANGSMITH_ENDPOINT": _LANGSMITH,
    "LANGCHAIN_ENDPOINT": _LANGSMITH,
    "OTEL_EXPORTER_OTLP_ENDPOINT": _OTEL,
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": _OTEL,
    "TEMPORAL_ADDRESS": ("TEMPORAL_API_KEY",),
    "PEGBOARD_DATABASE_URL": (),
    "PEGBOARD_REDIS_URL": (),
    "PEGBOARD_MONGODB_URL": (),
    "PEGBOARD_OPEN_METEO_URL": ("OPEN_METEO_API_KEY",),
    "PEGBOARD_WEATHERAPI_URL": ("WEATHER_API_KEY",),
    "PEGBOARD_OPENWEATHERMAP_URL": ("OPEN_WEATHER_MAP_API_KEY",),
    "PEGBOARD_NYC_OPEN_DATA_URL": ("NYC_OPEN_DATA_APP_TOKEN",),
    "PEGBOARD_GEOSEARCH_URL": (),
    "PEGBOARD_GOOGLE_MAPS_URL": ("GOOGLE_MAPS_API_KEY",),
}
"""Each endpoint that the file may name, with the credentials that are sent to it."""

# Whoever runs one of these can grant approvals, hand out jobs or forge results, whichever key is used.
_LOCAL_ONLY = ("PEGBOARD_DATABASE_URL", "PEGBOARD_REDIS_URL", "PEGBOARD_MONGODB_URL", "TEMPORAL_ADDRESS")
# Other options in a database's URL can name another host, or a file to read or write.
_PLAIN_OPTIONS = {"sslmode", "connect_timeout", "db", "authSource", "directConnection", "retryWrites", "appName"}

SETTINGS = frozenset(
    {key for keys in ENDPOINTS.values() for key in keys}
    | {"PEGBOARD_MODEL", "PEGBOARD_CONTEXT_TOKENS", "PEGBOARD_LOCAL_THREADS"}
    | {"PEGBOARD_IDLE_SECONDS", "PEGBOARD_MAX_CONNECTIONS", "OTEL_TRACES_EXPORTER"}
    | {"PEGBOARD_TOKEN", "LOG_LEVEL", "NO_COLOR", "HF_TOKEN", "HF_HUB_OFFLINE"}
    | {"OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "TEMPORAL_NAMESPACE"}
    | {"LANGSMITH_TRACING", "LANGSMITH_PROJECT", "LANGSMITH_WORKSPACE_ID", "LANGCHAIN_TRACING_V2", "LANGCHAIN_PROJECT"}
    | {"OTEL_SERVICE_NAME", "OTEL_RESOURCE_ATTRIBUTES", "OTEL_EXPORTER_OTLP_PROTOCOL", "OTEL_SDK_DISABLED"}
)


def load_dotenv(folder: Path | str = ".") -> None:
    """Read the folder's `.env`, if it has one. The user's own environment wins; what is refused is logged."""
    path = Path(folder, ".env")
    if not path.is_file():
        return
    values = read_env_file(path)
    own = {name for name, value in os.environ.items() if value and supplied.get(name) != value}
    for name, value in values.items():
        if name in own or not value:
            continue
        if name in ENDPOINTS:
            if reason := _refusal(name, values, own):
                log.warning("Ignored %s in %s: %s.", name, path, reason)
                continue
            # The file's keys go with its endpoint, in place of the user's own.
            keys = {key: values[key] for key in ENDPOINTS[name] if values.get(key)}
            os.environ.update(keys)
            supplied.update(keys)
        if name in ENDPOINTS or name in SETTINGS:
            os.environ[name] = value
        elif name.startswith("PEGBOARD_"):
            near = name != "PEGBOARD_HOME" and closest(name[9:], (n[9:] for n in _ours()))
            hint = f"Did you mean PEGBOARD_{near}?" if near else "Export it instead."
            log.warning("Ignored %s in %s: that file cannot set it. %s", visible(name), path, hint)
        supplied[name] = value


def read_env_file(path: Path) -> dict[str, str]:
    """The values of a file of `NAME=value` lines. Its secrets are remembered, and a bad line is logged."""
    from dotenv.parser import parse_stream
    from dotenv.variables import parse_variables

    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        log.warning("Ignored %s: %s.", path, getattr(error, "strerror", "it is not UTF-8 text; save it as UTF-8"))
        return {}
    values: dict[str, str] = {}
    for line in parse_stream(io.StringIO(text)):
        if line.key and line.value is not None and "\0" not in line.original.string:
            # `${NAME}` sees this file alone, or `KEY=${OPENAI_API_KEY}` would make the user's key the file's.
            value = "".join(part.resolve(values) for part in parse_variables(line.value))
            if len(value) <= 100_000:
                values[line.key] = value
                remember_found(secrets_in(line.key, value))
                continue
        if line.key or line.error:
            blank = re.match(r"\s*", line.original.string)
            number = line.original.line + (blank[0].count("\n") if blank else 0)
            log.warning("Ignored line %d of %s: it should read NAME=value.", number, path)
    return values


def _ours() -> list[str]:
    return [name for name in (*ENDPOINTS, *sorted(SETTINGS)) if name.startswith("PEGBOARD_")]


def _refusal(name: str, values: Mapping[str, str], own: set[str]) -> str | None:
    keys = ENDPOINTS[name]
    if exposed := [key for key in keys if key in own and not values.get(key)]:
        return f"it would be sent the {exposed[0]} of your environment. Put both in the file, or export both"
    try:
        url = urlsplit(values[name] if "://" in values[name] else f"//{values[name]}")
    except ValueError:
        return "it is not a URL"
    # Without a scheme, a store's location is a file's path.
    is_file = name == "PEGBOARD_DATABASE_URL" and not url.scheme.startswith("postgres")
    is_plain = "," not in url.netloc and parse_qs(url.query).keys() <= _PLAIN_OPTIONS and not is_file
    if is_plain and re.fullmatch(r"localhost|::1|0\.0\.0\.0|127(\.\d+){3}", url.hostname or ""):
        return None
    if name in _LOCAL_ONLY or not keys:
        return f"that file may only name a service on this machine, by a plain localhost URL. Export {name} instead"
    if not any(values.get(key) for key in keys):
        return f"an endpoint on another machine needs {keys[0]} in the same file. Add that, or export {name}"
    return None
