"""The clients: where each keeps its servers, and how it runs them."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from pegboard.config.dialects import Dialect

DAY = 86_400


@dataclass(frozen=True, kw_only=True)
class Client:
    name: str
    title: str
    user_file: Callable[[], Path]
    project_file: str | None = None
    root: str = "mcpServers"
    dialect: Dialect | None = None
    typed: bool = False
    """Its entries carry a `type`."""
    variable: str | None = None
    """How an entry asks for a variable that the client might otherwise keep from the gateway."""
    inherits: bool = True
    """Its servers get the client's environment, and not just the path and the like."""
    call_seconds: float = DAY
    """A call's limit where the entry sets none. A day leaves it to the client, whose cancellation is passed on."""
    hidden_switches: bool = False
    """It keeps what the user turned off in a database of its own."""
    words: dict[str, str] = field(default_factory=dict, hash=False)
    """Its keys for those of Pegboard's that it has under another name."""


def folder_from(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().absolute()


def gemini_folder() -> Path:
    return folder_from("GEMINI_CLI_HOME", Path.home()) / ".gemini"


def _applications() -> Path:
    folders = {
        "darwin": Path.home() / "Library/Application Support",
        "win32": folder_from("APPDATA", Path.home() / "AppData/Roaming"),
    }
    return folders.get(sys.platform) or folder_from("XDG_CONFIG_HOME", Path.home() / ".config")


def _claude_desktop() -> Path:
    # Windows gives the Microsoft Store's build a private copy of the roaming folder.
    packages = folder_from("LOCALAPPDATA", Path.home() / "AppData/Local") / "Packages"
    folder = next(packages.glob("Claude_*/LocalCache/Roaming/Claude"), _applications() / "Claude")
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
            typed=True,
        ),
        Client(
            name="claude-desktop",
            title="Claude Desktop",
            user_file=_claude_desktop,
            dialect="claude",
            inherits=False,
            hidden_switches=True,
        ),
        Client(
            name="cursor",
            title="Cursor",
            user_file=lambda: Path.home() / ".cursor/mcp.json",
            project_file=".cursor/mcp.json",
            variable="${env:%s}",
            hidden_switches=True,
        ),
        Client(
            name="vscode",
            title="VS Code",
            user_file=lambda: _applications() / "Code/User/mcp.json",
            project_file=".vscode/mcp.json",
            root="servers",
            typed=True,
            variable="${env:%s}",
            hidden_switches=True,
        ),
        Client(
            name="codex",
            title="Codex",
            user_file=lambda: folder_from("CODEX_HOME", Path.home() / ".codex") / "config.toml",
            project_file=".codex/config.toml",
            root="mcp_servers",
            dialect="codex",
            inherits=False,
            call_seconds=60,
            words={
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
            variable="$%s",
            call_seconds=600,
            words={"deny": "excludeTools", "only": "includeTools"},
        ),
        Client(
            name="windsurf",
            title="Windsurf",
            user_file=lambda: Path.home() / ".codeium/windsurf/mcp_config.json",
            variable="${env:%s}",
            words={"deny": "disabledTools"},
        ),
    )
}
