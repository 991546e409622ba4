"""Work out what a client's permission rules mean for a move, so that it neither lifts a rule nor loses an approval.

The rules name servers and tools, and behind the gateway those names no longer match. One that denies is carried over as
a `deny` pattern, and one that allows is copied under the tool's new name. Any other keeps the server from moving.
"""

import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from pegboard.config.environment import fixed_start, matches
from pegboard.install.clients import Entry
from pegboard.install.documents import Documents
from pegboard.install.errors import CannotMove
from pegboard.install.rules import Rule, RuleReader
from pegboard.install.scopes import ServerTable
from pegboard.tools.names import name_prefix


class Approval(NamedTuple):
    """A rule that lets some of a server's tools run unasked, and a pattern for those, by the server's own names."""

    rule: Rule
    tools: str


class PermissionRules:
    """All of one client's rules, and the questions that a move has for them."""

    def __init__(self, user: ServerTable, documents: Documents) -> None:
        self._client, self._documents = user.client, documents
        self._reader = RuleReader(user, documents)
        self._rules = self._reader.rules()
        self._by_server: dict[tuple[Path | None, str], list[tuple[Rule, list[str]]]] = {}
        self.tables = self._reader.tables
        """Every table of servers that the client is known to read."""

    def check_name_is_unique(self, table: ServerTable, name: str) -> None:
        """Raise `CannotMove` if another scope has a server of this name. After a move, neither would hide the other."""
        for other in self.tables:
            overlaps = (other.file, other.scope) != (table.file, table.scope) and _overlap(other.project, table.project)
            if overlaps and name in self._documents[other.file].table(other.keys):
                raise CannotMove(f"{other.title} has a server of this name too, and one hides the other")

    def with_denials(self, table: ServerTable, name: str, entry: Entry) -> Entry:
        """Return a server's entry with the rules' denials in `deny`. Raises `CannotMove` for any other restriction."""
        is_claudes_project = table.scope == "project" and self._client.name == "claude-code"
        if is_claudes_project and not self._reader.claude_approves(table, name):
            raise CannotMove("you have not approved it in Claude Code")
        denied: list[str] = []
        for rule, tools in self._rules_on(table, name):
            if rule.allows:
                # In opencode the last rule that matches wins. Elsewhere a denial does.
                if self._client.name == "opencode" and any(_may_meet(one, two) for one in tools for two in denied):
                    raise CannotMove(f"{rule.file} allows tools that an earlier rule denies")
                continue
            if self._covers_gateway(rule, table):
                continue
            if rule.cannot_move:
                raise CannotMove(f"{rule.file} {rule.cannot_move}")
            if rule.project and not table.project:
                raise CannotMove(f"{rule.file} denies its tools in that project only")
            if table.shared and rule.personal:
                raise CannotMove(f"{rule.file} denies its tools for you only")
            denied += [form for tool in tools for form in spellings(tool)]
        return entry | {"deny": list(dict.fromkeys([*entry.get("deny", ()), *denied]))} if denied else entry

    def approvals(self, table: ServerTable, name: str) -> list[Approval]:
        """Return the approvals that would no longer match a server's tools behind the gateway."""
        if self._allows_by_default(table, name):
            return []
        return [
            Approval(rule, pattern)
            for rule, tools in self._rules_on(table, name)
            if rule.allows and not self._covers_gateway(rule, table)
            for pattern in tools
        ]

    def check_nothing_more_is_allowed(self, table: ServerTable, name: str) -> None:
        """Raise `CannotMove` if a rule for the gateway would let this server's tools run unasked for the first time."""
        if self._allows_by_default(table, name):
            return
        own = [(rule.project, each) for rule, tools in self._rules_on(table, name) if rule.allows for each in tools]
        generic = () if self._client.has_tool_search else ("call_tool", "call_read_tool", "run_code")
        for rule, pattern in self.gateway_approvals(table):
            reaches_any = any(fnmatchcase(tool, pattern) for tool in generic)
            # A new name begins with the server's, so a rule for `list*` comes to cover all of a server named `lists`.
            reached = ["*"] if reaches_any else _suffix_patterns(name_prefix(name), pattern)
            allowed = [each for project, each in own if project in (None, rule.project)]
            if not all(matches(tools, allowed) for tools in reached):
                raise CannotMove(f"{rule.file} allows the gateway's tools, and its own would then run unasked")

    def gateway_approvals(self, table: ServerTable) -> list[Approval]:
        """Return the approvals that name this table's gateway, with patterns over the names that it shows."""
        rules = self._rules_on(table, table.gateway)
        return [Approval(rule, pattern) for rule, tools in rules if rule.allows for pattern in tools]

    def _allows_by_default(self, table: ServerTable, name: str) -> bool:
        return self._client.name == "opencode" and all(rule.allows for rule, _ in self._rules_on(table, name))

    def _rules_on(self, table: ServerTable, name: str) -> list[tuple[Rule, list[str]]]:
        if (key := (table.project, name)) not in self._by_server:
            rules = (rule for rule in self._rules if _overlap(rule.project, table.project))
            self._by_server[key] = [(rule, tools) for rule in rules if (tools := self._matching_tools(rule, name))]
        return self._by_server[key]

    def _covers_gateway(self, rule: Rule, table: ServerTable) -> bool:
        """Whether the rule covers all of the gateway's tools too, and so still applies after a move."""
        return rule.tools is not None and "*" in self._matching_tools(rule, table.gateway)

    def _matching_tools(self, rule: Rule, name: str) -> list[str]:
        """Return patterns for the tools of this server that the rule covers, by the server's own names for them."""
        # Where a match is in doubt, a restriction is taken to apply, and an approval is not.
        if not (fnmatchcase(name, rule.server) if rule.allows else fnmatchcase(name.lower(), rule.server.lower())):
            return []
        if rule.tools is None:
            return ["*"]
        plain = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)
        match self._client.name:
            case "claude-code" | "windsurf":
                return ["*"] if rule.tools == f"mcp__{plain}" else _suffix_patterns(f"mcp__{plain}__", rule.tools)
            case "codex":
                return _suffix_patterns(f"mcp__{plain.replace('-', '_')}__", rule.tools.replace("-", "_"))
            case "opencode":
                return _suffix_patterns(f"{plain}_", rule.tools)
            case "gemini":
                return _gemini_tools(rule, rule.tools, name)
        return [rule.tools]


