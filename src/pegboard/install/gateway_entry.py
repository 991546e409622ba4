"""Build and read the entry with which a client starts the gateway."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from pegboard import toolkits
from pegboard.config.entries import parse_server_option
from pegboard.config.entry import ServerEntry
from pegboard.config.files import read_entries
from pegboard.config.folders import config_folder
from pegboard.errors import ConfigError
from pegboard.install.clients import DAY
from pegboard.install.scopes import ServerTable
from pegboard.install.translate import WORKSPACE, Entry, variables_of

Option = tuple[str, str]
"""One of the options of `serve` that describe its board, with its value, such as `("--toolkit", "math")`."""

_BOARD_OPTIONS = ("--config", "--server", "--toolkit")
_START_SECONDS = 60


def is_gateway(entry: Any) -> bool:
    """Return whether a client's entry runs `pegboard serve`."""
    if not (isinstance(entry, dict) and isinstance(args := entry.get("args"), list) and "serve" in args):
        return False
    words = [command := entry.get("command"), *args[: args.index("serve")]]
    return isinstance(command, str) and any(re.search(r"(^|[/\\])pegboard(\.exe)?$", str(word)) for word in words)


def board_options(configs: Sequence[Path], servers: Sequence[str], specs: Sequence[str]) -> list[Option]:
    """Check the board's options, and make their paths absolute so that they work from any folder and with any PATH."""
    for path in configs:
        read_entries(path)
    return [
        *(("--config", str(path.expanduser().absolute())) for path in configs),
        *(("--server", _absolute_server(text)) for text in servers),
        *(("--toolkit", toolkits.absolute_spec(spec)) for spec in specs),
    ]


def default_board(taken: Sequence[str]) -> list[Option]:
    """Return the explicit options for what `serve` offers by default, so that more can be added to them.

    A toolkit whose name is in `taken` is left out.
    """
    own = config_folder() / "mcp.json"
    names = [*taken, *(read_entries(own) if own.exists() else ())]
    options = [("--toolkit", name) for name in toolkits.DEFAULT if name not in names]
    return [*options, ("--config", str(own))] if own.exists() else options


def names_on(board: Sequence[Option]) -> set[str]:
    """Return the names of the servers and toolkits that these options serve."""
    names = {toolkits.name_of(value) for option, value in board if option == "--toolkit"}
    return names | {entry.name for entry in _entries_on(board)}


def board_of(table: ServerTable, entry: Entry) -> list[Option]:
    """Return the board's options in a gateway's entry, without the `--config` for the moved servers."""
    return [pair for pair in _split_args(entry)[1] if not pair[1].endswith(table.servers_file.name)]


def serves_moved(table: ServerTable, entry: Entry) -> bool:
    """Return whether a gateway's entry has the `--config` for this table's moved servers."""
    return board_of(table, entry) != _split_args(entry)[1]


def gateway_entry(
    table: ServerTable, old: Entry | None, board: Sequence[Option], moved: dict[str, Any], command: str | None
) -> Entry:
    """Build the entry that serves this board and the moved servers. Whatever the user added to `old` is kept."""
    client = table.client
    entry: Entry = deepcopy(old) if old else {"type": "stdio"} if client.entries_have_type else {}
    before, _, flags = _split_args(old) if old else ([], [], [])
    if command:
        program = [command]
    elif old and not Path(old["command"]).is_absolute():
        program = [old["command"], *before]  # Keep the user's choice, such as `uv run pegboard`.
    else:
        program = _own_program()
    portable = table.shared and not Path(program[0]).is_absolute()
    options = [*board, ("--config", _servers_path(table, portable))] if moved else board
    entry |= {"command": program[0], "args": [*program[1:], "serve", *(w for pair in options for w in pair), *flags]}
    env = dict(entry.get("env") or {})
    if os.environ.get("PEGBOARD_HOME") and not table.shared:
        env["PEGBOARD_HOME"] = str(config_folder())
    serves_only_moved = moved and not board
    if client.name == "claude-desktop" and not old and not serves_only_moved:
        # Started from the desktop, the gateway would have a PATH with no npx or uvx on it.
        env["PATH"] = os.environ.get("PATH", os.defpath)
    if moved:
        # The servers never got the keys in a project's .env, and must not inherit them from the gateway.
        env["PEGBOARD_DOTENV"] = "off"
    needs = list(moved.values())
    # These clients withhold API keys from a server whose entry does not name them.
    if client.name in ("codex", "gemini"):
        serves_own_default = not (board or moved or table.shared)
        served = _entries_on(default_board([]) if serves_own_default else board)
        needs += [[each.command, *each.args, dict(each.env), each.url, dict(each.headers)] for each in served]
    names = list(dict.fromkeys(variables_of(needs)))
    if client.variable_format:
        env = {
            name: "${workspaceFolder}" if name == WORKSPACE else client.variable_format % name for name in names
        } | env
    if env:
        entry["env"] = env
    if client.name == "codex" and names:
        entry["env_vars"] = [*(listed := entry.get("env_vars", [])), *(name for name in names if name not in listed)]
    return entry | _timeouts(table, entry, [server for server in moved.values() if isinstance(server, dict)])


