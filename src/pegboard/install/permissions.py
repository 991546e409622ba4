"""Read a client's permission rules, so that moving a server does not lift them.

The rules name servers and tools, and behind the gateway those names no longer match. A rule is either carried over as a
`deny` pattern, or keeps the server from moving.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pegboard.install.clients import folder_from, gemini_folder
from pegboard.install.documents import Documents
from pegboard.install.errors import CannotMove
from pegboard.install.scopes import ServerTable, current_project, local_tables, project_table, user_table


@dataclass(frozen=True)
class Rule:
    """One rule from a client's settings that restricts a server or its tools."""

    file: Path
    project: Path | None
    """The one project that the rule applies in, or None if it applies everywhere."""
    server: str = "*"
    tools: str | None = None
    """A pattern over the client's name for a tool; None for a rule about the whole server."""
    cannot_move: str | None = None
    """If the gateway cannot enforce the rule, what it does, in words that follow the file's name in a note."""
    personal: bool = True
    """Whether the rule is this user's own, and so must not be copied to a file that a team shares."""


@dataclass
class PermissionRules:
    """All of one client's rules, from its system, user and project settings."""

    user: ServerTable
    documents: Documents
    rules: list[Rule] = field(default_factory=list)

    def __post_init__(self) -> None:
        client = self.user.client
        self.locals = local_tables(self.user, self.documents)
        projects = {current_project(client), *(table.project for table in self.locals if table.project)}
        self.projects = sorted(projects)
        self.tables = [self.user, *self.locals, *filter(None, (project_table(client, p) for p in self.projects))]
        readers = {"claude-code": self._claude_rules, "gemini": self._gemini_rules, "cursor": self._cursor_rules}
        self.rules = list(readers[client.name]()) if client.name in readers else []

    def denied(self, table: ServerTable, name: str) -> list[str]:
        """Return the `deny` patterns for a server, or raise `CannotMove` if a rule on it cannot be carried over."""
        for other in self.tables:
            overlaps = other.scope != table.scope and _overlap(other.project, table.project)
            if overlaps and name in self.documents[other.file].table(other.keys):
                raise CannotMove(f"{other.title} has a server of this name too, and one hides the other")
        if table.scope == "project" and table.client.name == "claude-code" and not self._approved(table, name):
            raise CannotMove("you have not approved it in Claude Code")
        denied = []
        for rule in self.rules:
            if not (_overlap(rule.project, table.project) and (tools := self._matching_tools(rule, name))):
                continue
            if rule.tools and "*" in self._matching_tools(rule, table.gateway):
                continue  # The rule covers all of the gateway's tools too, so it still applies.
            if rule.cannot_move:
                raise CannotMove(f"{rule.file} {rule.cannot_move}")
            if rule.project and not table.project:
                raise CannotMove(f"{rule.file} denies its tools in that project only")
            if table.shared and rule.personal:
                raise CannotMove(f"{rule.file} denies its tools for you only")
            # A client's rules spell `repo.delete` as `repo_delete`, so an underscore may stand for any character.
            denied += [form for tool in tools for form in (tool, tool.replace("_", "?"))]
        return list(dict.fromkeys(denied))

    def _matching_tools(self, rule: Rule, name: str) -> list[str]:
        """Return patterns for the tools of this server that the rule covers, by the server's own names for them."""
        if not fnmatchcase(name.lower(), rule.server.lower()):
            return []
        if rule.tools is None:
            return ["*"]
        if self.user.client.name == "claude-code":
            whole = "mcp__" + re.sub(r"[^\w-]", "_", name, flags=re.ASCII)
            return ["*"] if rule.tools == whole else _suffix_patterns(f"{whole}__", rule.tools)
        # Gemini CLI has named tools in all these ways; Cursor's rules are read into the bare form.
        plain = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)
        named = [*_suffix_patterns(f"mcp_{plain}_", rule.tools), *_suffix_patterns(f"{plain}__", rule.tools)]
        is_bare = rule.server != "*" or not (rule.tools.startswith("mcp_") or "__" in rule.tools)
        return named or ([rule.tools] if is_bare else [])

    def _get(self, file: Path, *keys: str) -> Any:
        value: Any = self.documents[file].data
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def _names(self, file: Path, *keys: str) -> list[str]:
        return [item for item in _as_list(self._get(file, *keys)) if isinstance(item, str)]

    def _claude_settings(self) -> Iterator[tuple[Path, Path | None]]:
        own = folder_from("CLAUDE_CONFIG_DIR", Path.home() / ".claude") / "settings.json"
        managed = system_folder("ClaudeCode", "claude-code")
        for file in (own, managed / "managed-settings.json", *sorted(managed.glob("managed-settings.d/*.json"))):
            yield file, None
        for project in self.projects:
            for name in ("settings.json", "settings.local.json"):
                if (file := project / ".claude" / name) != own:
                    yield file, project

    def _claude_rules(self) -> Iterator[Rule]:
        for table in self.locals:
            for key in ("disabledMcpServers", "disabledMcpjsonServers"):
                for name in self._names(table.file, *table.parent_keys, key):
                    yield Rule(table.file, table.project, name, cannot_move=f"turns it off in {table.project}")
        for file, project in self._claude_settings():
            for name in self._names(file, "disabledMcpjsonServers"):
                yield Rule(file, project, name, cannot_move="turns it off")
            if self._get(file, "allowedMcpServers") is not None or self._get(file, "deniedMcpServers"):
                yield Rule(
                    file, project, cannot_move="decides which servers may run, and cannot see behind the gateway"
                )
            for kind, cannot_move in (("deny", None), ("ask", "has Claude Code ask before its tools")):
                for text in self._names(file, "permissions", kind):
                    tools, _, arguments = text.partition("(")
                    reason = cannot_move or ("has a rule about its tools' arguments" if arguments else None)
                    personal = not project or file.name != "settings.json"
                    yield Rule(file, project, tools=tools.strip(), cannot_move=reason, personal=personal)
            yield from self._hook_rules(file, project)

    def _approved(self, table: ServerTable, name: str) -> bool:
        sources: list[tuple[Path, tuple[str, ...]]] = [
            *((file, ()) for file, project in self._claude_settings() if _overlap(project, table.project)),
            *((local.file, local.parent_keys) for local in self.locals if local.project == table.project),
        ]
        return any(
            self._get(file, *keys, "enableAllProjectMcpServers") is True
            or name in self._names(file, *keys, "enabledMcpjsonServers")
            for file, keys in sources
        )

    def _hook_rules(self, file: Path, project: Path | None) -> Iterator[Rule]:
        events = self._get(file, "hooks")
        cannot_move = "has a hook for its tools"
        for hooks in events.values() if isinstance(events, dict) else ():
            for hook in _as_list(hooks):
                matcher = str(hook.get("matcher")) if isinstance(hook, dict) else ""
                # A matcher such as `.*delete.*` covers any server's tools. Behind the gateway they may be called as
                # `call_tool`, which it would miss.
                open_start = re.search(r"(^|\|)\^?\.[*+][^|]*\w", matcher)
                # Turn the regular expression into glob patterns. A group becomes `*`, which errs towards not moving a
                # server.
                for choice in re.sub(r"\(.*\)[*+?]?|\[.*?\][*+]?|(\.|\\\w)[*+]", "*", matcher).split("|"):
                    if "mcp_" in choice or "__" in choice or (open_start and choice.lstrip("^").startswith("*")):
                        grouped = "(" in matcher
                        tools = choice.strip(" ^$") + "*"
                        tools = tools if tools.startswith("mcp_") else f"*{tools}"
                        yield Rule(file, project, tools=tools + "?" * grouped, cannot_move=cannot_move)

    def _gemini_rules(self) -> Iterator[Rule]:
        switches = gemini_folder() / "mcp-server-enablement.json"
        for name in self.documents[switches].data:
            if self._get(switches, name, "enabled") is False:
                yield Rule(switches, None, name, cannot_move="turns it off")
        files: list[tuple[Path, Path | None]] = [(system_folder("GeminiCli", "gemini-cli") / "settings.json", None)]
        for file, project in (*files, *((table.file, table.project) for table in self.tables)):
            for name in (*self._names(file, "mcp", "excluded"), *self._names(file, "excludeMCPServers")):
                yield Rule(file, project, name, cannot_move="turns it off")
            if self._get(file, "mcp", "allowed") is not None or self._get(file, "allowMCPServers") is not None:
                yield Rule(
                    file, project, cannot_move="decides which servers may run, and cannot see behind the gateway"
                )
            for text in (*self._names(file, "tools", "exclude"), *self._names(file, "excludeTools")):
                if "(" not in text and text not in _GEMINI_TOOLS:
                    yield Rule(file, project, tools=text, personal=not project)
            yield from self._hook_rules(file, project)
            for policy in sorted(file.parent.glob("policies/*.toml")):
                yield from self._policy_rules(policy, project)

    def _policy_rules(self, file: Path, project: Path | None) -> Iterator[Rule]:
        rules = [rule for rule in _as_list(self._get(file, "rule")) if isinstance(rule, dict)]
        for rule in rules:
            if rule.get("decision") == "allow" or rule.keys() & {"commandPrefix", "commandRegex"}:
                continue
            plain = rule.keys() <= {"toolName", "mcpName", "decision", "priority", "denyMessage", "deny_message"}
            cannot_move = (
                None if plain and rule.get("decision") == "deny" else "has a rule for it that only Gemini CLI knows"
            )
            server = str(rule.get("mcpName", "*"))
            for tool in map(str, _as_list(rule.get("toolName", "*"))):
                if "mcpName" in rule or tool not in _GEMINI_TOOLS:
                    # A wildcard denial may have exceptions, in another rule that allows them.
                    excepted = "*" in tool and any(other.get("decision") == "allow" for other in rules)
                    reason = cannot_move or ("denies its tools, with exceptions" if excepted else None)
                    yield Rule(file, project, server, tool, reason, personal=not project)

    def _cursor_rules(self) -> Iterator[Rule]:
        own = user_table(self.user.client).file.with_name("cli-config.json")
        for file, project in ((own, None), *((project / ".cursor/cli.json", project) for project in self.projects)):
            for text in self._names(file, "permissions", "deny"):
                if found := re.fullmatch(r"Mcp\(\s*([^:]+?)\s*(?::\s*(.+?)\s*)?\)", text):
                    yield Rule(file, project, found[1], found[2] or "*", personal=not project)


