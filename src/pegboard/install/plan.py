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
from pegboard.install.documents import Document, Documents, same
from pegboard.install.permissions import Rules, Stays
from pegboard.install.saving import Change, earlier_versions
from pegboard.install.scopes import ServerTable, current_project, local_places, place_for, project_place, user_place
from pegboard.install.translate import keys_in, translate, with_edits
from pegboard.redaction.secrets import remember_found

SERVERS = ("mcpServers",)

_GEMINI_WITHHOLDS = re.compile(r"TOKEN|SECRET|PASSW|KEY|AUTH|CRED|PRIVATE|CERT", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Request:
    client: Client
    scope: str | None = None
    file: Path | None = None
    board: Sequence[gateway_entry.Option] = ()
    command: str | None = None
    move: bool = False
    also: Sequence[str] = ()
    undo: bool = False


class Plan:
    """`lines` say what would change and `notes` what would not, or what to know; `changes` do it."""

    def __init__(self, request: Request) -> None:
        self.request, self.documents = request, Documents()
        self.lines: list[str] = []
        self.notes: list[str] = []
        self.place = place = place_for(request.client, request.scope or "user", request.file, self.documents)
        places = [place]
        if not request.scope and (request.move or request.undo):
            places += [local for local in local_places(place, self.documents) if self._servers(local)]
            self._mention_project()
        if unknown := [name for name in request.also if not any(self._knows(each, name) for each in places)]:
            raise ConfigError(f"--also names {unknown[0]!r}, but {place.title} has no such server.")
        for each in places:
            if request.undo:
                self._undo(each)
            else:
                self._install(each)
        ours = [change for each in places for change in self._own_changes(each)]
        theirs = self._client_change()
        # At no moment is a server in neither file.
        self.changes = [*theirs, *ours] if request.undo else [*ours, *theirs]

    @cached_property
    def _rules(self) -> Rules:
        return Rules(user_place(self.request.client, self.request.file), self.documents)

    def _servers(self, place: ServerTable) -> dict[str, Any]:
        return self.documents[place.file].table(place.keys)

    def _moved(self, place: ServerTable) -> dict[str, Any]:
        return self.documents[place.servers_file].table(SERVERS)

    def _knows(self, place: ServerTable, name: str) -> bool:
        return name in self._servers(place) or name in self._moved(place)

    def _install(self, place: ServerTable) -> None:
        request, old = self.request, self._servers(place).get(place.gateway)
        if old is not None and not gateway_entry.is_gateway(old):
            raise ConfigError(
                f"{place.title} has a server named {place.gateway!r} that does not run `pegboard serve`. Rename it."
            )
        board = list(request.board if place is self.place else ()) or (
            gateway_entry.board_of(place, old) if old else []
        )
        # An entry that served the default board goes on serving it, beside the servers that move.
        by_default = bool(old and not board and not gateway_entry.serves_moved(place, old))
        whole = gateway_entry.default_board(list(self._servers(place))) if by_default and request.move else board
        lines = self._move(place, gateway_entry.names_on(whole)) if request.move else []
        moved = self._moved(place)
        if not (moved or old or (place is self.place and (board or not request.move or not self._any_local()))):
            return
        if request.move and not (moved or old or board):
            self.notes.append("No server moves, so the entry serves the built-in toolkits and your own mcp.json.")
        entry = gateway_entry.gateway_entry(place, old, whole if moved else board, moved, request.command)
        if request.client.name == "gemini" and (lines or entry != old):
            self._withhold_keys(place, list(entry.get("env", ())))
        if entry != old:
            self.documents[place.file].put((*place.keys, place.gateway), entry)
            shown = json.dumps(entry, indent=2, ensure_ascii=False).replace("\n", "\n    ")
            remember_found(keys_in(shown))  # One that the user added to the entry is not for the screen.
            lines.insert(0, f"  {'~' if old else '+'} {place.gateway}: {shown}")
            if place.shared and Path(entry["command"]).is_absolute():
                self.notes.append("The entry names paths on this machine. For a team, add --command pegboard.")
        self.lines += [place.title, *lines] if lines else []

    def _any_local(self) -> bool:
        """Whether there are servers for single projects, which is then all that a move was meant for."""
        return not self.request.scope and any(map(self._servers, local_places(self.place, self.documents)))

    def _move(self, place: ServerTable, taken: set[str]) -> list[str]:
        client, names = place.client, list(self._servers(place))
        theirs, ours, record = (self.documents[file] for file in (place.file, place.servers_file, place.undo_file))
        lines = []
        for index, (name, raw) in enumerate(list(self._servers(place).items())):
            if name == place.gateway:
                continue
            try:
                if gateway_entry.is_gateway(raw):
                    raise Stays("it is a gateway itself")
                if name in taken:
                    raise Stays("the gateway has a server or toolkit of this name already")
                entry = translate(place, name, raw, insist=name in self.request.also)
                if denied := self._rules.denied(place, name):
                    entry["deny"] = list(dict.fromkeys([*entry.get("deny", ()), *denied]))
                if self._moved(place).get(name, entry) != entry:
                    raise Stays(f"{place.servers_file} has another server of this name")
            except Stays as reason:
                self.notes.append(f"Left {name} in {place.title}: {reason}.")
                continue
            source = theirs.remove((*place.keys, name))
            if place.shared and keys_in(" ".join(source.values())):
                source = {}  # A comment holds a key.
            ours.put((*SERVERS, name), entry)
            record.put((name,), {"original": raw, "source": source, "later": names[index + 1 :], "written": entry})
            lines.append(f"  - {name}" + (f" (denied: {', '.join(entry['deny'])})" if "deny" in entry else ""))
            if name in self.request.also and "url" in entry:
                self.notes.append(f"If {name} needs a login: pegboard login {name} --config {place.servers_file}")
        if not lines:
            return []
        if client.hidden_switches:
            self.notes.append(
                f"Servers and tools that you turned off in {client.title}'s own window are not in its file, and will "
                f'be on. Give them "disabled" or "deny" in {place.servers_file}.'
            )
        return [*lines, f"    moved to {place.servers_file}"]

    def _withhold_keys(self, place: ServerTable, names: list[str]) -> None:
        """Gemini CLI gives a key only to the server that names it, and the gateway now names them all."""
        keys = dict.fromkeys(filter(_GEMINI_WITHHOLDS.search, names))
        for name, entry in self._moved(place).items():
            if keys and isinstance(entry, dict) and entry.get("inherit_env") == ["*"]:
                self.documents[place.servers_file].put((*SERVERS, name, "env"), keys | entry.get("env", {}))

    def _undo(self, place: ServerTable) -> None:
        theirs, ours, record = (self.documents[file] for file in (place.file, place.servers_file, place.undo_file))
        lines = []
        if ours.before is None:  # Lost, and not emptied on purpose.
            moved = {name: saved["written"] for name, saved in record.data.items()}
        else:
            moved = dict(self._moved(place))
        for name, now in moved.items():
            saved, keys = record.data.get(name, {}), (*place.keys, name)
            try:
                entry = with_edits(place.client, saved.get("original", {}), saved.get("written", {}), now)
            except Stays as reason:
                self.notes.append(f"Left {name} behind the gateway, in {place.servers_file}: {reason}.")
                continue
            if name in self._servers(place):
                lines.append(f"  = {name} (added again since; that entry is kept)")
            elif place.shared and keys_in(json.dumps(entry)):
                self.notes.append(f"Left {name} behind the gateway, in {place.servers_file}: it now holds a key.")
                continue
            else:
                if saved.get("source"):
                    theirs.restore(keys, saved["original"], saved["source"], saved["later"])
                theirs.put(keys, entry)
                lines.append(f"  + {name}")
            if name in self._moved(place):
                ours.remove((*SERVERS, name))
        for name in [name for name in record.data if name not in self._moved(place)]:
            record.remove((name,))
        if not self._moved(place) and gateway_entry.is_gateway(self._servers(place).get(place.gateway)):
            theirs.remove((*place.keys, place.gateway))
            lines.append(f"  - {place.gateway}")
        self.lines += [place.title, *lines] if lines else []

    def _mention_project(self) -> None:
        client = self.request.client
        place = project_place(client, current_project(client))
        if place and (servers := self._servers(place)) and (place.gateway in servers) == self.request.undo:
            self.notes.append(f"{place.file} is the project's, and was left alone. For that, add --scope project.")

    def _own_changes(self, place: ServerTable) -> list[Change]:
        record, ours = self.documents[place.undo_file], self.documents[place.servers_file]
        private = not (place.shared and place.file.exists() and place.file.stat().st_mode & 0o044)
        return [
            Change(document.path, document.before, document.after() if kept else None, private)
            for document, kept in ((record, record.data), (ours, self._moved(place)))
            if document.edited
        ]

    def _client_change(self) -> list[Change]:
        document = self.documents[self.place.file]
        if not document.edited:
            return []
        after = _as_it_was(document) if self.request.undo else document.after()
        return [Change(document.path, document.before, after, private=not self.place.shared)]


def _as_it_was(document: Document) -> bytes | None:
    """The very bytes from before the install, if no one has touched the file since; None if there was no file."""
    for content in earlier_versions(document.path, document.before):
        if same(document.parse(content or b""), document.data):
            return content
    return document.after()
