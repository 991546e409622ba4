"""A server's list of tools, and the cache that lets a board show them without starting the server."""

import asyncio
import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pegboard.config.entry import ServerEntry
from pegboard.config.folders import cache_folder, make_private
from pegboard.redaction.secrets import get_logger
from pegboard.servers.loop import detach
from pegboard.tools.schemas import schema_problem
from pegboard.tools.tool import Json

log = get_logger(__name__)

LIST_KINDS = {"resources": "resources", "resourceTemplates": "resources", "prompts": "prompts"}
"""The lists that a server may have besides its tools, each with the capability that offers it."""
SCRIPT_SUFFIXES = {".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".sh", ".jar"}
_NAMES_WORKSPACE = re.compile(r"\$\{(workspace|CLAUDE_PROJECT_DIR)")

_last_write: asyncio.Task[None] | None = None


@dataclass(frozen=True)
class Catalog:
    """What a server offers: its tools in wire form and sorted by name, its instructions and its capabilities."""

    tools: list[Json]
    instructions: str | None = None
    protocol: str = ""
    capabilities: Json = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    """The names of listed tools that cannot be called, each with the reason."""
    lists: dict[str, list[Json]] = field(default_factory=dict, compare=False)
    """Those of the `LIST_KINDS` that are known. They are not compared, so a new resource rebuilds no search index."""

    @property
    def offered_lists(self) -> list[str]:
        """Those of the `LIST_KINDS` that the server declares."""
        return [name for name, capability in LIST_KINDS.items() if capability in self.capabilities]


def split_callable(listed: Iterable[Any]) -> tuple[list[Json], dict[str, str]]:
    """Split a server's listing into the tools that can be called, and the reason for leaving out each other one."""
    tools, left_out = [], {}
    for tool in listed:
        match tool:
            case {"name": str(name), "execution": {"taskSupport": "required"}}:
                left_out[name] = "It runs only as a task."
            case {"name": str(name)} if problem := schema_problem(tool.get("inputSchema")):
                left_out[name] = f"{problem[0].upper()}{problem[1:]}."
            case {"name": str(name)} if name:
                tools.append(_without_invalid_fields(tool))
            case _:
                left_out["(no name)"] = "A tool is called by its name, and this one has none."
    return sorted(tools, key=lambda tool: tool["name"]), dict(sorted(left_out.items()))


def _without_invalid_fields(tool: Json) -> Json:
    field_types = {"title": str, "description": str, "inputSchema": dict, "outputSchema": dict, "annotations": dict}
    kept = {
        key: value
        for key, value in tool.items()
        if value is not None and isinstance(value, field_types.get(key, object))
    }
    kept.setdefault("inputSchema", {"type": "object"})
    return kept


class CatalogCache:
    """The file in which one server's catalog is cached.

    A copy that was written with a different `stamp` is out of date. Errors with the file are not raised, since the only
    cost is that the server has to be started.
    """

    def __init__(self, key: object, stamp: str, *, folder: str = "catalogs") -> None:
        self._path = cache_folder() / folder / f"{_digest(key)[:32]}.json"
        self._stamp = stamp

    def read(self) -> Catalog | None:
        """Return the cached catalog, or None if it is missing, unreadable or out of date."""
        try:
            stored = json.loads(self._path.read_bytes())
            return Catalog(**stored["catalog"]) if stored["stamp"] == self._stamp else None
        except (OSError, ValueError, LookupError, TypeError):
            return None

    def write(self, catalog: Catalog) -> None:
        """Replace the cached catalog atomically. Call it on the private loop, which does not wait for the disk."""
        global _last_write

        async def write_after(earlier: asyncio.Task[None] | None) -> None:
            await _finished(earlier)
            await asyncio.to_thread(self._write, catalog)

        _last_write = detach(write_after(_last_write))

    def _write(self, catalog: Catalog) -> None:
        try:
            with tempfile.NamedTemporaryFile("w", dir=make_private(self._path.parent), delete=False) as draft:
                draft.write(json.dumps({"stamp": self._stamp, "catalog": vars(catalog)}))
            Path(draft.name).replace(self._path)
        except OSError as error:
            log.info("Could not store a catalog: %s", error)


async def catalogs_written() -> None:
    """Wait until every catalog that has been given to a cache is on disk."""
    await _finished(_last_write)


async def _finished(write: asyncio.Task[None] | None) -> None:
    if write and not write.done() and write.get_loop() is asyncio.get_running_loop():  # A fork has another loop.
        await asyncio.wait([write])


def stamp_of(entry: ServerEntry) -> str:
    """Return a hash that changes with a resolved entry's values, and when its program or script is edited.

    The values may include secrets, so the hash is kept too short to confirm a guess at one.
    """
    return _digest([entry.fingerprint, _modified_times(entry)])[:6]


def any_folder_cache(entry: ServerEntry, resolved: ServerEntry) -> CatalogCache:
    """Return the cache that a stdio entry has in common with the same entry in every other working folder.

    Its stamp still tells two folders apart if they give the entry different scripts or variables.
    """

    def value(written: str, filled: str) -> str:
        return written if _NAMES_WORKSPACE.search(written) else filled

    args = list(map(value, entry.args, resolved.args))
    env = {name: value(entry.env.get(name, ""), filled) for name, filled in resolved.env.items()}
    cwd = None if resolved.cwd == entry.workspace else resolved.cwd
    stamp = _digest([resolved.command, args, env, _modified_times(resolved)])[:6]
    key = [entry.name, entry.command, entry.args, dict(entry.env), cwd]
    return CatalogCache(key, stamp, folder="any-folder-catalogs")


def _modified_times(entry: ServerEntry) -> list[int]:
    modified_times = []
    for word in (entry.command, *entry.args) if entry.command else ():
        if word == entry.command or Path(word).suffix in SCRIPT_SUFFIXES:
            try:
                modified_times.append(Path(entry.cwd or os.curdir, word).stat().st_mtime_ns)
            except (OSError, ValueError):
                continue
    return modified_times


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
