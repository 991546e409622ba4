"""The MCP clients that Pegboard can install into: where each keeps its servers, and how it runs them."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from pegboard.config.dialects import Dialect

DAY = 86_400


@dataclass(frozen=True, kw_only=True)
class Client:
    """One MCP client, such as Claude Code or Cursor."""

    name: str
    title: str
    user_file: Callable[[], Path]
    project_file: str | None = None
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
    key_names: dict[str, str] = field(default_factory=dict, hash=False)
    """Maps Pegboard's entry keys to this client's, where they differ."""


def folder_from(variable: str, default: Path) -> Path:
    """Return the folder that an environment variable names, or the default if it is unset or empty."""
    return Path(os.environ.get(variable) or default).expanduser().absolute()


def gemini_folder() -> Path:
    """Return the folder of the user's Gemini CLI settings."""
    return folder_from("GEMINI_CLI_HOME", Path.home()) / ".gemini"


def _application_data() -> Path:
    folders = {
        "darwin": Path.home() / "Library/Application Support",
        "win32": folder_from("APPDATA", Path.home() / "AppData/Roaming"),
    }
    return folders.get(sys.platform) or folder_from("XDG_CONFIG_HOME", Path.home() / ".config")


def _claude_desktop() -> Path:
    # Windows gives the Microsoft Store's build a private copy of the roaming folder.
    packages = folder_from("LOCALAPPDATA", Path.home() / "AppData/Local") / "Packages"
    folder = next(packages.glob("Claude_*/LocalCache/Roaming/Claude"), _application_data() / "Claude")
    return folder / "claude_desktop_config.json"


CLIENTS = {
    client.name: client
    for client in (
        Client(
            name="claude-code",
            title="Claude Code",
            user_file=lambda: folder_from("CLAUDE_CONFIG_DIR", Path.home()) / ".claude.json",
            project_file=".mcp.json",
            dialect="claude",
            entries_have_type=True,
        ),
        Client(
            name="claude-desktop",
            title="Claude Desktop",
            user_file=_claude_desktop,
            dialect="claude",
            passes_environment=False,
            has_hidden_toggles=True,
        ),
        Client(
            name="cursor",
            title="Cursor",
            user_file=lambda: Path.home() / ".cursor/mcp.json",
            project_file=".cursor/mcp.json",
            variable_format="${env:%s}",
            has_hidden_toggles=True,
        ),
        Client(
            name="vscode",
            title="VS Code",
            user_file=lambda: _application_data() / "Code/User/mcp.json",
            project_file=".vscode/mcp.json",
            root="servers",
            entries_have_type=True,
            variable_format="${env:%s}",
            has_hidden_toggles=True,
        ),
        Client(
            name="codex",
            title="Codex",
            user_file=lambda: folder_from("CODEX_HOME", Path.home() / ".codex") / "config.toml",
            project_file=".codex/config.toml",
            root="mcp_servers",
            dialect="codex",
            passes_environment=False,
            call_seconds=60,
            key_names={
                "headers": "http_headers",
                "deny": "disabled_tools",
                "only": "enabled_tools",
                "timeout_seconds": "tool_timeout_sec",
            },
        ),
        Client(
            name="gemini",
            title="Gemini CLI",
            user_file=lambda: gemini_folder() / "settings.json",
            project_file=".gemini/settings.json",
            dialect="gemini",
            variable_format="$%s",
            call_seconds=600,
            key_names={"deny": "excludeTools", "only": "includeTools"},
        ),
        Client(
            name="windsurf",
            title="Windsurf",
            user_file=lambda: Path.home() / ".codeium/windsurf/mcp_config.json",
            variable_format="${env:%s}",
            key_names={"deny": "disabledTools"},
        ),
    )
}
