"""Plan the move of one table's servers behind its gateway: which can go, and what has to go with them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from pegboard.install import approvals
from pegboard.install.clients import Entry
from pegboard.install.documents import Documents
from pegboard.install.errors import CannotMove
from pegboard.install.gateway_entry import flags_of, is_gateway
from pegboard.install.permissions import Approval, PermissionRules, spellings
from pegboard.install.scopes import SERVERS, ServerTable
from pegboard.install.translate import credentials_in, translate

_ALSO = "to move it and be asked again, add --also {}"


@dataclass
class _Server:
    """A server that can run behind the gateway."""

    original: Entry
    entry: Entry
    """The same server in Pegboard's format."""
    approvals: list[Approval]


@dataclass
class Move:
    """The move of one table's servers. `run` edits the documents, and leaves the gateway's entry to the caller."""

    table: ServerTable
    documents: Documents
    rules: PermissionRules
    taken: Collection[str]
    """The names of the servers and toolkits that the gateway serves besides the moved ones."""
    also: Collection[str]
    """The servers to move even at the cost of a login or an approval."""
    lines: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    originals: dict[str, Entry] = field(default_factory=dict)
    """The client's entries of the servers that have moved."""
    trusts_gateway: bool = False
    """Whether the client trusted every server behind a new gateway, and so is to trust the gateway."""

    def run(self) -> None:
        """Move every server that can go, and note why each of the others stays."""
        table = self.table
        self._entries = dict(self.documents[table.file].table(table.keys))
        self._moved = dict(self.documents[table.servers_file].table(SERVERS))
        self._gateway: Entry | None = self._entries.get(table.gateway)
        movable = dict(self._movable())
        is_new_and_empty = not (self._gateway or self._moved or self.taken)
        trusted = [name for name, server in movable.items() if approvals.is_trusted(table.client, server.original)]
        self.trusts_gateway = is_new_and_empty and 0 < len(trusted) == len(movable)
        for name, server in movable.items():
            try:
                self._check_trust(name, name in trusted)
            except CannotMove as reason:
                self._leave(name, reason)
            else:
                self._take(name, server)
        if self.lines:
            self.lines.append(f"    moved to {table.servers_file}")

    def with_approvals(self, gateway: Entry) -> Entry:
        """Return the gateway's entry with the approvals that were in the moved servers' entries."""
        client, tools = self.table.client, dict[str, Any]()
        for name, original in self.originals.items():
            tools |= approvals.tool_settings(client, name, original)
        if tools:
            gateway = gateway | {"tools": tools | gateway.get("tools", {})}
        return gateway | client.trust if self.trusts_gateway else gateway

    def _movable(self) -> Iterator[tuple[str, _Server]]:
        for name, raw in self._entries.items():
            if name not in (self.table.gateway, self.table.team_gateway):
                try:
                    yield name, self._translate(name, raw)
                except CannotMove as reason:
                    self._leave(name, reason)

    def _translate(self, name: str, raw: Any) -> _Server:
        table = self.table
        if is_gateway(raw):
            raise CannotMove("it is a gateway itself")
        if name in self.taken:
            raise CannotMove("the gateway has a server or toolkit of this name already")
        if only := self._gateway and next(filter(self._gateway.get, ("enabled_tools", "includeTools")), None):
            raise CannotMove(f"the gateway's entry has {only}, which would hide its tools")
        entry = translate(table, name, raw, allow_new_login=name in self.also)
        self.rules.check_name_is_unique(table, name)
        entry = self.rules.with_denials(table, name, entry)
        self.rules.check_nothing_more_is_allowed(table, name)
        copied = list(self._copyable_approvals(name))
        if copied and not table.client.has_tool_search:
            # A rule can only match a tool that is listed under its own name.
            pinned = (form for approval in copied for form in spellings(approval.tools))
            entry["pin"] = list(dict.fromkeys([*entry.get("pin", ()), *pinned]))
        needs_prefix = copied or approvals.tool_settings(table.client, name, raw)
        if needs_prefix and self._gateway and "--no-prefix" in flags_of(self._gateway):
            raise CannotMove("with the gateway's --no-prefix, an approval of its tools could match another server's")
        if self._moved.get(name, entry) != entry:
            raise CannotMove(f"{table.servers_file} has another server of this name")
        return _Server(raw, entry, copied)

    def _copyable_approvals(self, name: str) -> Iterator[Approval]:
        for approval in self.rules.approvals(self.table, name):
            try:
                approvals.check_copyable(self.table, name, approval, {*self._entries, *self._moved, *self.taken})
            except CannotMove as reason:
                if name not in self.also:
                    raise CannotMove(f"{reason}; {_ALSO.format(name)}") from None
            else:
                yield approval

    def _check_trust(self, name: str, is_trusted: bool) -> None:
        """Raise `CannotMove` unless the client trusts both the server and the gateway, or neither."""
        client = self.table.client
        trusts_gateway = self.trusts_gateway or approvals.is_trusted(client, self._gateway or {})
        if trusts_gateway and not is_trusted:
            raise CannotMove(f"{client.title} trusts the gateway, and this server's tools would then run unasked")
        if is_trusted and not trusts_gateway and name not in self.also:
            raise CannotMove(
                f"{client.title} runs its tools unasked, and to trust the gateway would trust the other servers too; "
                + _ALSO.format(name)
            )

    def _leave(self, name: str, reason: CannotMove) -> None:
        self.notes.append(f"Left {name} in {self.table.title}: {reason}.")

    def _take(self, name: str, server: _Server) -> None:
        table, entry, names = self.table, server.entry, list(self._entries)
        source = self.documents[table.file].remove((*table.keys, name))
        if table.shared and credentials_in(" ".join(source.values())):
            source = {}  # A comment in the entry holds a credential, so its text is not kept.
        self.documents[table.servers_file].put((*SERVERS, name), entry)
        later = names[names.index(name) + 1 :]
        record = {"original": server.original, "source": source, "later": later, "written": entry}
        self.documents[table.undo_file].put((name,), record)
        self.originals[name] = server.original
        self.lines.append(f"  - {name}" + (f" (denied: {', '.join(entry['deny'])})" if "deny" in entry else ""))
        for approval in server.approvals:
            self.lines += approvals.copy_rule(table, name, approval, self.documents)
        if name in self.also and "url" in entry:
            self.notes.append(f"If {name} needs a login: pegboard login {name} --config {table.servers_file}")
