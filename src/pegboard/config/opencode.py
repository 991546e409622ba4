"""Translating opencode's config, which has its own syntax for variables and keeps tool rules outside the entry."""

import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pegboard._text import each_string
from pegboard.config.entry import absolute
from pegboard.config.variables import literal

_VARIABLE = re.compile(r"(?<!\$)\{(env|file):([^{}]+)\}")


def translate_entry(name: str, entry: Any, document: Mapping[str, Any], folder: Path) -> Any:
    """Return an entry with its variables in Pegboard's syntax, and with the tools that the file turns off denied."""

    def variable(found: re.Match[str]) -> str:
        return f"${{{found[1]}:{absolute(found[2], str(folder)) if found[1] == 'file' else found[2]}}}"

    if not isinstance(entry, dict):
        return entry
    return _tool_rules(name, document) | each_string(entry, lambda text: _VARIABLE.sub(variable, literal(text)))


def _tool_rules(server: str, document: Mapping[str, Any]) -> dict[str, list[str]]:
    """Translate the file's rules into `only` and `deny` for one server.

    As in opencode, the last rule that matches wins. No rule becomes `allow`, so writes still need approval.
    """
    only: list[str] | None = None
    deny: list[str] = []
    for pattern, is_on in _rules(document):
        for tools in _patterns_within(server, pattern):
            if tools == "*":
                only, deny = None if is_on else [], []
            elif is_on:
                only = None if only is None else [*only, tools]
                deny = [each for each in deny if not fnmatchcase(each, tools)]
            else:
                deny.append(tools)
    return {"deny": deny} | ({} if only is None else {"only": only})


def _rules(document: Mapping[str, Any]) -> Iterator[tuple[str, bool]]:
    for key in ("tools", "permission"):
        rules = document.get(key)
        for pattern, rule in rules.items() if isinstance(rules, dict) else [("*", rules)] if rules else ():
            yield pattern, rule not in (False, "deny", {"*": "deny"})


def _patterns_within(server: str, pattern: str) -> list[str]:
    """Convert a pattern for opencode's `server_tool` names into patterns for this server's own tool names."""
    prefix = re.sub(r"[^\w-]", "_", server) + "_"
    if pattern.startswith(prefix):
        return [pattern.removeprefix(prefix)]
    if pattern.endswith("*") and fnmatchcase(prefix, pattern):
        return ["*"]
    if pattern.startswith("*_"):
        return [pattern, pattern[2:]]
    return [pattern] if pattern.startswith("*") else []
