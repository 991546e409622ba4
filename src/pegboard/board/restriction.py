"""Which tools, prompts and resources a view from `Board.restrict` has."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from pegboard.config.environment import fixed_start, matches
from pegboard.errors import ConfigError
from pegboard.tools import Tool
from pegboard.tools.names import name_prefix, plain_letters

_HASHED_NAME = re.compile(r".*_[0-9a-f]{6}")


@dataclass(frozen=True)
class Restriction:
    """Glob patterns for what to keep and what to leave out. Equal restrictions share their snapshots."""

    only: frozenset[str] | None
    deny: frozenset[str]
    bare_names: bool = True
    """Whether a pattern also matches a server's tool or prompt by its name without `server__`."""

    @classmethod
    def of(cls, only: Iterable[str] | None, deny: Iterable[str] | None, *, bare_names: bool = True) -> Self:
        """A restriction from a user's arguments. Raises `ConfigError` unless each is a pattern or a list of them."""
        kept = None if only is None else _patterns("only", only)
        return cls(kept, _patterns("deny", () if deny is None else deny), bare_names)

    def has_tool(self, tool: Tool) -> bool:
        """Whether the view has this tool."""
        if tool.server is None:
            return self._has([tool.name, tool.remote_name], None)
        return self._has([tool.name, *_full_names(tool.server, tool.remote_name)], tool.remote_name)

    def has_prompt(self, server: str, name: str) -> bool:
        """Whether the view has this prompt."""
        return self._has(_full_names(server, name), name)

    def has_resources(self, server: str) -> bool:
        """Whether the view has this server's resources. They have no names to match, so they go with `server__*`."""
        return not _covers(self.deny, server) and (self.only is None or _covers(self.only, server))

    def may_use(self, server: str, *, is_toolkit: bool) -> bool:
        """Whether the view could have anything of this server's. That can be told without starting it."""
        if _covers(self.deny, server):
            return False
        bare = self.bare_names or is_toolkit
        return self.only is None or any(_may_match(pattern, server, bare) for pattern in self.only)

    def _has(self, names: list[str], bare_name: str | None) -> bool:
        bare = [bare_name] if bare_name and self.bare_names else []
        if any(matches(name, self.deny) for name in (*names, *bare)):
            return False
        # A server must not get its tool into `wiki__*` by calling it `wiki__x`.
        names = [*names, *(name for name in bare if "__" not in name)]
        return self.only is None or any(matches(name, self.only) for name in names)


@dataclass(frozen=True)
class NamedTools(Restriction):
    """A restriction to exact names of tools, which may be thousands. Resources go with the name `read_resource`."""

    def has_tool(self, tool: Tool) -> bool:
        return self._has_name(tool.name)

    def has_prompt(self, server: str, name: str) -> bool:
        return True

    def has_resources(self, server: str) -> bool:
        return self._has_name("read_resource")

    def may_use(self, server: str, *, is_toolkit: bool) -> bool:
        return True

    def _has_name(self, name: str) -> bool:
        return name not in self.deny and (self.only is None or name in self.only)


def _patterns(option: str, given: Iterable[str]) -> frozenset[str]:
    patterns = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if wrong := [each for each in patterns if not isinstance(each, str)]:
        raise ConfigError(f"{option} holds {wrong[0]!r}. Give names or patterns, such as ['refund', 'wiki__*'].")
    return frozenset(patterns)


def _full_names(server: str, name: str) -> list[str]:
    """`server__name`, with the server's name as it was configured and as it is spelled on the board."""
    return [f"{server}__{name}", f"{name_prefix(server)}{name}"]


def _covers(patterns: Iterable[str], server: str) -> bool:
    """Whether one of the patterns matches every name of this server's."""
    open_ended = [pattern for pattern in patterns if pattern.endswith("*")]
    return any(matches(prefix, open_ended) for prefix in _full_names(server, ""))


def _may_match(pattern: str, server: str, bare: bool) -> bool:
    if bare and "__" not in pattern:
        return True
    start = fixed_start(pattern)
    # In a name that was too long, the server's part may have been cut.
    cut_server = plain_letters(start.partition("__")[0], "-")
    if _HASHED_NAME.fullmatch(pattern) and (plain_letters(server, "-") or "server").startswith(cut_server):
        return True
    is_open = start != pattern
    return any(start.startswith(each) or (is_open and each.startswith(start)) for each in _full_names(server, ""))
