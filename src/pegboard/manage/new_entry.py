"""Make an entry from the words of `servers add`. Any of them may be a key, so no error repeats one."""

import json
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from pegboard.config import dotenv
from pegboard.config.command_lines import split_command
from pegboard.config.entries import is_url, parse_entries, refuse_url_without_scheme
from pegboard.config.variables import literal
from pegboard.errors import ConfigError
from pegboard.install.clients import Entry
from pegboard.redaction.secrets import remember


def new_entry(name: str, words: Sequence[str], env: Sequence[str], headers: Sequence[str], cwd: Path | None) -> Entry:
    """Return the entry for a URL or a command, or raise `ConfigError`. From here on, its values are redacted."""
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise ConfigError("The server's name comes first. It may have letters, digits, '_', '.' and '-'.")
    if not any(map(str.strip, words)):
        raise ConfigError(f"Give a command or a URL, as in: pegboard servers add {name} -- uvx mcp-server-git")
    if is_url(words[0]):
        if words[1:] or env or cwd:
            raise ConfigError("A URL takes no arguments, --env or --cwd. To send a key, use --header 'NAME: VALUE'.")
        entry = {"url": words[0].strip(), "headers": dict(map(_header, headers))}
    else:
        if headers:
            raise ConfigError("--header is for a URL. To give a command a key, use --env NAME=VALUE.")
        entry = _command(words, cwd) | {"env": dict(map(_variable, env))}
    entry = {key: value for key, value in entry.items() if value}
    if re.search(r"[\ud800-\udfff]", json.dumps(entry, ensure_ascii=False)):
        raise ConfigError("A word or the folder's name is not UTF-8 text, so it cannot be stored.")
    if problem := parse_entries({name: entry})[name].unusable:
        raise ConfigError(f"Server {name!r} {problem}")
    return entry


def _command(words: Sequence[str], cwd: Path | None) -> Entry:
    is_one_line = len(words) == 1 and " " in words[0] and not shutil.which(words[0])  # Quoted, as for `--server`.
    program, *args = split_command(words[0]) if is_one_line else words
    refuse_url_without_scheme(program)
    if re.match(r"\w+=", program):
        raise ConfigError("No shell runs the command. Give its variables before the --, as --env NAME=VALUE.")
    if cwd and not (cwd := cwd.expanduser().absolute()).is_dir():
        raise ConfigError(f"--cwd names {cwd}, which is not a folder.")
    # Elsewhere `server.py` would be missing, or would be whatever that folder has under the name.
    paths = [program, *args] if Path(program).name != program else args  # A bare program is looked for on PATH.
    if not cwd and any(map(_is_here, paths)):
        cwd = Path.cwd()
    return {"command": program, "args": args, "cwd": cwd and literal(str(cwd))}


def _is_here(word: str) -> bool:
    """Whether a word, or the value of a `--option=value`, is a path that starts from the working folder."""
    path = word.partition("=")[2] if word.startswith("-") else word
    return path.startswith(("./", "../")) or (not os.path.isabs(path) and os.path.exists(path))  # noqa: PTH110, PTH117


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals and (name in os.environ or name in dotenv.supplied):
        return name, f"${{env:{name}}}"
    if not (equals and re.fullmatch(r"[A-Za-z_][\w.-]*", name)):
        raise ConfigError("--env takes NAME=VALUE, or the NAME of a variable that is set.")
    return name, _kept_secret(value)


def _header(text: str) -> tuple[str, str]:
    name, colon, value = (part.strip() for part in text.partition(":"))
    if not (colon and re.fullmatch(r"[\w-]+", name)):
        raise ConfigError("--header takes 'NAME: VALUE' in quotes, such as 'Authorization: Bearer ${TOKEN}'.")
    if value.lower() in ("", "bearer"):
        raise ConfigError(f"The {name} header has no value. If a variable gives it, that variable is empty.")
    return name, _kept_secret(value)


def _kept_secret(value: str) -> str:
    """Redact a value whatever its name is, since a server that fails may print it."""
    if "${" not in value:
        remember(value)
    return value
