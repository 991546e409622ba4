"""Filling in the `${...}` variables of a server entry."""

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


HEADER_PREFIX = "Pegboard-Var-"
"""At an HTTP gateway, the request headers that start with this fill `${user:...}`."""


def header_variable(name: str) -> str:
    """Spell a variable's name as a header gives it. A header's name has no letter case, and proxies drop `_` in it."""
    return re.sub(r"[^A-Z0-9]", "_", name.upper())


def literal(text: str) -> str:
    """Escape text so that `Variables.fill` returns it unchanged."""
    return text.replace("${", "$${")


class Variables:
    """Fills in the variables of one entry, and records where their values came from.

    A value that has been filled in is never searched for more variables. `owner` names the entry in errors, and `user`
    holds the values for `${user:...}`.
    """

    def __init__(self, owner: str, workspace: str, user: Mapping[str, str] | None) -> None:
        self.owner, self.workspace, self.user = owner, workspace, user
        self.from_dotenv: list[str] = []
        """The variables whose values came from a `.env` file, in order of use."""
        self.secrets: list[str] = []
        """The credentials among the values that were filled in."""
        self._user_values: list[str] = []
        self._shared_texts: list[str] = []

    def is_from_user(self, secret: str) -> bool:
        """Whether a secret in the filled entry is one of the user's values, or was made with one."""
        if any(secret in value for value in self._user_values):
            return True
        return bool(self._user_values) and not any(secret in text for text in self._shared_texts)

    def fill(self, text: str, *, decides: str | None = None, in_url: bool = False) -> str:
        """Return `text` with its variables filled in. Raises `ConfigError` for one that has no value.

        If the text affects what runs, `decides` names it for the error, as in "its command". A value from `.env` is
        then refused.
        """

        def replace(found: re.Match[str]) -> str:
            if found[0] == "$${":
                return "${"
            value = self._value(found, decides)
            (self._user_values if found["kind"] == "user" else self._shared_texts).append(value)
            self.secrets += secrets_in("secret" if found["kind"] == "file" else found["key"] or found["name"], value)
            # A user's value is one piece of a URL, and cannot add a path, a parameter or another host.
            is_url_segment = in_url and found["kind"] == "user" and found.start() > 0
            if is_url_segment and value in (".", ".."):
                raise ConfigError(f"{self.owner} uses {found[0]} in its URL, where {value!r} cannot stand.")
            return quote(value, safe=":") if is_url_segment else value

        self._shared_texts.append(text)
        return _VARIABLE.sub(replace, text) if "${" in text else text

    def _value(self, found: re.Match[str], decides: str | None) -> str:
        kind, name, default = found["kind"], found["key"] or found["name"], found["default"]
        uses = f"{self.owner} uses {found[0] if default is None else name}"
        if kind == "user":
            return self._user_value(name, default, uses)
        if kind == "file":
            return self._file_contents(name, uses)
        if kind in ("config", "command"):
            raise ConfigError(f"{uses}, which only VS Code can fill. Write the value, or ${{NAME}} for a variable.")
        if kind is None and (built_in := self._built_in(name)) is not None:
            return built_in
        if kind == "input":
            # VS Code keeps the answers to its prompts to itself, so a variable of the same name stands in.
            name = re.sub(r"\W", "_", name).upper()
        value = os.environ.get(name)
        if name in dotenv.supplied and value in (None, "", dotenv.supplied[name]):
            if decides:
                raise ConfigError(f"{uses} in {decides}. A .env file never decides what runs: export {name} instead.")
            value = dotenv.supplied[name]
            self.from_dotenv.append(name)
        if not value and default is not None:
            return default
        if value is None:
            also = "" if decides else " or add it to .env"
            raise ConfigError(f"{uses}, which is not set. Export {name}{also}.")
        return value

    def _user_value(self, name: str, default: str | None, uses: str) -> str:
        given = self.user or {}
        value = given.get(name, given.get(header_variable(name)))
        if value is None or value == "":
            if default is None:
                header = HEADER_PREFIX + header_variable(name).replace("_", "-").title()
                raise ConfigError(
                    f"{uses}, which is not set. At a gateway, send the header {header} with a token of your own. "
                    f"In Python, pass it: board.for_user(id, {{{name!r}: ...}})."
                )
            return default
        return str(value)

    def _file_contents(self, name: str, uses: str) -> str:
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
