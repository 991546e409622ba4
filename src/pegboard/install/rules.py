"""Read the rules in a client's settings that deny, ask about or allow a server's tools."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pegboard.install.clients import devin_folder, folder_from, gemini_folder
from pegboard.install.documents import Documents, read_bytes
from pegboard.install.scopes import ServerTable, current_project, local_tables, project_table, user_table

_CHOOSES_SERVERS = "decides which servers may run, and cannot see behind the gateway"
# A rule that names one of these alone is about the built-in tool.
_GEMINI_TOOLS = (
    *("run_shell_command", "read_file", "read_many_files", "write_file", "replace", "glob", "list_directory"),
    *("grep_search", "search_file_content", "web_fetch", "google_web_search", "save_memory", "write_todos"),
)
# A line such as `  notes_*: deny`, in the YAML at the top of an opencode agent's Markdown file.
_FRONT_MATTER_RULE = re.compile(r"""^[ \t]+["']?([\w*?.-]+)["']?:[ \t]*["']?(true|false|allow|ask|deny)\b""", re.M)


@dataclass(frozen=True)
class Rule:
    """One rule from a client's settings about a server or its tools. Unless it `allows` them, it restricts them."""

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
    allows: bool = False
    keys: tuple[str, ...] = ()
    """For a rule that allows, the path of keys to the list or table that holds it. Empty if it cannot be edited."""
    item: Any = None
    """The rule as it stands there: an item of the list, or a key of the table."""


