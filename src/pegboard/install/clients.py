"""The MCP clients that Pegboard can install into: where each keeps its servers, and how it runs them."""

import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pegboard._text import unstyled
from pegboard.config.dialects import Dialect, flattened
from pegboard.errors import ConfigError

DAY = 86_400

Entry = dict[str, Any]
"""One server's settings, as a file holds them."""


@dataclass(frozen=True, kw_only=True)
class Client:
    """One MCP client, such as Claude Code or Cursor."""

    name: str
    title: str
    other_names: tuple[str, ...] = ()
    user_files: Callable[[], Sequence[Path]]
    """Where the user's file may be, with the usual place first."""
    project_files: tuple[str, ...] = ()
    """The same for a project's file, from the project's folder."""
    root: str = "mcpServers"
    """The key of the table of servers in its files."""
    dialect: Dialect | None = None
    entries_have_type: bool = False
    """Whether its entries have a `type` key."""
    variable_format: str | None = None
    """The `%` format with which an entry refers to an environment variable, so that the gateway is given it."""
    passes_environment: bool = True
    """Whether its servers inherit its whole environment, and not just PATH and a few others."""
    call_seconds: float = DAY
    """The timeout of a call whose entry sets none. A day leaves it to the client to cancel the call."""
    has_hidden_toggles: bool = False
    """Whether it records what the user turned off in a database of its own, which we cannot read."""
    has_tool_search: bool = False
    """Whether it keeps a long list of tools out of its model's context, so that the gateway can list them all."""
    tool_format: str = "mcp__{}__{}"
    """How it names a tool in its rules, from the names of the server and the tool."""
    trust: Entry = field(default_factory=dict, hash=False)
    """What an entry says to let all of its server's tools run unasked."""
    off: Entry = field(default_factory=dict, hash=False)
    """What an entry says to turn its server off, if it can."""
    key_names: dict[str, str] = field(default_factory=dict, hash=False)
    """Maps Pegboard's entry keys to this client's, where they differ."""

    def user_file(self) -> Path:
        """Return the user's file, which may not exist yet."""
        return file_in_use(self.user_files())

    def in_own_form(self, entry: Entry) -> Entry:
        """Return an entry with `command`, `args` and `env` as this client writes it. It undoes `in_common_form`."""
        if self.name != "opencode":
            return entry
        own = {"environment" if key == "env" else key: value for key, value in entry.items() if key != "args"}
        if "command" not in entry:
            return own | {"type": "remote"}
        return {"type": "local"} | own | {"command": [entry["command"], *entry.get("args", [])]}


def in_common_form(entry: Entry) -> Entry:
    """Return an entry with `command`, `args` and `env`, where opencode and older Zed write those in other ways."""
    command = flattened({key: entry[key] for key in ("command", "args") if key in entry})
    return {"env" if key == "environment" else key: value for key, value in entry.items()} | command


def find_client(name: str) -> Client:
    """Return the client with this name or title, however it is spelt, or raise `ConfigError`."""
    for client in CLIENTS.values():
        if unstyled(name) in map(unstyled, (client.name, client.title, *client.other_names)):
            return client
    raise ConfigError(f"There is no client named {name!r}. Choose one of {', '.join(CLIENTS)}.")


def file_in_use(places: Sequence[Path]) -> Path:
    """Return the first file that has a gateway, or else that has servers, or else that exists or whose folder does."""

    def evidence(file: Path) -> tuple[bool, ...]:
        content = b""
        with suppress(OSError):
            content = file.read_bytes()
        has_servers = re.search(rb'"(command|url|serverUrl)"', content) is not None
        return b'"pegboard' in content, has_servers, bool(content), file.parent.is_dir()

    return max(places, key=evidence) if len(places) > 1 else places[0]


def folder_from(variable: str, default: Path) -> Path:
    """Return the folder that an environment variable names, or the default if it is unset or empty."""
    return Path(os.environ.get(variable) or default).expanduser().absolute()


def gemini_folder() -> Path:
    """Return the folder of the user's Gemini CLI settings."""
    return folder_from("GEMINI_CLI_HOME", Path.home()) / ".gemini"


def devin_folder() -> Path:
    """Return the folder of the user's Devin Desktop settings."""
    return (_application_data() if sys.platform == "win32" else _xdg_config()) / "devin"