def _entries_on(board: Sequence[Option]) -> Iterator[ServerEntry]:
    for option, value in board:
        if option == "--server":
            yield parse_server_option(value)
        elif option == "--config" and Path(value).exists():
            yield from read_entries(value).values()


def _timeouts(table: ServerTable, entry: Entry, moved: list[Entry]) -> Entry:
    """Return the timeouts that make the client wait for the gateway as long as it did for its slowest server."""
    client = table.client
    call = max((_number(server, "timeout_seconds", 60) for server in moved), default=0)
    start = max([_START_SECONDS, *(_number(server, "startup_timeout_seconds") for server in moved)])
    wanted = {}
    if client.name == "codex":
        wanted = {"startup_timeout_sec": start} | ({"tool_timeout_sec": call} if call > client.call_seconds else {})
    elif client.dialect and call > client.call_seconds and call != DAY:
        wanted = {"timeout": round(call * 1000)}
    return {key: max(value, _number(entry, key)) for key, value in wanted.items()}


def _number(entry: Entry, key: str, default: float = 0) -> float:
    return value if isinstance(value := entry.get(key), int | float) else default


def _own_program() -> list[str]:
    # Links are not resolved: a virtual environment's Python is a link, and its target lacks our packages.
    if script := shutil.which("pegboard", path=sysconfig.get_path("scripts")):
        return [str(Path(script).absolute())]
    return [sys.executable, "-P", "-m", "pegboard"]  # -P: import nothing from the folder that the client is in.


def _servers_path(table: ServerTable, portable: bool) -> str:
    if not (portable and table.project):
        return str(table.servers_file)
    path = table.servers_file.relative_to(table.project).as_posix()
    return f"${{workspaceFolder}}/{path}" if table.client.name in ("cursor", "vscode") else path


def _split_args(entry: Entry) -> tuple[list[str], list[Option], list[str]]:
    """Split an entry's arguments into those before `serve`, the board's options, and the rest."""
    args = [str(arg) for arg in entry["args"]]
    words = iter(args[args.index("serve") + 1 :])
    board, flags = [], []
    for word in words:
        option, equals, value = word.partition("=")
        if option in _BOARD_OPTIONS:
            board.append((option, value if equals else next(words, "")))
        else:
            flags.append(word)
    return args[: args.index("serve")], board, flags


def _absolute_server(text: str) -> str:
    entry = parse_server_option(text)
    if any(entry.secrets()):
        raise ConfigError(
            f"--server {entry.name} holds a key, which would be written into the client's file. "
            "Put the server in a file of its own, and pass that with --config."
        )
    if entry.url:
        return f"{entry.name}={entry.url}"
    command = entry.command or ""
    words = [shutil.which(command) or command, *entry.args]
    # A bare word that happens to name a folder, such as `run`, is not a path.
    words = [os.path.abspath(w) if re.search(r"[./\\]", w) and os.path.exists(w) else w for w in words]  # noqa: PTH100, PTH110
    return f"{entry.name}={subprocess.list2cmdline(words) if os.name == 'nt' else shlex.join(words)}"