# A rule that names one of these alone is about the built-in tool.
_GEMINI_TOOLS = (
    *("run_shell_command", "read_file", "read_many_files", "write_file", "replace", "glob", "list_directory"),
    *("grep_search", "search_file_content", "web_fetch", "google_web_search", "save_memory", "write_todos"),
)


def system_folder(name: str, unix_name: str) -> Path:
    """Return the folder in which an administrator puts a client's settings on this platform."""
    windows = Path("C:/Program Files", name) if name == "ClaudeCode" else Path("C:/ProgramData", unix_name)
    folders = {"darwin": Path("/Library/Application Support", name), "win32": windows}
    return folders.get(sys.platform, Path("/etc", unix_name))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _overlap(one: Path | None, other: Path | None) -> bool:
    """Return whether two scopes overlap. Each is a project's folder, or None for every project."""
    return one is None or other is None or one == other


def _suffix_patterns(prefix: str, pattern: str) -> list[str]:
    """Return patterns for the rest of a name, such that `prefix` followed by any match of them matches `pattern`."""
    pattern = re.sub(r"\*+", "*", pattern)
    rests = [
        pattern[cut - (pattern[cut - 1] == "*") :]
        for cut in range(1, len(pattern) + 1)
        if fnmatchcase(prefix, pattern[:cut])
    ]
    return ["*"] if "*" in rests else list(dict.fromkeys(filter(None, rests)))
