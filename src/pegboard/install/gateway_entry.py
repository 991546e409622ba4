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
from typing import Any, NamedTuple

from pegboard import toolkits
from pegboard.config.entries import parse_server_option
from pegboard.config.entry import ServerEntry
from pegboard.config.files import read_entries
from pegboard.config.folders import config_folder
from pegboard.errors import ConfigError
from pegboard.install.clients import DAY, Entry, in_common_form
from pegboard.install.scopes import ServerTable
from pegboard.install.translate import WORKSPACE, variables_of

Option = tuple[str, str]
"""One of the options of `serve` that describe its board, with its value, such as `("--toolkit", "math")`."""

_BOARD_OPTIONS = ("--config", "--server", "--toolkit")
_START_SECONDS = 60


class _Arguments(NamedTuple):
    """The arguments in a gateway's entry, in their order."""

    before_serve: list[str]
    leading_flags: list[str]
    board: list[Option]
    trailing_flags: list[str]


def is_gateway(entry: Any) -> bool:
    """Return whether a client's entry runs `pegboard serve`."""
    entry = in_common_form(entry) if isinstance(entry, dict) else {}
    if not (isinstance(args := entry.get("args"), list) and "serve" in args):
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
    return [pair for pair in _split_args(entry).board if not pair[1].endswith(table.servers_file.name)]


def serves_moved(table: ServerTable, entry: Entry) -> bool:
    """Return whether a gateway's entry has the `--config` for this table's moved servers."""
    return board_of(table, entry) != _split_args(entry).board


def flags_of(entry: Entry) -> list[str]:
    """Return the options of `serve` in a gateway's entry, other than those for its board."""
    arguments = _split_args(entry)
    return [*arguments.leading_flags, *arguments.trailing_flags]


def gateway_entry(
    table: ServerTable,
    old: Entry | None,
    board: Sequence[Option],
    moved: dict[str, Any],
    command: str | None,
    flags: Sequence[str] = (),
) -> Entry:
    """Build the entry that serves this board and the moved servers, with these further options of `serve`.

    Whatever the user added to `old` is kept. The result is in the common form, which may not be the client's.
    """
    client, old = table.client, old and in_common_form(old)
    entry: Entry = deepcopy(old) if old else {"type": "stdio"} if client.entries_have_type else {}
    before, leading, _, trailing = _split_args(old) if old else _Arguments([], [], [], [])
    leading += [flag for flag in flags if flag not in (*leading, *trailing)]
    if command:
        program = [command]
    elif old and not Path(old["command"]).is_absolute():
        program = [old["command"], *before]  # Keep the user's choice, such as `uv run pegboard`.
    else:
        program = _own_program()
    portable = table.shared and not Path(program[0]).is_absolute()
    options = [*board, ("--config", _servers_path(table, portable))] if moved else board
    words = [*leading, *(word for pair in options for word in pair), *trailing]
    entry |= {"command": program[0], "args": [*program[1:], "serve", *words]}
    if client.name == "codex":
        # Codex gives an optional server about a second to start, and then goes on without its tools.
        entry.setdefault("required", True)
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
    return entry


def _entries_on(board: Sequence[Option]) -> Iterator[ServerEntry]:
    for option, value in board:
        if option == "--server":
            yield parse_server_option(value)
        elif option == "--config" and Path(value).exists():
            yield from read_entries(value).values()


def timeouts(table: ServerTable, settings: dict[str, Any], entry: Entry, moved: dict[str, Any]) -> Entry:
    """Return the timeouts that make the client wait for the gateway as long as it did for its slowest server.

    `settings` is all of the client's file, which may set a default timeout.
    """
    client = table.client
    limits = [_number(server, "timeout_seconds", 60) for server in moved.values()]
    call = max((seconds for seconds in limits if seconds != DAY), default=0)
    start = max([_START_SECONDS, *(_number(server, "startup_timeout_seconds") for server in moved.values())])
    wanted: dict[str, float] = {"startup_timeout_sec": start} if client.name == "codex" else {}
    match client.name:
        case "codex" if call > client.call_seconds:
            wanted["tool_timeout_sec"] = call
        case "gemini" if call > client.call_seconds:
            wanted["timeout"] = round(call * 1000)
        case "opencode" if call * 1000 > _number(settings.get("experimental"), "mcp_timeout", 60_000):
            wanted["timeout"] = round(call * 1000)
        case "zed" if call > _number(settings, "context_server_timeout", 60):
            wanted["timeout"] = round(call)
    return {key: max(value, _number(entry, key)) for key, value in wanted.items()}


def _number(table: Any, key: str, default: float = 0) -> float:
    value = table.get(key) if isinstance(table, dict) else None
    return value if isinstance(value, int | float) else default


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


def _split_args(entry: Entry) -> _Arguments:
    args = [str(arg) for arg in in_common_form(entry)["args"]]
    words = iter(args[args.index("serve") + 1 :])
    found = _Arguments(args[: args.index("serve")], [], [], [])
    for word in words:
        option, equals, value = word.partition("=")
        if option in _BOARD_OPTIONS:
            found.board.append((option, value if equals else next(words, "")))
        else:
            (found.trailing_flags if found.board else found.leading_flags).append(word)
    return found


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
