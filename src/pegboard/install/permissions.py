"""What a client's other settings say about its servers. Behind the gateway, their names would no longer match."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pegboard.install.clients import folder_from, gemini_folder
from pegboard.install.documents import Documents
from pegboard.install.scopes import ServerTable, current_project, local_places, project_place, user_place


class Stays(Exception):
    """Why a server is left where it is."""


@dataclass(frozen=True)
class Rule:
    file: Path
    project: Path | None
    """The one project that it holds in."""
    server: str = "*"
    tools: str | None = None
    """A pattern over the client's name for a tool; None for a rule about the whole server."""
    stays: str | None = None
    """What the rule does, if the gateway cannot do the same."""
    personal: bool = True


@dataclass
class Rules:
    user: ServerTable
    documents: Documents
    rules: list[Rule] = field(default_factory=list)

    def __post_init__(self) -> None:
        client = self.user.client
        self.locals = local_places(self.user, self.documents)
        projects = {current_project(client), *(place.project for place in self.locals if place.project)}
        self.projects = sorted(projects)
        self.places = [self.user, *self.locals, *filter(None, (project_place(client, p) for p in self.projects))]
        readers = {"claude-code": self._of_claude, "gemini": self._of_gemini, "cursor": self._of_cursor}
        self.rules = list(readers[client.name]()) if client.name in readers else []

    def denied(self, place: ServerTable, name: str) -> list[str]:
        """The server's denied tools, as Pegboard's patterns. Raises Stays if a rule cannot go with it."""
        for other in self.places:
            overlaps = other.scope != place.scope and _meet(other.project, place.project)
            if overlaps and name in self.documents[other.file].table(other.keys):
                raise Stays(f"{other.title} has a server of this name too, and one hides the other")
        if place.scope == "project" and place.client.name == "claude-code" and not self._approved(place, name):
            raise Stays("you have not approved it in Claude Code")
        denied = []
        for rule in self.rules:
            if not (_meet(rule.project, place.project) and (tools := self._tools(rule, name))):
                continue
            if rule.tools and "*" in self._tools(rule, place.gateway):
                continue  # It holds for the gateway as a whole.
            if rule.stays:
                raise Stays(f"{rule.file} {rule.stays}")
            if rule.project and not place.project:
                raise Stays(f"{rule.file} denies its tools in that project only")
            if place.shared and rule.personal:
                raise Stays(f"{rule.file} denies its tools for you only")
            # In a rule, a client spells the dot in `repo.delete` as an underscore.
            denied += [form for tool in tools for form in (tool, tool.replace("_", "?"))]
        return list(dict.fromkeys(denied))

    def _tools(self, rule: Rule, name: str) -> list[str]:
        if not fnmatchcase(name.lower(), rule.server.lower()):
            return []
        if rule.tools is None:
            return ["*"]
        if self.user.client.name == "claude-code":
            whole = "mcp__" + re.sub(r"[^\w-]", "_", name, flags=re.ASCII)
            return ["*"] if rule.tools == whole else _after(f"{whole}__", rule.tools)
        # Gemini CLI has named tools in all these ways; Cursor's rules are read into the bare form.
        plain = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)
        named = [*_after(f"mcp_{plain}_", rule.tools), *_after(f"{plain}__", rule.tools)]
        is_bare = rule.server != "*" or not (rule.tools.startswith("mcp_") or "__" in rule.tools)
        return named or [rule.tools] * is_bare

    def _get(self, file: Path, *keys: str) -> Any:
        value: Any = self.documents[file].data
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def _names(self, file: Path, *keys: str) -> list[str]:
        return [item for item in _listed(self._get(file, *keys)) if isinstance(item, str)]

    def _claude_settings(self) -> Iterator[tuple[Path, Path | None]]:
        own = folder_from("CLAUDE_CONFIG_DIR", Path.home() / ".claude") / "settings.json"
        managed = system_folder("ClaudeCode", "claude-code")
        for file in (own, managed / "managed-settings.json", *sorted(managed.glob("managed-settings.d/*.json"))):
            yield file, None
        for project in self.projects:
            for name in ("settings.json", "settings.local.json"):
                if (file := project / ".claude" / name) != own:
                    yield file, project

    def _of_claude(self) -> Iterator[Rule]:
        for place in self.locals:
            for key in ("disabledMcpServers", "disabledMcpjsonServers"):
                for name in self._names(place.file, *place.under, key):
                    yield Rule(place.file, place.project, name, stays=f"turns it off in {place.project}")
        for file, project in self._claude_settings():
            for name in self._names(file, "disabledMcpjsonServers"):
                yield Rule(file, project, name, stays="turns it off")
            if self._get(file, "allowedMcpServers") is not None or self._get(file, "deniedMcpServers"):
                yield Rule(file, project, stays="decides which servers may run, and cannot see behind the gateway")
            for kind, stays in (("deny", None), ("ask", "has Claude Code ask before its tools")):
                for text in self._names(file, "permissions", kind):
                    tools, _, arguments = text.partition("(")
                    why = stays or ("has a rule about its tools' arguments" if arguments else None)
                    personal = not project or file.name != "settings.json"
                    yield Rule(file, project, tools=tools.strip(), stays=why, personal=personal)
            yield from self._hooks(file, project)

    def _approved(self, place: ServerTable, name: str) -> bool:
        tables: list[tuple[Path, tuple[str, ...]]] = [
            *((file, ()) for file, project in self._claude_settings() if _meet(project, place.project)),
            *((local.file, local.under) for local in self.locals if local.project == place.project),
        ]
        return any(
            self._get(file, *keys, "enableAllProjectMcpServers") is True
            or name in self._names(file, *keys, "enabledMcpjsonServers")
            for file, keys in tables
        )

    def _hooks(self, file: Path, project: Path | None) -> Iterator[Rule]:
        events = self._get(file, "hooks")
        stays = "has a hook for its tools"
        for hooks in events.values() if isinstance(events, dict) else ():
            for hook in _listed(hooks):
                matcher = str(hook.get("matcher")) if isinstance(hook, dict) else ""
                # `.*delete.*` takes in any server's tools, which are called as `call_tool` behind the gateway.
                open_start = re.search(r"(^|\|)\^?\.[*+][^|]*\w", matcher)
                # A matcher is a regular expression. Taking a group for anything errs towards leaving a server.
                for choice in re.sub(r"\(.*\)[*+?]?|\[.*?\][*+]?|(\.|\\\w)[*+]", "*", matcher).split("|"):
                    if "mcp_" in choice or "__" in choice or (open_start and choice.lstrip("^").startswith("*")):
                        grouped = "(" in matcher
                        tools = choice.strip(" ^$") + "*"
                        tools = tools if tools.startswith("mcp_") else f"*{tools}"
                        yield Rule(file, project, tools=tools + "?" * grouped, stays=stays)

    def _of_gemini(self) -> Iterator[Rule]:
        switches = gemini_folder() / "mcp-server-enablement.json"
        for name in self.documents[switches].data:
            if self._get(switches, name, "enabled") is False:
                yield Rule(switches, None, name, stays="turns it off")
        files: list[tuple[Path, Path | None]] = [(system_folder("GeminiCli", "gemini-cli") / "settings.json", None)]
        for file, project in (*files, *((place.file, place.project) for place in self.places)):
            for name in (*self._names(file, "mcp", "excluded"), *self._names(file, "excludeMCPServers")):
                yield Rule(file, project, name, stays="turns it off")
            if self._get(file, "mcp", "allowed") is not None or self._get(file, "allowMCPServers") is not None:
                yield Rule(file, project, stays="decides which servers may run, and cannot see behind the gateway")
            for text in (*self._names(file, "tools", "exclude"), *self._names(file, "excludeTools")):
                if "(" not in text and text not in _GEMINI_TOOLS:
                    yield Rule(file, project, tools=text, personal=not project)
            yield from self._hooks(file, project)
            for policy in sorted(file.parent.glob("policies/*.toml")):
                yield from self._policies(policy, project)

    def _policies(self, file: Path, project: Path | None) -> Iterator[Rule]:
        rules = [rule for rule in _listed(self._get(file, "rule")) if isinstance(rule, dict)]
        for rule in rules:
            if rule.get("decision") == "allow" or rule.keys() & {"commandPrefix", "commandRegex"}:
                continue
            plain = rule.keys() <= {"toolName", "mcpName", "decision", "priority", "denyMessage", "deny_message"}
            stays = None if plain and rule.get("decision") == "deny" else "has a rule for it that only Gemini CLI knows"
            server = str(rule.get("mcpName", "*"))
            for tool in map(str, _listed(rule.get("toolName", "*"))):
                if "mcpName" in rule or tool not in _GEMINI_TOOLS:
                    # Denying all but a few tools takes a second rule, which allows them.
                    excepted = "*" in tool and any(other.get("decision") == "allow" for other in rules)
                    why = stays or ("denies its tools, with exceptions" if excepted else None)
                    yield Rule(file, project, server, tool, why, personal=not project)

    def _of_cursor(self) -> Iterator[Rule]:
        own = user_place(self.user.client).file.with_name("cli-config.json")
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
    """Where an administrator puts a client's settings."""
    windows = Path("C:/Program Files", name) if name == "ClaudeCode" else Path("C:/ProgramData", unix_name)
    folders = {"darwin": Path("/Library/Application Support", name), "win32": windows}
    return folders.get(sys.platform, Path("/etc", unix_name))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _meet(one: Path | None, other: Path | None) -> bool:
    return one is None or other is None or one == other


def _after(prefix: str, pattern: str) -> list[str]:
    """The patterns that the rest of a name must match, for a name that begins with `prefix` to match `pattern`."""
    pattern = re.sub(r"\*+", "*", pattern)
    rests = [
        pattern[cut - (pattern[cut - 1] == "*") :]
        for cut in range(1, len(pattern) + 1)
        if fnmatchcase(prefix, pattern[:cut])
    ]
    return ["*"] if "*" in rests else list(dict.fromkeys(filter(None, rests)))
