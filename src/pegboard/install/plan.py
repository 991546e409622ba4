"""Work out what an install, a move or an undo would change, without changing anything."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pegboard.errors import ConfigError
from pegboard.install import gateway_entry
from pegboard.install.clients import Client
from pegboard.install.documents import Document, Documents, same_settings
from pegboard.install.errors import CannotMove
from pegboard.install.permissions import PermissionRules
from pegboard.install.saving import Change, earlier_versions
from pegboard.install.scopes import ServerTable, current_project, local_tables, project_table, table_for, user_table
from pegboard.install.translate import credentials_in, translate, with_edits
from pegboard.redaction.secrets import remember_found

SERVERS = ("mcpServers",)

_GEMINI_WITHHOLDS = re.compile(r"TOKEN|SECRET|PASSW|KEY|AUTH|CRED|PRIVATE|CERT", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Request:
    """The options of one `pegboard install` command."""

    client: Client
    scope: str | None = None
    file: Path | None = None
    board: Sequence[gateway_entry.Option] = ()
    command: str | None = None
    move: bool = False
    also: Sequence[str] = ()
    undo: bool = False


class Plan:
    """What a request would do. Making a plan reads files, and writes none.

    `lines` describe the changes, `notes` say what was left alone or is worth knowing, and `changes` are for
    `saving.save`.
    """

    def __init__(self, request: Request) -> None:
        self.request, self.documents = request, Documents()
        self.lines: list[str] = []
        self.notes: list[str] = []
        self.table = table = table_for(request.client, request.scope or "user", request.file, self.documents)
        tables = [table]
        if not request.scope and (request.move or request.undo):
            tables += [local for local in local_tables(table, self.documents) if self._servers(local)]
            self._mention_project()
        if unknown := [name for name in request.also if not any(self._has_server(each, name) for each in tables)]:
            raise ConfigError(f"--also names {unknown[0]!r}, but {table.title} has no such server.")
        for each in tables:
            if request.undo:
                self._undo(each)
            else:
                self._install(each)
        own_changes = [change for each in tables for change in self._own_changes(each)]
        client_change = self._client_change()
        # Write a server's new file before its old one, so that a crash between the two cannot lose it.
        self.changes = [*client_change, *own_changes] if request.undo else [*own_changes, *client_change]

    @cached_property
    def _rules(self) -> PermissionRules:
        return PermissionRules(user_table(self.request.client, self.request.file), self.documents)

    def _servers(self, table: ServerTable) -> dict[str, Any]:
        return self.documents[table.file].table(table.keys)

    def _moved(self, table: ServerTable) -> dict[str, Any]:
        return self.documents[table.servers_file].table(SERVERS)

    def _has_server(self, table: ServerTable, name: str) -> bool:
        return name in self._servers(table) or name in self._moved(table)

    def _install(self, table: ServerTable) -> None:
        request, old = self.request, self._servers(table).get(table.gateway)
        if old is not None and not gateway_entry.is_gateway(old):
            raise ConfigError(
                f"{table.title} has a server named {table.gateway!r} that does not run `pegboard serve`. Rename it."
            )
        is_selected = table is self.table  # Otherwise it is a local table, which a move takes along.
        board = list(request.board) if is_selected else []
        if old and not board:
            board = gateway_entry.board_of(table, old)
        # An entry that served the default board goes on serving it, beside the servers that move.
        served_default = bool(old and not board and not gateway_entry.serves_moved(table, old))
        full_board = (
            gateway_entry.default_board(list(self._servers(table))) if served_default and request.move else board
        )
        lines = self._move(table, gateway_entry.names_on(full_board)) if request.move else []
        moved = self._moved(table)
        if not (moved or old):
            if not is_selected:
                return
            if request.move and not board and self._has_local_servers():
                return  # The move was meant for the local tables, so this one needs no gateway.
        if request.move and not (moved or old or board):
            self.notes.append("No server moves, so the entry serves the built-in toolkits and your own mcp.json.")
        entry = gateway_entry.gateway_entry(table, old, full_board if moved else board, moved, request.command)
        if request.client.name == "gemini" and (lines or entry != old):
            self._withhold_keys(table, list(entry.get("env", ())))
        if entry != old:
            self.documents[table.file].put((*table.keys, table.gateway), entry)
            shown = json.dumps(entry, indent=2, ensure_ascii=False).replace("\n", "\n    ")
            remember_found(credentials_in(shown))  # Redact any key that the user added to the entry.
            lines.insert(0, f"  {'~' if old else '+'} {table.gateway}: {shown}")
            if table.shared and Path(entry["command"]).is_absolute():
                self.notes.append("The entry names paths on this machine. For a team, add --command pegboard.")
        self.lines += [table.title, *lines] if lines else []

    def _has_local_servers(self) -> bool:
        """Return whether a request with no `--scope` also covers servers in per-project tables of the user's file."""
        return not self.request.scope and any(map(self._servers, local_tables(self.table, self.documents)))

    def _move(self, table: ServerTable, taken: set[str]) -> list[str]:
        client, names = table.client, list(self._servers(table))
        client_file, servers_file, undo_record = (
            self.documents[file] for file in (table.file, table.servers_file, table.undo_file)
        )
        lines = []
        for index, (name, raw) in enumerate(list(self._servers(table).items())):
            if name == table.gateway:
                continue
            try:
                if gateway_entry.is_gateway(raw):
                    raise CannotMove("it is a gateway itself")
                if name in taken:
                    raise CannotMove("the gateway has a server or toolkit of this name already")
                entry = translate(table, name, raw, allow_new_login=name in self.request.also)
                if denied := self._rules.denied(table, name):
                    entry["deny"] = list(dict.fromkeys([*entry.get("deny", ()), *denied]))
                if self._moved(table).get(name, entry) != entry:
                    raise CannotMove(f"{table.servers_file} has another server of this name")
            except CannotMove as reason:
                self.notes.append(f"Left {name} in {table.title}: {reason}.")
                continue
            source = client_file.remove((*table.keys, name))
            if table.shared and credentials_in(" ".join(source.values())):
                source = {}  # A comment in the entry holds a credential, so its text is not kept.
            servers_file.put((*SERVERS, name), entry)
            undo_record.put((name,), {"original": raw, "source": source, "later": names[index + 1 :], "written": entry})
            lines.append(f"  - {name}" + (f" (denied: {', '.join(entry['deny'])})" if "deny" in entry else ""))
            if name in self.request.also and "url" in entry:
                self.notes.append(f"If {name} needs a login: pegboard login {name} --config {table.servers_file}")
        if not lines:
            return []
        if client.has_hidden_toggles:
            self.notes.append(
                f"Servers and tools that you turned off in {client.title}'s own window are not in its file, and will "
                f'be on. Give them "disabled" or "deny" in {table.servers_file}.'
            )
        return [*lines, f"    moved to {table.servers_file}"]

    def _withhold_keys(self, table: ServerTable, names: list[str]) -> None:
        """Keep each moved server from inheriting the others' API keys.

        Gemini CLI gives a key only to the server whose entry names it, and the gateway's entry now names them all.
        """
        keys = dict.fromkeys(filter(_GEMINI_WITHHOLDS.search, names))
        for name, entry in self._moved(table).items():
            if keys and isinstance(entry, dict) and entry.get("inherit_env") == ["*"]:
                self.documents[table.servers_file].put((*SERVERS, name, "env"), keys | entry.get("env", {}))

    def _undo(self, table: ServerTable) -> None:
        client_file, servers_file, undo_record = (
            self.documents[file] for file in (table.file, table.servers_file, table.undo_file)
        )
        lines = []
        if servers_file.before is None:  # The file is missing, not emptied, so use the undo record.
            moved = {name: saved["written"] for name, saved in undo_record.data.items()}
        else:
            moved = dict(self._moved(table))
        for name, current in moved.items():
            saved, keys = undo_record.data.get(name, {}), (*table.keys, name)
            try:
                entry = with_edits(table.client, saved.get("original", {}), saved.get("written", {}), current)
            except CannotMove as reason:
                self.notes.append(f"Left {name} behind the gateway, in {table.servers_file}: {reason}.")
                continue
            if name in self._servers(table):
                lines.append(f"  = {name} (added again since; that entry is kept)")
            elif table.shared and credentials_in(json.dumps(entry)):
                self.notes.append(f"Left {name} behind the gateway, in {table.servers_file}: it now holds a key.")
                continue
            else:
                if saved.get("source"):
                    client_file.restore(keys, saved["original"], saved["source"], saved["later"])
                client_file.put(keys, entry)
                lines.append(f"  + {name}")
            if name in self._moved(table):
                servers_file.remove((*SERVERS, name))
        for name in [name for name in undo_record.data if name not in self._moved(table)]:
            undo_record.remove((name,))
        if not self._moved(table) and gateway_entry.is_gateway(self._servers(table).get(table.gateway)):
            client_file.remove((*table.keys, table.gateway))
            lines.append(f"  - {table.gateway}")
        self.lines += [table.title, *lines] if lines else []

    def _mention_project(self) -> None:
        client = self.request.client
        table = project_table(client, current_project(client))
        if table and (servers := self._servers(table)) and (table.gateway in servers) == self.request.undo:
            self.notes.append(f"{table.file} is the project's, and was left alone. For that, add --scope project.")

    def _own_changes(self, table: ServerTable) -> list[Change]:
        undo_record, servers_file = self.documents[table.undo_file], self.documents[table.servers_file]
        private = not (table.shared and table.file.exists() and table.file.stat().st_mode & 0o044)
        return [
            Change(document.path, document.before, document.after() if kept else None, private)
            for document, kept in ((undo_record, undo_record.data), (servers_file, self._moved(table)))
            if document.edited
        ]

    def _client_change(self) -> list[Change]:
        document = self.documents[self.table.file]
        if not document.edited:
            return []
        after = _original_content(document) if self.request.undo else document.after()
        return [Change(document.path, document.before, after, private=not self.table.shared)]


def _original_content(document: Document) -> bytes | None:
    """Return the exact bytes from before the install if they mean the same, or None if there was no file.

    If the file has been changed since, return its edited content instead.
    """
    for content in earlier_versions(document.path, document.before):
        if same_settings(document.parse(content or b""), document.data):
            return content
    return document.after()
