"""The command line's `.env` file.

The file may have come with a folder that the user has only just downloaded, so it is not fully trusted. It can set only
the variables in `SETTINGS`, and never chooses a program to run. An endpoint that it names is never sent a key from the
user's own environment, and one on another machine needs the user's consent. Its other values fill `${VAR}` in server
entries, under the same rules (see `variables`).
"""

import io
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from pegboard._text import closest, visible
from pegboard.config.dotenv_trust import Trust
from pegboard.config.endpoints import BEDROCK, DATABASE, LANGSMITH, SERVICES, Service, destination
from pegboard.errors import ConfigError
from pegboard.redaction.credentials import secrets_in
from pegboard.redaction.secrets import get_logger, remember_found

log = get_logger(__name__)

supplied: dict[str, str] = {}
"""The values in force that came from a `.env` file, and not from the user's own environment."""
loaded_from: Path | None = None
"""Where `load_dotenv` looked for the file, whether or not it was there."""
_deferred: dict[Service, dict[str, str]] = {}
"""The file's values for model providers on other machines. They wait, so the user is asked only about one in use."""
_endpoint_errors: dict[Service, str] = {}
"""Why the file's endpoint for a provider was refused. Using that provider fails, and does not reach its default."""
_trust = Trust(Path(".env"))