def spellings(tools: str) -> list[str]:
    """Return patterns for the tools that a client's rule may mean. It spells `repo.delete` as `repo_delete`."""
    return list(dict.fromkeys([tools, tools.replace("_", "?")]))


def _gemini_tools(rule: Rule, pattern: str, server: str) -> list[str]:
    plain = re.sub(r"[^\w.-]", "_", server, flags=re.ASCII)
    named = _suffix_patterns(f"mcp_{plain}_", pattern)
    if rule.allows:
        bare = [] if pattern.startswith("mcp_") else [pattern]
        return [tools for tools in named or bare if tools == "*" or "*" not in tools]  # It has no other wildcard.
    # Its earlier releases named tools in these ways too.
    named += _suffix_patterns(f"{plain}__", pattern)
    is_bare = rule.server != "*" or not (pattern.startswith("mcp_") or "__" in pattern)
    return named or ([pattern] if is_bare else [])


def _may_meet(one: str, other: str) -> bool:
    """Return whether one name may match both patterns."""
    return ("*" in one and "*" in other) or fnmatchcase(one, other) or fnmatchcase(other, one)


def _overlap(one: Path | None, other: Path | None) -> bool:
    """Return whether two scopes overlap. Each is a project's folder, or None for every project."""
    return one is None or other is None or one == other


def _suffix_patterns(prefix: str, pattern: str) -> list[str]:
    """Return patterns for the rest of a name, such that `prefix` followed by any match of them matches `pattern`."""
    start = fixed_start(pattern)
    if not (prefix.startswith(start) or start.startswith(prefix)):  # Most rules are about another server.
        return []
    pattern = re.sub(r"\*+", "*", pattern)
    rests = [
        pattern[cut - (pattern[cut - 1] == "*") :]
        for cut in range(1, len(pattern) + 1)
        if fnmatchcase(prefix, pattern[:cut])
    ]
    return ["*"] if "*" in rests else list(dict.fromkeys(filter(None, rests)))
