"""Splitting a server's command line into words, and choosing a name for the server."""

import os
import re
import shlex
from collections.abc import Sequence
from itertools import pairwise

from pegboard.errors import ConfigError

_LAUNCHER = re.compile(
    r"npx|npm|pnpm|pnpx|yarn|bunx?|node|deno|tsx|ts-node|uvx?|pipx|poetry|py|python[\d.]*|fastmcp|mcp|docker|podman"
    r"|java|dotnet|go|cargo|ruby|env|cmd|/c|sh|bash|run|exec|dlx|tool|x|pegboard|serve|mcp-remote(@.*)?"
)
_TAKES_A_VALUE = re.compile(
    r"--(from|with(-\w+)?|python|project|directory|package|spec|index(-url)?|registry|env(-file)?|volume|mount|name"
    r"|network|user|workdir|platform|extra|group|config)|-[pevwXW]"
)
_FILLER = {"mcp", "server", "servers", "modelcontextprotocol"}
_GENERIC = {"", "main", "index", "app", "cli", "src", "dist", "build", "bin", "lib", "www", "api"}


def split_command(line: str) -> list[str]:
    """Split a command line as a shell would, but expand nothing. On Windows a backslash is part of a path."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    lexer.escape = "" if os.name == "nt" else "\\"
    try:
        return list(lexer)
    except ValueError as error:
        raise ConfigError(f"The command that begins {line.split()[0]!r} has {str(error).lower()}.") from None


def server_name(words: Sequence[str]) -> str:
    """Choose a short name from the package, script or host in a command or URL: "git" for `uvx mcp-server-git`."""
    for before, word in pairwise(["", *words]):
        program = re.split(r"[/\\]", word)[-1].removesuffix(".exe").removesuffix(".cmd")
        is_option = word.startswith("-") or re.match(r"\w+=(?!=)", word) or _TAKES_A_VALUE.fullmatch(before)
        if re.match(r"(http|ws)s?://", word, re.IGNORECASE) and not is_option:
            return _name_from_host(word)
        if not (is_option or _LAUNCHER.fullmatch(program) or _LAUNCHER.fullmatch(word)):
            return _name_from_program(word)
    return "server"


def _name_from_program(word: str) -> str:
    word = re.sub(r"(?<=[\w\]])(@|[=<>~]=|\[|:)[^/\\]*$", "", word)
    word, is_script = re.subn(r"\.(py|[cm]?[jt]s|sh|rb|jar|dll|exe|cmd|git)$", "", word)
    parts = re.split(r"[/\\]" if is_script else r"[/\\.]", word)
    # `weather/server.py` is named for its folder, and `@playwright/mcp` for its scope.
    names = [_without_filler(part) for part in reversed(parts[-3:])]
    return next((name for name in names if name not in _GENERIC), "server")


def _name_from_host(url: str) -> str:
    host = re.split(r"[/?#]", url.partition("://")[2])[0].rpartition("@")[2].lower()
    host = re.sub(r":\d*$", "", host)
    if re.fullmatch(r"127\.[\d.]+|\[::1\]", host):
        return "localhost"
    if re.fullmatch(r"[\d.]+|\[.*\]", host):
        return "server"
    names = [_without_filler(label) for label in host.split(".")[:-1] or [host]]
    return next((name for name in names if name not in _GENERIC), "server")


def _without_filler(name: str) -> str:
    separator = "-" if "-" in name else "_"
    return separator.join(word for word in re.findall(r"[^\W_]+", name) if word.lower() not in _FILLER)