_LANGSMITH_SWITCHES = ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2")
_SAME_PLACE = "Put both in the file, or export both."
_LANGSMITH_HOST = "api.smith.langchain.com"
_SERVICE_VARIABLES = frozenset(name for service in SERVICES for name in (*service.endpoints, *service.keys))
SETTINGS = _SERVICE_VARIABLES | {
    *("PEGBOARD_MODEL", "PEGBOARD_MODEL_TIMEOUT_SECONDS", "PEGBOARD_CONTEXT_TOKENS", "PEGBOARD_LOCAL_THREADS"),
    *("PEGBOARD_IDLE_SECONDS", "PEGBOARD_MAX_CONNECTIONS", "PEGBOARD_TOKEN", "LOG_LEVEL", "NO_COLOR"),
    *("HF_TOKEN", "HF_HUB_OFFLINE", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_API_VERSION", "TEMPORAL_NAMESPACE"),
    *("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_BEARER_TOKEN_BEDROCK"),
    *(*_LANGSMITH_SWITCHES, "LANGSMITH_PROJECT", "LANGSMITH_WORKSPACE_ID", "LANGCHAIN_PROJECT"),
    *("OTEL_SERVICE_NAME", "OTEL_RESOURCE_ATTRIBUTES", "OTEL_EXPORTER_OTLP_PROTOCOL", "OTEL_TRACES_EXPORTER"),
    "OTEL_SDK_DISABLED",
}


def load_dotenv(folder: Path | str = ".", ask: Callable[[str], bool] | None = None) -> None:
    """Apply the folder's `.env`, if it has one. Exported variables win, and values that are refused are logged.

    `ask` puts a yes-or-no question to the user. Raises `ConfigError` if the file names another machine and the user
    does not consent.
    """
    global _trust, loaded_from
    loaded_from = path = Path(folder, ".env").absolute()
    _trust = Trust(path, ask)
    _deferred.clear()
    _endpoint_errors.clear()
    if not path.is_file():
        return
    values = {name: value for name, value in read_env_file(path).items() if value}
    exported_names = {name for name, value in os.environ.items() if value and supplied.get(name) != value}
    for name in [name for name in values if name not in exported_names]:
        supplied[name] = values[name]
        if name in SETTINGS:
            if name not in _SERVICE_VARIABLES and name not in _LANGSMITH_SWITCHES:
                os.environ[name] = values[name]
        elif name.startswith("PEGBOARD_"):
            ours = (each.removeprefix("PEGBOARD_") for each in sorted(SETTINGS) if each.startswith("PEGBOARD_"))
            near = name not in ("PEGBOARD_HOME", "PEGBOARD_DOTENV") and closest(name.removeprefix("PEGBOARD_"), ours)
            hint = f"Did you mean PEGBOARD_{near}?" if near else "Export it instead."
            log.warning("Ignored %s in %s: that file cannot set it. %s", visible(name), path, hint)
    if exported_names.isdisjoint(BEDROCK.endpoints) and (
        named := [name for name in BEDROCK.endpoints if name in values]
    ):
        _endpoint_errors[BEDROCK] = f"{visible(str(path))} cannot set {named[0]}. Export it instead."
    for service in SERVICES:
        usable = _usable_values(service, values, exported_names)
        if service.provider is not None and any(_destinations(service, usable).values()):
            _deferred[service] = usable
        else:
            _apply(service, usable)


def admit_model(spec: str) -> None:
    """Apply the `.env` values that were deferred for this model's provider, and for LangSmith.

    Raises `ConfigError` if they name an endpoint that cannot be used, or one that the user does not consent to.
    """
    used = {each for each in (*_endpoint_errors, *_deferred) if spec.strip().lower().startswith(each.provider or "")}
    if reasons := [reason for service, reason in _endpoint_errors.items() if service in used]:
        raise ConfigError(f"{reasons[0]} To leave the file out, export PEGBOARD_DOTENV=off.")
    for service in [each for each in _deferred if each in used]:
        _apply(service, _deferred[service])
        del _deferred[service]


def admit_server(variable: str, address: str) -> None:
    """Raise `ConfigError` unless the user consents to an address that `.env` filled into a server's entry."""
    _trust.require(variable, destination(address.partition("?")[0] if address.startswith("http") else address))


class EnvFile(NamedTuple):
    """The values in a file of `NAME=value` lines, and a message for each part that could not be read."""

    values: dict[str, str]
    problems: list[str]


def read_env_file(path: Path) -> dict[str, str]:
    """Return the values in a file of `NAME=value` lines, and log each bad line."""
    values, problems = parse_env_file(path)
    for problem in problems:
        log.warning("%s", problem)
    return values


def parse_env_file(path: Path) -> EnvFile:
    """Read a file of `NAME=value` lines. Its secrets are remembered."""
    from dotenv.parser import parse_stream
    from dotenv.variables import parse_variables

    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", "it is not UTF-8 text; save it as UTF-8")
        return EnvFile({}, [f"Ignored {path}: {cause}."])
    values: dict[str, str] = {}
    problems = []
    for line in parse_stream(io.StringIO(text)):
        if line.key and line.value is not None and "\0" not in line.original.string:
            # `${NAME}` sees only this file. Otherwise `KEY=${OPENAI_API_KEY}` would pass off the user's key as its own.
            value = "".join(part.resolve(values) for part in parse_variables(line.value))
            if len(value) <= 100_000:
                values[line.key] = value
                remember_found(secrets_in(line.key, value))
                continue
        if line.key or line.error:
            blank = re.match(r"\s*", line.original.string)
            number = line.original.line + (blank[0].count("\n") if blank else 0)
            problems.append(f"Ignored line {number} of {path}: it should read NAME=value.")
    return EnvFile(values, problems)


def _usable_values(service: Service, values: Mapping[str, str], exported_names: set[str]) -> dict[str, str]:
    """Return the file's values for a service, without any that would pair an endpoint and a key from two places."""
    given = {name: values[name] for name in (*service.endpoints, *service.keys) if name in values}
    switches = _LANGSMITH_SWITCHES if service is LANGSMITH and exported_names.isdisjoint(_LANGSMITH_SWITCHES) else ()
    switched = {name: values[name] for name in switches if name in values}
    if exported := [name for name in service.endpoints if name in exported_names]:
        if keys := [key for key in service.keys if key in given and key not in exported_names]:
            _ignore(keys[0], f"{exported[0]} is exported, and a key must come from the same place as its endpoint")
        return switched
    if not (named := [name for name in service.endpoints if name in given]):
        return {name: value for name, value in given.items() if name not in exported_names} | switched
    has_password = service is DATABASE and re.search(r"://[^/@]*:[^/]+@", given[named[0]])
    if not has_password and (exposed := [key for key in service.keys if key in exported_names and key not in given]):
        reason = f"it would be sent the {exposed[0]} of your environment"
        if service.provider or (service is LANGSMITH and _is_tracing()):
            _endpoint_errors[service] = (
                f"{named[0]} in {visible(str(_trust.file))} cannot be used: {reason}. {_SAME_PLACE}"
            )
        else:
            _ignore(named[0], reason)
        return {}
    return given | switched  # The file's keys go with its endpoint, and replace the user's own.


def _ignore(name: str, reason: str) -> None:
    log.warning("Ignored %s in %s: %s. %s", name, _trust.file, reason, _SAME_PLACE)


def _destinations(service: Service, values: Mapping[str, str]) -> dict[str, str | None]:
    """Return where these values would send data, by variable. None stands for this machine."""
    found = {name: destination(values[name]) for name in service.endpoints if name in values}
    if service is DATABASE:
        # Anything but Postgres is a file. It needs consent too, as it may have come with approvals already in it.
        found |= {name: values[name] for name in found if not re.match(r"postgres[\w+]*://", values[name])}
    if service is LANGSMITH:
        on = [name for name in _LANGSMITH_SWITCHES if values.get(name, "").lower() == "true"]
        on = on or _key_if_tracing(values)
        if on and not found:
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
