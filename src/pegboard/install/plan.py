"""Work out what an install, a move or an undo would change, without changing anything."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pegboard.errors import ConfigError
from pegboard.install import approvals, gateway_entry, team_entry
from pegboard.install.clients import Client, Entry
from pegboard.install.differences import differences
from pegboard.install.documents import Document, Documents, same_settings
from pegboard.install.move import Move
from pegboard.install.permissions import PermissionRules
from pegboard.install.saving import Change, earlier_versions
from pegboard.install.scopes import (
    SERVERS,
    ServerTable,
    current_project,
    local_tables,
    project_table,
    table_for,
    user_table,
)
from pegboard.install.translate import credentials_in
from pegboard.install.undo import Undo
from pegboard.redaction.secrets import remember_found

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
    url: str | None = None
    login: bool = False


class Plan:
    """What a request would do. Making a plan reads files, and writes none.

    `lines` describe the changes, `notes` say what was left alone or is worth knowing, and `changes` are for
    `saving.save`.
    """

    def __init__(self, request: Request) -> None:
        self.request, self.documents = request, Documents()
        self.lines: list[str] = []
        self.notes: list[str] = []
        self._moves: list[tuple[Move, Entry]] = []
        self.table = table = table_for(request.client, request.scope or "user", request.file, self.documents)
        tables = [table]
        if not (request.scope or request.url) and (request.move or request.undo):
            tables += [local for local in local_tables(table, self.documents) if self._servers(local)]
            self._mention_other_files()
        if unknown := [name for name in request.also if not any(self._has_server(each, name) for each in tables)]:
            raise ConfigError(f"--also names {unknown[0]!r}, but {table.title} has no such server.")
        for each in tables:
            if request.undo:
                self._undo(each)
            elif request.url:
                self._install_team(each, request.url)
            else:
                self._install(each)
        self.notes += differences(self._moves)
        own_changes = [change for each in tables for change in self._own_changes(each)]
        client_changes = self._client_changes(besides={change.path for change in own_changes})
        # Write a server's new file before its old one, so that a crash between the two cannot lose it.
        self.changes = [*client_changes, *own_changes] if request.undo else [*own_changes, *client_changes]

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
        move = None
        if request.move:
            move = Move(table, self.documents, self._rules, gateway_entry.names_on(full_board), request.also)
            move.run()
            self.notes += move.notes
        moved = self._moved(table)
        if not (moved or old):
            if not is_selected:
                return
            if request.move and not board and self._has_local_servers():
                return  # The move was meant for the local tables, so this one needs no gateway.
        if request.move and not (moved or old or board):
            self.notes.append("No server moves, so the entry serves the built-in toolkits and your own mcp.json.")
        self._put_gateway(table, old, full_board if moved else board, move)

    def _put_gateway(
        self, table: ServerTable, old: Entry | None, board: list[gateway_entry.Option], move: Move | None
    ) -> None:
        client, moved, lines = table.client, self._moved(table), move.lines if move else []
        flags = ["--all-tools"] if client.has_tool_search and (lines or not old) else []
        if move and move.trusts_gateway:
            flags.append("--ask")  # The trust was not given to a server that is added later.
        entry = gateway_entry.gateway_entry(table, old, board, moved, self.request.command, flags)
        entry |= gateway_entry.timeouts(table, self.documents[table.file].data, entry, moved)
        if move:
            entry = move.with_approvals(entry)
            self._moves.append((move, entry))
        if client.name == "gemini" and (lines or entry != old):
            self._withhold_keys(table, list(entry.get("env", ())))
        if shown := self._put_entry(table, table.gateway, client.in_own_form(entry)):
            if table.shared and Path(entry["command"]).is_absolute():
                self.notes.append("The entry names paths on this machine. For a team, add --command pegboard.")
            if old and self.request.board and approvals.is_trusted(client, old):
                self.notes.append(f"{client.title} trusts this gateway, and so will not ask about what you add to it.")
        self.lines += [table.title, *shown, *lines] if shown or lines else []

    def _has_local_servers(self) -> bool:
        """Return whether a request with no `--scope` also covers servers in per-project tables of the user's file."""
        return not self.request.scope and any(map(self._servers, local_tables(self.table, self.documents)))

    def _install_team(self, table: ServerTable, url: str) -> None:
        client, login, name = table.client, self.request.login, table.team_gateway
        old = self._servers(table).get(name)
        old, lines = old if isinstance(old, dict) else None, []
        if not team_entry.needs_relay(client, login=login):
            entry = team_entry.remote_entry(table, url, old, login=login)
            self._remove_team_file(table)
            note = f"Start {client.title} with your token in the variable {team_entry.TOKEN}."
            self.notes.append(f"Log in to {name} from {client.title}." if login else note)
        elif table.shared:
            raise ConfigError(f"{client.title} cannot read a token from a variable. Leave out --scope, or add --login.")
        else:
            team_file = self.documents[table.team_file]
            relayed = team_file.table(SERVERS).get("team")
            team_file.put((*SERVERS, "team"), team_entry.relayed_entry(url, relayed, login=login))
            lines = [f"    which reaches {url}, as {table.team_file} says"] if team_file.edited else []
            board, old = [("--config", str(table.team_file))], old if gateway_entry.is_gateway(old) else None
            entry = gateway_entry.gateway_entry(table, old, board, {}, self.request.command, ["--no-prefix"])
            note = f"{client.title} cannot read a variable, so the token is in {table.team_file}, for you alone."
            self.notes.append(f"To log in: pegboard login team --config {table.team_file}" if login else note)
        if team_entry.is_unencrypted(url):
            self.notes.append("With http://, anyone on the network can read the token. Prefer https://.")
        lines = [*self._put_entry(table, name, entry), *lines]
        self.lines += [table.title, *lines] if lines else []

    def _put_entry(self, table: ServerTable, name: str, entry: Entry) -> list[str]:
        """Set one of Pegboard's entries, and return the line that shows it, if it is new or changed."""
        if entry == (old := self._servers(table).get(name)):
            return []
        self.documents[table.file].put((*table.keys, name), entry)
        shown = json.dumps(entry, indent=2, ensure_ascii=False).replace("\n", "\n    ")
        remember_found(credentials_in(shown))  # Redact any key that the user added to the entry.
        return [f"  {'+' if old is None else '~'} {name}: {shown}"]

    def _withhold_keys(self, table: ServerTable, names: list[str]) -> None:
        """Keep each moved server from inheriting the others' API keys.

        Gemini CLI gives a key only to the server whose entry names it, and the gateway's entry now names them all.
        """
        keys = dict.fromkeys(filter(_GEMINI_WITHHOLDS.search, names))
        for name, entry in self._moved(table).items():
            if keys and isinstance(entry, dict) and entry.get("inherit_env") == ["*"]:
                self.documents[table.servers_file].put((*SERVERS, name, "env"), keys | entry.get("env", {}))

    def _undo(self, table: ServerTable) -> None:
        undo = Undo(table, user_table(table.client, self.request.file), self.documents)
        lines = [] if self.request.url else undo.run()
        self.notes += undo.notes
        if table.team_gateway in self._servers(table):
            self.documents[table.file].remove((*table.keys, table.team_gateway))
            lines.append(f"  - {table.team_gateway}")
        self._remove_team_file(table)
        self.lines += [table.title, *lines] if lines else []

    def _remove_team_file(self, table: ServerTable) -> None:
        if (team_file := self.documents[table.team_file]).data:
            team_file.remove(SERVERS)

    def _mention_other_files(self) -> None:
        client = self.request.client
        for file in self.table.other_files:
            if self.documents[file].table(self.table.keys):
                self.notes.append(f"{file} has servers too, and was left alone. For that, add --file.")
        table = project_table(client, current_project(client))
        if table and (servers := self._servers(table)) and (table.gateway in servers) == self.request.undo:
            self.notes.append(f"{table.file} is the project's, and was left alone. For that, add --scope project.")

    def _own_changes(self, table: ServerTable) -> list[Change]:
        undo_record, servers_file = self.documents[table.undo_file], self.documents[table.servers_file]
        team_file = self.documents[table.team_file]
        is_private = not (table.shared and table.file.exists() and table.file.stat().st_mode & 0o044)
        return [
            Change(document.path, document.before, document.after() if kept else None, private)
            for document, kept, private in (
                (undo_record, undo_record.data, is_private),
                (servers_file, self._moved(table), is_private),
                (team_file, team_file.data, True),
            )
            if document.edited
        ]

    def _client_changes(self, besides: set[Path]) -> list[Change]:
        """Return the changes to the client's files: that of its servers, and any with rules for them."""
        return [
            Change(
                path,
                document.before,
                _original_content(document) if self.request.undo else document.after(),
                private=not self.table.shared,
            )
            for path, document in self.documents.items()
            if document.edited and path not in besides
        ]


def _original_content(document: Document) -> bytes | None:
    """Return the exact bytes from before the install if they mean the same, or None if there was no file.

    If the file has been changed since, return its edited content instead.
    """
    for content in earlier_versions(document.path, document.before):
        if same_settings(document.parse(content or b""), document.data):
            return content
    return document.after()
