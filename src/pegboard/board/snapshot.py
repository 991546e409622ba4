"""A board's tools at one moment, by name."""

import difflib
import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any

from pegboard import _recorder, tracing
from pegboard.board.restriction import Restriction
from pegboard.config.entry import ServerEntry
from pegboard.servers import Catalog
from pegboard.tools import Json, Tool
from pegboard.tools.functions import Function
from pegboard.tools.names import assign_names

if TYPE_CHECKING:
    from pegboard.search import ToolIndex

Hidden = Collection[tuple[str | None, str]]
"""Tools that were taken off the board, by their server and its name for them."""


@dataclass(frozen=True)
class Registered:
    """A tool and what stands behind it: a function, a server's entry, or neither for a toolkit."""

    tool: Tool
    function: Function | None = None
    entry: ServerEntry | None = None

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the tool's definition and its server's entry. An approval holds only while it is the same."""
        tool, entry = self.tool, self.entry
        identity = [tool.name, tool.description, tool.input_schema, tool.definition, entry and entry.fingerprint]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()


class Snapshot:
    """A board's tools at one moment. It never changes, so all users whose servers list the same tools share one."""

    def __init__(
        self,
        functions: Sequence[Function],
        catalogs: Mapping[str, Catalog],
        entries: Mapping[str, ServerEntry],
        hidden: Hidden,
    ) -> None:
        self.catalogs, self._entries = catalogs, entries
        everything = [Registered(function.tool, function) for function in functions]
        everything += _server_tools(catalogs, entries, taken={each.tool.name for each in everything})
        self.by_name = {
            each.tool.name: each for each in everything if (each.tool.server, each.tool.remote_name) not in hidden
        }
        self.tools = tuple(registered.tool for registered in self.by_name.values())
        self.derived: dict[Hashable, Any] = {}
        """What other modules have worked out from these tools. It is shared by every user of the snapshot."""

    def restricted(self, restriction: Restriction) -> "Snapshot":
        """What a restriction leaves of these tools. Recent ones are kept, so a view for each request costs little."""
        return self._restricted(restriction)

    def find(self, name: str) -> Registered | None:
        """The tool of this name, or the only one whose server knows it by this name."""
        if name in self.by_name:
            return self.by_name[name]
        owners = self._by_remote_name.get(name, [])
        return owners[0] if len(owners) == 1 else None

    def similar_names(self, name: str) -> list[str]:
        """What someone who typed this name may have meant."""
        if name in self._by_remote_name:
            return [registered.tool.name for registered in self._by_remote_name[name][:10]]
        spellings = {registered.tool.remote_name: registered for registered in self.by_name.values()} | self.by_name
        close = difflib.get_close_matches(name[:200], spellings, n=4)
        return list(dict.fromkeys(spellings[spelling].tool.name for spelling in close))

    def search(self, query: str, limit: int, *, wait: bool) -> list[Tool]:
        """The tools that best match a query. Without `wait`, it searches by words until the index is ready."""
        if recorder := _recorder.current:  # It waits, so that what is recorded does not depend on timing.
            hits = recorder.search(query, limit, self.tools, partial(self._best, query, limit, wait=True))
        else:
            hits = self._best(query, limit, wait)
        tracing.note("search", query=query, hits=[tool.name for tool in hits])
        return hits

    def instructions(self, servers: Iterable[str], width: int = 8000) -> str:
        """These servers' instructions for a model, each cut to `width` characters."""
        texts = {name: (self.catalogs[name].instructions or "").strip() for name in servers}
        return "\n\n".join(
            f"From the server {name}, on its tools:\n{text[:width]}" for name, text in texts.items() if text
        )

    def offering(self, capability: str) -> list[str]:
        """The servers that have `"resources"`, or `"prompts"`.

        Toolkits are left out: they claim both, and have none.
        """
        return [name for name, c in self.catalogs.items() if name in self._entries and capability in c.capabilities]

    def _best(self, query: str, limit: int, wait: bool, among: Container[str] | None = None) -> list[Tool]:
        return self._index.search(query, limit, wait=wait, among=among)

    @cached_property
    def _restricted(self) -> Callable[[Restriction], "Snapshot"]:
        return lru_cache(maxsize=128)(partial(_RestrictedSnapshot, self))

    @cached_property
    def _index(self) -> "ToolIndex":
        from pegboard.search import ToolIndex

        return ToolIndex(self.tools)

    @cached_property
    def _by_remote_name(self) -> dict[str, list[Registered]]:
        owners = defaultdict(list)
        for registered in self.by_name.values():
            owners[registered.tool.remote_name].append(registered)
        return dict(owners)


class _RestrictedSnapshot(Snapshot):
    """Part of another snapshot. Its tools keep their names, and it searches the other's index."""

    def __init__(self, whole: Snapshot, restriction: Restriction) -> None:
        self._whole, self._restriction = whole, restriction
        self.by_name = {name: each for name, each in whole.by_name.items() if restriction.has_tool(each.tool)}
        self.tools = tuple(registered.tool for registered in self.by_name.values())
        used = {tool.server for tool in self.tools}
        # A server's instructions are on its tools, so they go when all of those have gone.
        lost = {tool.server for tool in whole.tools} - used
        self.catalogs = {
            name: catalog
            for name, catalog in whole.catalogs.items()
            if name in used or (name not in lost and restriction.has_resources(name))
        }
        self.derived = {}

    def offering(self, capability: str) -> list[str]:
        keeps = self._restriction.has_resources
        if capability == "prompts":
            keeps = partial(self._restriction.may_use, is_toolkit=False)
        return list(filter(keeps, self._whole.offering(capability)))

    def _best(self, query: str, limit: int, wait: bool, among: Container[str] | None = None) -> list[Tool]:
        return self._whole._best(query, limit, wait, self.by_name if among is None else among)


def _server_tools(
    catalogs: Mapping[str, Catalog], entries: Mapping[str, ServerEntry], taken: set[str]
) -> Iterator[Registered]:
    found = [(server, definition) for server, catalog in catalogs.items() for definition in catalog.tools]
    # A toolkit's tool keeps its bare name, unless one of the user's functions has it.
    wanted_names = [(server if server in entries or d["name"] in taken else None, d["name"]) for server, d in found]
    names = assign_names([*((None, name) for name in taken), *wanted_names])[len(taken) :]
    for name, (server, definition) in zip(names, found, strict=True):
        entry = entries.get(server)
        if not (entry and entry.denies(definition["name"])):
            yield Registered(_tool(name, server, definition, entry), entry=entry)


def _tool(name: str, server: str, definition: Json, entry: ServerEntry | None) -> Tool:
    marked = (definition.get("annotations") or {}).get("readOnlyHint") is True
    return Tool(
        name=name,
        server=server,
        remote_name=definition["name"],
        description=definition.get("description") or "",
        input_schema=definition.get("inputSchema", {"type": "object"}),
        read_only=marked or bool(entry and entry.marks_read_only(definition["name"])),
        definition=definition,
    )
