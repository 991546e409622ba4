"""Copy a client's servers into the user's own list. The client's files are only read."""

from dataclasses import dataclass, field
from typing import Any

from pegboard.config.variables import literal
from pegboard.install.clients import DAY, Entry
from pegboard.install.listing import ClientServers, read_servers
from pegboard.install.scopes import ServerTable
from pegboard.install.translate import WORKSPACE
from pegboard.manage.moved import served_beside_own
from pegboard.manage.server_file import ServerFile


@dataclass
class Imported:
    """What became of each of a client's servers, by name."""

    added: dict[str, Entry] = field(default_factory=dict)
    present: list[str] = field(default_factory=list)
    """Those that the list has already, with the same entry."""
    left: dict[str, str] = field(default_factory=dict)
    """The reason for each that was not copied."""


def servers_of(table: ServerTable) -> ClientServers:
    """Return a table's servers, with entries that mean the same in the user's own list."""
    entries, left = read_servers(table)
    return ClientServers({name: _for_own_list(table, entry) for name, entry in entries.items()}, left)


def copy_into(file: ServerFile, servers: ClientServers) -> Imported:
    """Add the servers whose names are free. An entry that the user has is never changed."""
    report, own, served = Imported(left=dict(servers.left)), file.written, served_beside_own()
    for name, entry in servers.entries.items():
        if own.get(name) == entry:
            report.present.append(name)
        elif name in own:
            report.left[name] = "your list has another entry of this name; to replace it, remove that first"
        elif name in served:
            report.left[name] = (
                f"{served[name]}'s gateway serves your list too, and would have it twice; use --client {served[name]}"
            )
        else:
            file.add(name, entry)
            report.added[name] = entry
    return report


def _for_own_list(table: ServerTable, original: Entry) -> Entry:
    entry: Entry = _replaced(original, f"${{{WORKSPACE}}}", "${workspaceFolder}")
    if entry.get("timeout_seconds") == DAY:  # That leaves a call for the client to cancel, and here is no client.
        del entry["timeout_seconds"]
    if table.project:  # The user's list applies in every folder, and the entry was written for this one.
        folder = literal(str(table.project))
        for variable in ("${workspaceFolder}", "${CLAUDE_PROJECT_DIR}"):
            entry = _replaced(entry, variable, folder)
        if "command" in entry:
            entry.setdefault("cwd", folder)
    return entry


def _replaced(value: Any, old: str, new: str) -> Any:
    if isinstance(value, dict):
        return {key: _replaced(item, old, new) for key, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, old, new) for item in value]
    return value.replace(old, new) if isinstance(value, str) else value
