"""Taking a changed `.env` file while the program runs."""

import os
from pathlib import Path

from pegboard._text import visible
from pegboard.config import dotenv
from pegboard.config.endpoints import LANGSMITH, SERVICES
from pegboard.config.watch import WatchedFile
from pegboard.errors import ConfigError
from pegboard.redaction.secrets import get_logger

log = get_logger(__name__)


class WatchedDotenv(WatchedFile[dotenv.EnvFile]):
    """The `.env` that was loaded. Servers' variables and services' keys follow it; other settings need a restart."""

    def __init__(self, path: Path) -> None:
        self._applied = dotenv.EnvFile({}, [])
        super().__init__(path, self._parse)
        self._applied = self.value

    def _parse(self, path: Path) -> dotenv.EnvFile:
        found = dotenv.parse_env_file(path) if path.is_file() else dotenv.EnvFile({}, [])
        # A bad line is skipped, as at the start, unless a value goes with it: an open quote can swallow the rest.
        if found.problems and self._applied.values.keys() - found.values.keys():
            raise ConfigError(found.problems[0])
        return found

    def apply(self) -> None:
        """Put the values that have changed since the last time into force. Exported variables still win."""
        old, new = self._applied, self.value
        self._applied = new
        for problem in new.problems:
            if problem not in old.problems:
                log.warning("%s", problem)
        changed = [
            name
            for name in old.values | new.values
            if old.values.get(name, "") != new.values.get(name, "") and not _is_exported(name)
        ]
        keys = _keys_with_default_endpoints({*old.values, *new.values})
        fixed = [name for name in changed if name in dotenv.SETTINGS - keys or name.startswith("PEGBOARD_")]
        if fixed:
            log.warning("%s changed in %s. Restart Pegboard for that.", visible(", ".join(fixed)), self.path)
        for name in changed:
            if name not in fixed:
                _supply(name, new.values.get(name))


def _is_exported(name: str) -> bool:
    return os.environ.get(name, "") not in ("", dotenv.supplied.get(name))


def _keys_with_default_endpoints(in_file: set[str]) -> set[str]:
    """Return the keys that can change alone. Any other was paired with an endpoint, or consented to, at the start."""
    return {
        key
        for service in SERVICES
        if service is not LANGSMITH and not any(name in in_file or os.environ.get(name) for name in service.endpoints)
        for key in service.keys
    }


def _supply(name: str, value: str | None) -> None:
    # The file's value must never be in the environment without being in `supplied`, or it would pass for exported.
    os.environ.pop(name, None)
    # A new dict, since another thread may be iterating over the old one.
    others = {other: text for other, text in dotenv.supplied.items() if other != name}
    dotenv.supplied = others | {name: value} if value else others
    if value and name in dotenv.SETTINGS:
        os.environ[name] = value
