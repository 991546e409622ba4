"""Turning a mapping of servers, or a `--server` option, into checked `ServerEntry` values."""

import re
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pegboard.config.command_lines import server_name, split_command
from pegboard.config.dialects import Dialect
from pegboard.config.entry import ServerEntry
from pegboard.config.entry_reader import EntryReader
from pegboard.config.fields import kind_of
from pegboard.errors import ConfigError


def parse_entries(
    mapping: Mapping[str, Any],
    *,
    base: Path | None = None,
    source: str | None = None,
    beside: Path | None = None,
    dialect: Dialect | None = None,
) -> dict[str, ServerEntry]:
    """Check a mapping from server names to entries, like the one under `mcpServers`, and return the enabled ones.

    `base` is the folder that servers work in, by default the current one. Relative paths start from `beside`, the
    folder of the entries' file, by default `base`. `source` names that file in errors, and `dialect` is the client that
    it was written for. Raises `ConfigError` for a mistake in any entry.
    """
    if not isinstance(mapping, Mapping):
        raise ConfigError(
            f"Servers are a mapping from a name to an entry, not {kind_of(mapping)}. For a file, use Board.from_file."
        )
    if len(mapping) == 1 and isinstance(inner := mapping.get("mcpServers"), Mapping):
        mapping = inner
    workspace = (base or Path.cwd()).absolute()
    entries = {}
    for name, raw in mapping.items():
        if not isinstance(name, str) or not name.strip():
            raise ConfigError(f"A server{f' in {source}' if source else ''} is named {name!r}. Give it a name in text.")
        if isinstance(raw, ServerEntry):
            entry = raw if raw.name == name else replace(raw, name=name)
        else:
            entry = EntryReader(name, raw, source, dialect).read(workspace, beside or workspace)
        if not entry.disabled:
            entries[name] = entry.holding_secrets()
    return entries


def parse_server_option(text: str) -> ServerEntry:
    """Parse the value of `--server`: a command line or a URL, optionally preceded by `NAME=`."""
    named = re.fullmatch(r"\s*([\w.-]+)=(.*)", text, re.DOTALL)
    target = (named[2] if named else text).strip()
    if not (words := [target] if is_url(target) else split_command(target)):
        raise ConfigError("--server needs a command or a URL, such as --server 'uvx mcp-server-git'.")
    refuse_url_without_scheme(target)
    # A shell would read `TOKEN=abc npx ...` as a variable. Its value may be a secret, so it is not shown.
    if named and named[1].isupper() and " " in target and not _may_be_program(words[0]):
        raise ConfigError(
            f"{named[1]}= names the server, and what follows is no program that is installed. "
            f"To set a variable, write 'env {named[1]}=VALUE COMMAND'."
        )
    name = named[1] if named else server_name(words)
    entry = {"url": target} if is_url(target) else {"command": words[0], "args": words[1:]}
    return parse_entries({name: entry})[name]


def is_url(word: str) -> bool:
    """Whether a word is meant as a server's address."""
    return re.match(r"\s*[a-z]+://", word, re.IGNORECASE) is not None


def refuse_url_without_scheme(word: str) -> None:
    """Raise `ConfigError` for a word such as `localhost:8000/mcp`, which would be taken for a program."""
    if re.fullmatch(r"[\w.-]+:\d+(/\S*)?", word):
        raise ConfigError("A server's URL must begin with http:// or https://.")


def _may_be_program(word: str) -> bool:
    return word.startswith(("~", "$")) or shutil.which(word) is not None
