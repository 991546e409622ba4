"""Plan the return of one table's moved servers to the client, with the edits that were made to them since."""

import json
from dataclasses import dataclass, field
from typing import Any

from pegboard.errors import ConfigError
from pegboard.install import approvals
from pegboard.install.documents import Documents
from pegboard.install.errors import CannotMove
from pegboard.install.gateway_entry import is_gateway
from pegboard.install.permissions import PermissionRules
from pegboard.install.scopes import SERVERS, ServerTable
from pegboard.install.translate import credentials_in, with_edits
from pegboard.tools.names import name_prefix


@dataclass
class Undo:
    """The undoing of one table's move. `run` edits the documents."""

    table: ServerTable
    user: ServerTable
    """The user's table, from which the client's rules are found."""
    documents: Documents
    notes: list[str] = field(default_factory=list)

    def run(self) -> list[str]:
        """Put the servers back, remove the gateway if none is left behind it, and return lines that say so."""
        table = self.table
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
            if name in client_file.table(table.keys):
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
        if not self._moved(table) and is_gateway(client_file.table(table.keys).get(table.gateway)):
            client_file.remove((*table.keys, table.gateway))
            lines.append(f"  - {table.gateway}")
        if restored := [name for name in moved if name not in self._moved(table)]:
            try:
                lines += self._remove_approvals(restored)
            except ConfigError as error:  # A mistake in another file is no reason to keep the servers from the user.
                self.notes.append(f"Left any rules for the gateway's tools. {error}")
        return lines

    def _remove_approvals(self, restored: list[str]) -> list[str]:
        """Remove the rules that allow these servers' tools at the gateway, or all that a move adds once it is gone."""
        table, lines = self.table, []
        rules = PermissionRules(self.user, self.documents)
        # A rule in the user's settings also holds for the gateways of this name in other projects.
        namesakes = [other for other in rules.tables if other.gateway == table.gateway]
        for rule, tools in rules.gateway_approvals(table):
            reached = [other for other in namesakes if not other.project or rule.project in (None, other.project)]
            in_use = {name for other in (table, *reached) for name in self._moved(other)}
            prefixes = tuple(name_prefix(name) for name in restored if name not in in_use)
            is_unused = tools.startswith(prefixes) or (tools == approvals.READ_RESULT and not in_use)
            if is_unused and approvals.remove_rule(rule, self.documents):
                name = table.client.tool_format.format(table.gateway, tools)
                lines.append(f"    no longer allows {name} in {rule.file}")
        return lines

    def _moved(self, table: ServerTable) -> dict[str, Any]:
        return self.documents[table.servers_file].table(SERVERS)
