"""Fill the `${...}` in a server entry."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from pegboard.config import dotenv
from pegboard.errors import ConfigError
from pegboard.redaction.credentials import secrets_in

# Anything else in braces, such as a shell's `${1}` or `${name%.txt}`, is left for whoever reads it next.
_VARIABLE = re.compile(
    r"""\$\$\{ | \$\{(?:
        (?P<kind>env|user|input|file|config|command):(?!-)(?P<key>[^{}]+?) | (?P<name>[A-Za-z_]\w*|/)
    )(?::-(?P<default>[^{}]*))?\}""",
    re.VERBOSE,
)


def literal(text: str) -> str:
    """Text that filling gives back unchanged."""
    return text.replace("${", "$${")


class Variables:
    """The values for one entry. What is filled in is never read for variables again."""

    def __init__(self, owner: str, workspace: str, user: Mapping[str, str] | None) -> None:
        self.owner, self.workspace, self.user = owner, workspace, user
        self.from_dotenv: list[str] = []
        """The names, in order of use, that a `.env` file filled."""
        self.secrets: list[str] = []
        """What was filled in from variables whose names say that they hold a key."""
        self._users: list[str] = []
        self._common: list[str] = []

    def is_from_user(self, secret: str) -> bool:
        """Whether a secret in the filled entry is one of the user's values, or was made with one."""
        if any(secret in value for value in self._users):
            return True
        return bool(self._users) and not any(secret in text for text in self._common)

    def fill(self, text: str, *, steers: str | None = None, in_url: bool = False) -> str:
        """`steers` names a place that decides what runs, where a `.env` file has no say."""

        def replace(found: re.Match[str]) -> str:
            if found[0] == "$${":
                return "${"
            value = self._value(found, steers)
            (self._users if found["kind"] == "user" else self._common).append(value)
            self.secrets += secrets_in("secret" if found["kind"] == "file" else found["key"] or found["name"], value)
            # A user's value is one piece of a URL, and cannot add a path, a parameter or another host.
            is_piece = in_url and found["kind"] == "user" and found.start() > 0
            if is_piece and value in (".", ".."):
                raise ConfigError(f"{self.owner} uses {found[0]} in its URL, where {value!r} cannot stand.")
            return quote(value, safe=":") if is_piece else value

        self._common.append(text)
        return _VARIABLE.sub(replace, text) if "${" in text else text

    def _value(self, found: re.Match[str], steers: str | None) -> str:
        kind, name, default = found["kind"], found["key"] or found["name"], found["default"]
        uses = f"{self.owner} uses {found[0] if default is None else name}"
        if kind == "user":
            return self._of_user(name, default, uses)
        if kind == "file":
            return self._of_file(name, uses)
        if kind in ("config", "command"):
            raise ConfigError(f"{uses}, which only VS Code can fill. Write the value, or ${{NAME}} for a variable.")
        if kind is None and (built_in := self._built_in(name)) is not None:
            return built_in
        if kind == "input":
            # VS Code keeps the answers to its prompts to itself, so a variable of the same name stands in.
            name = re.sub(r"\W", "_", name).upper()
        value = os.environ.get(name)
        if name in dotenv.supplied and value in (None, "", dotenv.supplied[name]):
            if steers:
                raise ConfigError(f"{uses} in {steers}. A .env file never decides what runs: export {name} instead.")
            value = dotenv.supplied[name]
            self.from_dotenv.append(name)
        if not value and default is not None:
            return default
        if value is None:
            also = "" if steers else " or add it to .env"
            raise ConfigError(f"{uses}, which is not set. Export {name}{also}.")
        return value

    def _of_user(self, name: str, default: str | None, uses: str) -> str:
        value = (self.user or {}).get(name)
        if value is None or value == "":
            if default is None:
                raise ConfigError(f"{uses}, which is not set. Pass it: board.for_user(id, {{{name!r}: ...}}).")
            return default
        return str(value)

    def _of_file(self, name: str, uses: str) -> str:
        try:
            return Path(self.workspace, Path(name).expanduser()).read_text(encoding="utf-8-sig").strip()
        except (OSError, UnicodeError) as error:
            raise ConfigError(f"{uses}, which cannot be read: {getattr(error, 'strerror', 'not UTF-8')}.") from None

    def _built_in(self, name: str) -> str | None:
        match name:
            case "workspaceFolder" | "workspaceRoot":
                return self.workspace
            case "CLAUDE_PROJECT_DIR":
                return os.environ.get(name, self.workspace)
            case "workspaceFolderBasename":
                return Path(self.workspace).name
            case "userHome":
                return str(Path.home())
            case "pathSeparator" | "/":
                return os.sep
        return None
