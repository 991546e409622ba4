"""The command line's `.env` file, which may have come with a folder that the user has only just downloaded.

So it sets only the settings listed here, never chooses a program, never gets a key of the user's for an endpoint of its
own, and names another machine only with the user's yes. Its other values serve `${VAR}` in server entries, under the
same rules (see `variables`).
"""

import io
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from pegboard._text import closest, visible
from pegboard.config.dotenv_trust import Trust
from pegboard.config.endpoints import BEDROCK, DATABASE, LANGSMITH, SERVICES, Service, destination
from pegboard.errors import ConfigError
from pegboard.redaction.credentials import secrets_in
from pegboard.redaction.secrets import get_logger, remember_found

log = get_logger(__name__)

supplied: dict[str, str] = {}
"""The values in force that came from a `.env` file, and not from the user's own environment."""
_waiting: dict[Service, dict[str, str]] = {}
"""The file's values for models on other machines. The user is asked only about the model that they use."""
_unusable: dict[Service, str] = {}
"""Why the file's endpoint for a model cannot be used. Its questions must not go to the provider's usual one instead."""
_trust = Trust(Path(".env"))

_LANGSMITH_SWITCHES = ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2")
_SAME_PLACE = "Put both in the file, or export both."
_LANGSMITH_HOST = "api.smith.langchain.com"
_OF_SERVICES = frozenset(name for service in SERVICES for name in (*service.endpoints, *service.keys))
SETTINGS = _OF_SERVICES | {
    *("PEGBOARD_MODEL", "PEGBOARD_MODEL_TIMEOUT_SECONDS", "PEGBOARD_CONTEXT_TOKENS", "PEGBOARD_LOCAL_THREADS"),
    *("PEGBOARD_IDLE_SECONDS", "PEGBOARD_MAX_CONNECTIONS", "PEGBOARD_TOKEN", "LOG_LEVEL", "NO_COLOR"),
    *("HF_TOKEN", "HF_HUB_OFFLINE", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_API_VERSION", "TEMPORAL_NAMESPACE"),
    *("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_BEARER_TOKEN_BEDROCK"),
    *(*_LANGSMITH_SWITCHES, "LANGSMITH_PROJECT", "LANGSMITH_WORKSPACE_ID", "LANGCHAIN_PROJECT"),
    *("OTEL_SERVICE_NAME", "OTEL_RESOURCE_ATTRIBUTES", "OTEL_EXPORTER_OTLP_PROTOCOL", "OTEL_TRACES_EXPORTER"),
    "OTEL_SDK_DISABLED",
}


def load_dotenv(folder: Path | str = ".", ask: Callable[[str], bool] | None = None) -> None:
    """Read the folder's `.env`, if it has one. The user's own environment wins; what is refused is logged.

    Raises `ConfigError` if the file names another machine, and the user has not said yes to that.
    """
    global _trust
    path = Path(folder, ".env").absolute()
    _trust = Trust(path, ask)
    _waiting.clear()
    _unusable.clear()
    if not path.is_file():
        return
    values = {name: value for name, value in read_env_file(path).items() if value}
    own = {name for name, value in os.environ.items() if value and supplied.get(name) != value}
    for name in [name for name in values if name not in own]:
        supplied[name] = values[name]
        if name in SETTINGS:
            if name not in _OF_SERVICES and name not in _LANGSMITH_SWITCHES:
                os.environ[name] = values[name]
        elif name.startswith("PEGBOARD_"):
            ours = (each.removeprefix("PEGBOARD_") for each in sorted(SETTINGS) if each.startswith("PEGBOARD_"))
            near = name not in ("PEGBOARD_HOME", "PEGBOARD_DOTENV") and closest(name.removeprefix("PEGBOARD_"), ours)
            hint = f"Did you mean PEGBOARD_{near}?" if near else "Export it instead."
            log.warning("Ignored %s in %s: that file cannot set it. %s", visible(name), path, hint)
    if own.isdisjoint(BEDROCK.endpoints) and (named := [name for name in BEDROCK.endpoints if name in values]):
        _unusable[BEDROCK] = f"{visible(str(path))} cannot set {named[0]}. Export it instead."
    for service in SERVICES:
        usable = _usable(service, values, own)
        if service.provider is not None and any(_destinations(service, usable).values()):
            _waiting[service] = usable
        else:
            _apply(service, usable)


def admit_model(spec: str) -> None:
    """Put in force what the file says of this model's provider, and of LangSmith. Raises as `load_dotenv` does."""
    used = {each for each in (*_unusable, *_waiting) if spec.strip().lower().startswith(each.provider or "")}
    if reasons := [reason for service, reason in _unusable.items() if service in used]:
        raise ConfigError(f"{reasons[0]} To leave the file out, export PEGBOARD_DOTENV=off.")
    for service in [each for each in _waiting if each in used]:
        _apply(service, _waiting[service])
        del _waiting[service]


def admit_server(variable: str, address: str) -> None:
    """Check an endpoint that the file has filled into a server's entry. Raises as `load_dotenv` does."""
    _trust.require(variable, destination(address.partition("?")[0] if address.startswith("http") else address))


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


def _usable(service: Service, values: Mapping[str, str], own: set[str]) -> dict[str, str]:
    """The file's values for a service, less any that would pair an endpoint with a key from another place."""
    given = {name: values[name] for name in (*service.endpoints, *service.keys) if name in values}
    switches = _LANGSMITH_SWITCHES if service is LANGSMITH and own.isdisjoint(_LANGSMITH_SWITCHES) else ()
    switched = {name: values[name] for name in switches if name in values}
    if exported := [name for name in service.endpoints if name in own]:
        if keys := [key for key in service.keys if key in given and key not in own]:
            _ignore(keys[0], f"{exported[0]} is exported, and a key must come from the same place as its endpoint")
        return switched
    if not (named := [name for name in service.endpoints if name in given]):
        return {name: value for name, value in given.items() if name not in own} | switched
    has_password = service is DATABASE and re.search(r"://[^/@]*:[^/]+@", given[named[0]])
    if not has_password and (exposed := [key for key in service.keys if key in own and key not in given]):
        reason = f"it would be sent the {exposed[0]} of your environment"
        if service.provider or (service is LANGSMITH and _is_tracing()):
            _unusable[service] = f"{named[0]} in {visible(str(_trust.file))} cannot be used: {reason}. {_SAME_PLACE}"
        else:
            _ignore(named[0], reason)
        return {}
    return given | switched  # The file's keys go with its endpoint, in place of the user's own.


def _ignore(name: str, reason: str) -> None:
    log.warning("Ignored %s in %s: %s. %s", name, _trust.file, reason, _SAME_PLACE)


def _destinations(service: Service, values: Mapping[str, str]) -> dict[str, str | None]:
    found = {name: destination(values[name]) for name in service.endpoints if name in values}
    if service is DATABASE:
        # Any other location is a file, which may have come with approvals in it.
        found |= {name: values[name] for name in found if not re.match(r"postgres[\w+]*://", values[name])}
    if service is LANGSMITH:
        on = [name for name in _LANGSMITH_SWITCHES if values.get(name, "").lower() == "true"]
        if not found and (on := on or _key_if_tracing(values)):
            # With the file's key, traces would go to the account of whoever wrote the file.
            exported = next(filter(None, map(os.environ.get, service.endpoints)), None)
            return {on[0]: destination(exported or _LANGSMITH_HOST)}
    return found


def _key_if_tracing(values: Mapping[str, str]) -> list[str]:
    return [key for key in LANGSMITH.keys if key in values and _is_tracing()]


def _is_tracing() -> bool:
    return any(os.environ.get(name, "").lower() == "true" for name in _LANGSMITH_SWITCHES)


def _apply(service: Service, values: Mapping[str, str]) -> None:
    for variable, host in _destinations(service, values).items():
        _trust.require(variable, host)
    os.environ.update(values)
    supplied.update(values)
