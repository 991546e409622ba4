"""The entry with which a client starts the gateway."""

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

_BOARD = ("--config", "--server", "--toolkit")
_START_SECONDS = 60


def is_gateway(entry: Any) -> bool:
    if not (isinstance(entry, dict) and isinstance(args := entry.get("args"), list) and "serve" in args):
        return False
    words = [command := entry.get("command"), *args[: args.index("serve")]]
    return isinstance(command, str) and any(re.search(r"(^|[/\\])pegboard(\.exe)?$", str(word)) for word in words)


def board_options(configs: Sequence[Path], servers: Sequence[str], specs: Sequence[str]) -> list[Option]:
    """The options, checked, and made to mean the same from any folder and with any PATH."""
    for path in configs:
        read_entries(path)
    return [
        *(("--config", str(path.expanduser().absolute())) for path in configs),
        *(("--server", _fixed_server(text)) for text in servers),
        *(("--toolkit", toolkits.absolute_spec(spec)) for spec in specs),
    ]


def default_board(taken: Sequence[str]) -> list[Option]:
    """What `serve` offers with no options, spelled out so that more can be added."""
    own = config_folder() / "mcp.json"
    names = [*taken, *(read_entries(own) if own.exists() else ())]
    options = [("--toolkit", name) for name in toolkits.DEFAULT if name not in names]
    return [*options, ("--config", str(own))] if own.exists() else options


def names_on(board: Sequence[Option]) -> set[str]:
    names = {toolkits.name_of(value) for option, value in board if option == "--toolkit"}
    return names | {entry.name for entry in _entries_on(board)}


def board_of(place: ServerTable, entry: Entry) -> list[Option]:
    """What an entry serves, beside the moved servers."""
    return [pair for pair in _split(entry)[1] if not pair[1].endswith(place.servers_file.name)]


def serves_moved(place: ServerTable, entry: Entry) -> bool:
    return board_of(place, entry) != _split(entry)[1]


def gateway_entry(
    place: ServerTable, old: Entry | None, board: Sequence[Option], moved: dict[str, Any], command: str | None
) -> Entry:
    """The entry for this board. Whatever the user has added to an old one is kept."""
    client = place.client
    entry: Entry = deepcopy(old) if old else {"type": "stdio"} if client.typed else {}
    before, _, flags = _split(old) if old else ([], [], [])
    if command:
        program = [command]
    elif old and not Path(old["command"]).is_absolute():
        program = [old["command"], *before]  # Someone's choice, such as `uv run pegboard`.
    else:
        program = _own_program()
    portable = place.shared and not Path(program[0]).is_absolute()
    options = [*board, ("--config", _servers_path(place, portable))] if moved else board
    entry |= {"command": program[0], "args": [*program[1:], "serve", *(w for pair in options for w in pair), *flags]}
    env = dict(entry.get("env") or {})
    if os.environ.get("PEGBOARD_HOME") and not place.shared:
        env["PEGBOARD_HOME"] = str(config_folder())
    if client.name == "claude-desktop" and not old and (board or not moved):
        env["PATH"] = os.environ.get("PATH", os.defpath)  # Started from the desktop, it would find no npx or uvx.
    if moved:
        # The servers never got the keys in a project's .env, and must not inherit them from the gateway.
        env["PEGBOARD_DOTENV"] = "off"
    needs = list(moved.values())
    if client.name in ("codex", "gemini"):  # They withhold keys from a server that does not name them.
        served = _entries_on(board if board or moved or place.shared else default_board([]))
        needs += [[each.command, *each.args, dict(each.env), each.url, dict(each.headers)] for each in served]
    names = list(dict.fromkeys(variables_of(needs)))
    if client.variable:
        env = {name: "${workspaceFolder}" if name == WORKSPACE else client.variable % name for name in names} | env
    if env:
        entry["env"] = env
    if client.name == "codex" and names:
        entry["env_vars"] = [*(listed := entry.get("env_vars", [])), *(name for name in names if name not in listed)]
    return entry | _timeouts(place, entry, [server for server in moved.values() if isinstance(server, dict)])


def _entries_on(board: Sequence[Option]) -> Iterator[ServerEntry]:
    for option, value in board:
        if option == "--server":
            yield parse_server_option(value)
        elif option == "--config" and Path(value).exists():
            yield from read_entries(value).values()


def _timeouts(place: ServerTable, entry: Entry, moved: list[Entry]) -> Entry:
    """The client must wait for the gateway as long as it waited for its slowest server."""
    client = place.client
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
    # Not resolved: a virtual environment's Python is a link, and means something else at its target.
    if script := shutil.which("pegboard", path=sysconfig.get_path("scripts")):
        return [str(Path(script).absolute())]
    return [sys.executable, "-P", "-m", "pegboard"]  # -P: import nothing from the folder that the client is in.


def _servers_path(place: ServerTable, portable: bool) -> str:
    if not (portable and place.project):
        return str(place.servers_file)
    path = place.servers_file.relative_to(place.project).as_posix()
    return f"${{workspaceFolder}}/{path}" if place.client.name in ("cursor", "vscode") else path


def _split(entry: Entry) -> tuple[list[str], list[Option], list[str]]:
    """An entry's arguments: those before `serve`, those that make the board, and the rest."""
    args = [str(arg) for arg in entry["args"]]
    words = iter(args[args.index("serve") + 1 :])
    board, flags = [], []
    for word in words:
        option, equals, value = word.partition("=")
        if option in _BOARD:
            board.append((option, value if equals else next(words, "")))
        else:
            flags.append(word)
    return args[: args.index("serve")], board, flags


def _fixed_server(text: str) -> str:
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