class RuleReader:
    """Finds one client's rules in its system, user and project settings."""

    def __init__(self, user: ServerTable, documents: Documents) -> None:
        self.client, self._documents = user.client, documents
        self.locals = local_tables(user, documents)
        projects = {current_project(self.client), *(table.project for table in self.locals if table.project)}
        self._projects = sorted(projects)
        self.tables = [user, *self.locals, *filter(None, (project_table(self.client, p) for p in self._projects))]
        if self.client.name == "opencode":  # It merges all of a scope's files.
            self.tables += [
                replace(table, file=file) for table in self.tables for file in table.other_files if file.exists()
            ]

    def rules(self) -> list[Rule]:
        """Return the rules. Where their order matters to the client, it is theirs."""
        readers = {
            "claude-code": self._claude_rules,
            "codex": self._codex_rules,
            "cursor": self._cursor_rules,
            "gemini": self._gemini_rules,
            "opencode": self._opencode_rules,
            "windsurf": self._devin_rules,
            "zed": self._zed_rules,
        }
        return list(readers[self.client.name]()) if self.client.name in readers else []

    def claude_approves(self, table: ServerTable, name: str) -> bool:
        """Return whether the user has let Claude Code start this server of a project's."""
        sources: list[tuple[Path, tuple[str, ...]]] = [
            *((file, ()) for file, project in self._claude_settings() if project in (None, table.project)),
            *((local.file, local.parent_keys) for local in self.locals if local.project == table.project),
        ]
        return any(
            self._get(file, *keys, "enableAllProjectMcpServers") is True
            or name in self._names(file, *keys, "enabledMcpjsonServers")
            for file, keys in sources
        )

    def _get(self, file: Path, *keys: str) -> Any:
        value: Any = self._documents[file].data
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def _names(self, file: Path, *keys: str) -> list[str]:
        return [item for item in _as_list(self._get(file, *keys)) if isinstance(item, str)]

    def _table(self, file: Path, *keys: str) -> dict[str, Any]:
        return value if isinstance(value := self._get(file, *keys), dict) else {}

    def _allowing(self, rule: Rule, keys: tuple[str, ...], item: Any) -> Rule:
        is_editable = isinstance(self._get(rule.file, *keys), list | dict)
        return replace(rule, allows=True, keys=keys if is_editable else (), item=item)

    # Claude Code, and Devin Desktop, whose rules have the same form

    def _claude_settings(self) -> Iterator[tuple[Path, Path | None]]:
        own = folder_from("CLAUDE_CONFIG_DIR", Path.home() / ".claude") / "settings.json"
        managed = system_folder("ClaudeCode", "claude-code")
        for file in (own, managed / "managed-settings.json", *sorted(managed.glob("managed-settings.d/*.json"))):
            yield file, None
        for project in self._projects:
            for name in ("settings.json", "settings.local.json"):
                if (file := project / ".claude" / name) != own:
                    yield file, project

    def _claude_rules(self) -> Iterator[Rule]:
        for table in self.locals:
            for key in ("disabledMcpServers", "disabledMcpjsonServers"):
                for name in self._names(table.file, *table.parent_keys, key):
                    yield Rule(table.file, table.project, name, cannot_move=f"turns it off in {table.project}")
        managed = system_folder("ClaudeCode", "claude-code")
        for file, project in self._claude_settings():
            for name in self._names(file, "disabledMcpjsonServers"):
                yield Rule(file, project, name, cannot_move="turns it off")
            if self._get(file, "allowedMcpServers") is not None or self._get(file, "deniedMcpServers"):
                yield Rule(file, project, cannot_move=_CHOOSES_SERVERS)
            for rule in self._permission_lists(file, project):
                yield replace(rule, keys=()) if file.is_relative_to(managed) else rule
            yield from self._hook_rules(file, project)

    def _devin_rules(self) -> Iterator[Rule]:
        yield from self._permission_lists(devin_folder() / "config.json", None)
        for project in self._projects:
            for name in ("config.json", "config.local.json"):
                yield from self._permission_lists(project / ".devin" / name, project)

    def _permission_lists(self, file: Path, project: Path | None) -> Iterator[Rule]:
        personal = not project or ".local." in file.name
        for kind, cannot_move in (("deny", None), ("ask", f"has {self.client.title} ask before its tools")):
            for text in self._names(file, "permissions", kind):
                tools, _, arguments = text.partition("(")
                reason = cannot_move or ("has a rule about its tools' arguments" if arguments else None)
                yield Rule(file, project, tools=tools.strip(), cannot_move=reason, personal=personal)
        for text in self._names(file, "permissions", "allow"):
            # Claude Code ignores a rule that allows, if it has a wildcard in place of the server's name.
            if re.fullmatch(r"mcp__[\w-]+?(__[\w*-]+)?", text):
                yield self._allowing(Rule(file, project, tools=text, personal=personal), ("permissions", "allow"), text)

    def _hook_rules(self, file: Path, project: Path | None) -> Iterator[Rule]:
        cannot_move = "has a hook for its tools"
        for hooks in self._table(file, "hooks").values():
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

    # Gemini CLI

    def _gemini_rules(self) -> Iterator[Rule]:
        switches = gemini_folder() / "mcp-server-enablement.json"
        for name in self._documents[switches].data:
            if self._get(switches, name, "enabled") is False:
                yield Rule(switches, None, name, cannot_move="turns it off")
        for rule in self._gemini_settings(system_folder("GeminiCli", "gemini-cli") / "settings.json", None):
            yield replace(rule, keys=())
        for table in self.tables:
            yield from self._gemini_settings(table.file, table.project)

    def _gemini_settings(self, file: Path, project: Path | None) -> Iterator[Rule]:
        for name in (*self._names(file, "mcp", "excluded"), *self._names(file, "excludeMCPServers")):
            yield Rule(file, project, name, cannot_move="turns it off")
        if self._get(file, "mcp", "allowed") is not None or self._get(file, "allowMCPServers") is not None:
            yield Rule(file, project, cannot_move=_CHOOSES_SERVERS)
        for text in (*self._names(file, "tools", "exclude"), *self._names(file, "excludeTools")):
            if "(" not in text and text not in _GEMINI_TOOLS:
                yield Rule(file, project, tools=text, personal=not project)
        for text in self._names(file, "tools", "confirmationRequired"):
            if text.startswith("mcp_"):
                yield Rule(file, project, tools=text, cannot_move="has Gemini CLI ask before its tools")
        for keys in (("tools", "allowed"), ("tools", "core")):
            for text in self._names(file, *keys):
                if text.startswith("mcp_"):
                    yield self._allowing(Rule(file, project, tools=text, personal=not project), keys, text)
        yield from self._hook_rules(file, project)
        for policy in sorted(file.parent.glob("policies/*.toml")):
            yield from self._policy_rules(policy, project)

    def _policy_rules(self, file: Path, project: Path | None) -> Iterator[Rule]:
        rules = [rule for rule in _as_list(self._get(file, "rule")) if isinstance(rule, dict)]
        for rule in rules:
            if rule.keys() & {"commandPrefix", "commandRegex"}:
                continue
            plain = rule.keys() <= {"toolName", "mcpName", "decision", "priority", "denyMessage", "deny_message"}
            cannot_move = (
                None if plain and rule.get("decision") == "deny" else "has a rule for it that only Gemini CLI knows"
            )
            server = str(rule.get("mcpName", "*"))
            for tool in map(str, _as_list(rule.get("toolName", "*"))):
                found = Rule(file, project, server, tool, personal=not project)
                if rule.get("decision") == "allow":
                    if "mcpName" in rule or tool.startswith("mcp_"):
                        yield self._allowing(found, ("rule",), rule)
                elif "mcpName" in rule or tool not in _GEMINI_TOOLS:
                    # A wildcard denial may have exceptions, in another rule that allows them.
                    excepted = "*" in tool and any(other.get("decision") == "allow" for other in rules)
                    reason = cannot_move or ("denies its tools, with exceptions" if excepted else None)
                    yield replace(found, cannot_move=reason)

    # Codex, Cursor, opencode and Zed

    def _codex_rules(self) -> Iterator[Rule]:
        if self._get(requirements := system_folder("Codex", "codex") / "requirements.toml", "mcp_servers") is not None:
            yield Rule(requirements, None, cannot_move=_CHOOSES_SERVERS)
        for table in self.tables:
            for file in (table.file, table.file.with_name("hooks.json")):
                yield from self._hook_rules(file, table.project)

    def _cursor_rules(self) -> Iterator[Rule]:
        own = user_table(self.client).file.with_name("cli-config.json")
        for file, project in ((own, None), *((project / ".cursor/cli.json", project) for project in self._projects)):
            for kind in ("deny", "allow"):
                for text in self._names(file, "permissions", kind):
                    if found := re.fullmatch(r"Mcp\(\s*([^:]+?)\s*(?::\s*(.+?)\s*)?\)", text):
                        rule = Rule(file, project, found[1], found[2] or "*", personal=not project)
                        yield rule if kind == "deny" else self._allowing(rule, ("permissions", "allow"), text)

    def _opencode_rules(self) -> Iterator[Rule]:
        tables = sorted(self.tables, key=lambda table: (table.scope != "user", table.file.suffix))
        for key in ("tools", "permission"):
            for table in tables:
                yield from self._opencode_table(table, (key,))
        for table in tables:
            for kind in ("agent", "mode"):
                for agent in self._table(table.file, kind):
                    for key in ("tools", "permission"):
                        yield from map(_for_one_agent, self._opencode_table(table, (kind, agent, key)))
            folder = table.project / ".opencode" if table.project else table.file.parent
            for file in sorted(file for kind in ("agent", "mode") for file in folder.glob(f"{kind}*/**/*.md")):
                front_matter = (read_bytes(file) or b"").decode(errors="replace").partition("\n---")[0]
                for pattern, action in _FRONT_MATTER_RULE.findall(front_matter):
                    yield _for_one_agent(Rule(file, table.project, tools=pattern, allows=action in ("true", "allow")))

    def _opencode_table(self, table: ServerTable, keys: tuple[str, ...]) -> Iterator[Rule]:
        actions = self._get(table.file, *keys)
        for pattern, action in actions.items() if isinstance(actions, dict) else [("*", actions)] if actions else ():
            rule = Rule(table.file, table.project, tools=pattern, personal=not table.project)
            if action in (True, "allow", {"*": "allow"}):
                yield self._allowing(rule, keys, pattern)
            elif action in (False, "deny", {"*": "deny"}):
                yield rule
            else:
                yield replace(rule, cannot_move="has opencode ask before its tools")

    def _zed_rules(self) -> Iterator[Rule]:
        keys = ("agent", "tool_permissions", "tools")
        for table in self.tables:
            file, project = table.file, table.project
            for key in self._table(file, *keys):
                if not (found := re.fullmatch(r"mcp:([^:]+):(.+)", key)):
                    continue
                rule = Rule(file, project, found[1], found[2], personal=not project)
                if (setting := self._get(file, *keys, key)) == {"default": "allow"}:
                    yield self._allowing(rule, keys, key)
                elif setting == {"default": "deny"}:
                    yield rule
                else:
                    yield replace(rule, cannot_move="has Zed ask before its tools")
            for profile in self._table(file, "agent", "profiles"):
                for name in self._table(file, "agent", "profiles", profile, "context_servers"):
                    yield Rule(file, project, name, cannot_move=f"chooses its tools in the profile {profile!r}")


def system_folder(name: str, unix_name: str) -> Path:
    """Return the folder in which an administrator puts a client's settings on this platform."""
    if sys.platform == "win32":
        exceptions = {"ClaudeCode": "C:/Program Files/ClaudeCode", "Codex": "C:/ProgramData/OpenAI/Codex"}
        return Path(exceptions.get(name, f"C:/ProgramData/{unix_name}"))
    is_in_library = sys.platform == "darwin" and name != "Codex"
    return Path("/Library/Application Support", name) if is_in_library else Path("/etc", unix_name)


def _for_one_agent(rule: Rule) -> Rule:
    return rule if rule.allows else replace(rule, cannot_move="restricts its tools for one agent only")


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