def _zed_folder() -> Path:
    folders = {"darwin": Path.home() / ".config/zed", "win32": _application_data() / "Zed"}
    return folders.get(sys.platform) or _xdg_config() / "zed"


def _xdg_config() -> Path:
    return folder_from("XDG_CONFIG_HOME", Path.home() / ".config")


def _application_data() -> Path:
    folders = {
        "darwin": Path.home() / "Library/Application Support",
        "win32": folder_from("APPDATA", Path.home() / "AppData/Roaming"),
    }
    return folders.get(sys.platform) or _xdg_config()


def _claude_desktop() -> Path:
    # Windows gives the Microsoft Store's build a private copy of the roaming folder.
    packages = folder_from("LOCALAPPDATA", Path.home() / "AppData/Local") / "Packages"
    folder = next(packages.glob("Claude_*/LocalCache/Roaming/Claude"), _application_data() / "Claude")
    return folder / "claude_desktop_config.json"


_OPENCODE_FILES = ("opencode.json", "opencode.jsonc")

CLIENTS = {
    client.name: client
    for client in (
        Client(
            name="claude-code",
            title="Claude Code",
            user_files=lambda: [folder_from("CLAUDE_CONFIG_DIR", Path.home()) / ".claude.json"],
            project_files=(".mcp.json",),
            dialect="claude",
            entries_have_type=True,
            has_tool_search=True,
        ),
        Client(
            name="claude-desktop",
            title="Claude Desktop",
            user_files=lambda: [_claude_desktop()],
            dialect="claude",
            passes_environment=False,
            has_hidden_toggles=True,
        ),
        Client(
            name="cursor",
            title="Cursor",
            user_files=lambda: [Path.home() / ".cursor/mcp.json"],
            project_files=(".cursor/mcp.json",),
            variable_format="${env:%s}",
            has_hidden_toggles=True,
            tool_format="Mcp({}:{})",
        ),
        Client(
            name="vscode",
            title="VS Code",
            user_files=lambda: [_application_data() / "Code/User/mcp.json"],
            project_files=(".vscode/mcp.json",),
            root="servers",
            entries_have_type=True,
            variable_format="${env:%s}",
            has_hidden_toggles=True,
            tool_format="{}/{}",
        ),
        Client(
            name="codex",
            title="Codex",
            user_files=lambda: [folder_from("CODEX_HOME", Path.home() / ".codex") / "config.toml"],
            project_files=(".codex/config.toml",),
            root="mcp_servers",
            dialect="codex",
            passes_environment=False,
            call_seconds=300,
            has_tool_search=True,
            trust={"default_tools_approval_mode": "approve"},
            off={"enabled": False},
            key_names={
                "headers": "http_headers",
                "deny": "disabled_tools",
                "only": "enabled_tools",
                "required": "required",
                "timeout_seconds": "tool_timeout_sec",
            },
        ),
        Client(
            name="gemini",
            title="Gemini CLI",
            user_files=lambda: [gemini_folder() / "settings.json"],
            project_files=(".gemini/settings.json",),
            dialect="gemini",
            variable_format="$%s",
            call_seconds=600,
            tool_format="mcp_{}_{}",
            trust={"trust": True},
            key_names={"deny": "excludeTools", "only": "includeTools"},
        ),
        Client(
            name="windsurf",
            title="Devin Desktop",
            other_names=("devin",),
            user_files=lambda: [devin_folder() / "mcp_config.json", Path.home() / ".codeium/windsurf/mcp_config.json"],
            variable_format="${env:%s}",
            off={"disabled": True},
            key_names={"deny": "disabledTools"},
        ),
        Client(
            name="opencode",
            title="opencode",
            user_files=lambda: [_xdg_config() / "opencode" / name for name in (*_OPENCODE_FILES, "config.json")],
            project_files=(*_OPENCODE_FILES, *(f".opencode/{name}" for name in _OPENCODE_FILES)),
            root="mcp",
            dialect="opencode",
            tool_format="{}_{}",
            off={"enabled": False},
        ),
        Client(
            name="zed",
            title="Zed",
            user_files=lambda: [_zed_folder() / "settings.json"],
            project_files=(".zed/settings.json",),
            root="context_servers",
            dialect="zed",
            tool_format="mcp:{}:{}",
            off={"enabled": False},
        ),
    )
}
