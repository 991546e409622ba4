"""Choosing the tools that a local model is shown: all of a small board's, or those that the next step may need."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice
from typing import Any

from pegboard._text import shorten
from pegboard.agent.local.grammar import alternatives
from pegboard.board import Board, toolset_core
from pegboard.board.sync_async import run_sync
from pegboard.search.tools import is_deprecated
from pegboard.search.words import spell_out, terms
from pegboard.tools import Json, Tool

_MAX_SHOWN_WHOLE = 24
# Up to this size the search index is built in a few seconds, and the model depends on its better ranking.
_MAX_TOOLS_TO_AWAIT_INDEX = 300
_NAMED_AS_READ = re.compile(r"(?:get|find|list|search|describe|show|read|look_?up)(?![a-z])")
_SENTENCE_END = re.compile(r"(?<=[a-z)]{2}\.)\s|\n")


class ToolSelection:
    """The tools of a board, and the choice among them. `own` are the agent's other tools, in OpenAI's format."""

    def __init__(self, board: Board, own: Sequence[Json]) -> None:
        self._toolset = toolset_core(board)
        self._own = {
            f["name"]: Tool(
                name=f["name"],
                remote_name=f["name"],
                description=f.get("description", ""),
                input_schema=f.get("parameters", {}),
            )
            for f in own
        }
        self.tools = {tool.name: tool for tool in board.list_tools()} | self._own
        self._short_names = Counter(map(_short_name, self.tools))
        first = [tool.name for tool in islice(filter(self._usable, self.tools.values()), _MAX_SHOWN_WHOLE + 1)]
        self.is_whole = len(first) <= _MAX_SHOWN_WHOLE
        self.fixed = first if self.is_whole else []
        """The tools that are shown for every question, so that the engine can cache them with the prompt."""

    def label(self, name: str) -> str:
        """Return the name that the model knows a tool by: without its server's prefix, if that is unambiguous."""
        return _short_name(name) if self._short_names[_short_name(name)] == 1 else name

    def allows(self, name: str) -> bool:
        """Return whether the model may call this tool without approval."""
        return name in self._own or self._toolset.allows(name)

    def for_question(self, question: str) -> list[str]:
        """Return the best matches for a question, and the tools that may supply their arguments."""
        if self.is_whole:
            return []
        words = set(terms(question[:500]))
        own = sorted(self._own.values(), key=lambda tool: -len(words & set(terms(f"{tool.name} {tool.description}"))))
        # A search by words alone may find nothing, as for "17 * 23".
        best = self.for_need(question, 5) or [t.name for t in islice(filter(self._usable, self.tools.values()), 5)]
        sources = self._sources(best[:2])
        return [*best, *sources, *self._sources(sources[:1]), *(tool.name for tool in own[:4])]

    def refused_writes(self, question: str) -> list[str]:
        """Return the writes that are not allowed and that a message may ask for.

        They never run. Were they hidden too, the model would claim to have done them.
        """
        if all(map(self.allows, self.tools)):
            return []
        return [tool.name for tool in self._search(question, 2) if not self.allows(tool.name)]

    def best_for(self, need: str, most: int) -> list[str]:
        """Return up to `most` usable tools that match a description."""
        return [tool.name for tool in islice(filter(self._usable, self._search(need, 30)), most)]

    def reads_of(self, server: str | None) -> list[Tool]:
        """Return a server's usable tools that are marked or named as reads, or with None the functions."""
        tools = (tool for tool in self.tools.values() if tool.server == server and self._usable(tool))
        return [tool for tool in tools if tool.read_only or _NAMED_AS_READ.match(_short_name(tool.name))]

    def taking(self, name: str, fields: set[str]) -> list[str]:
        """Return a few reads on a tool's server whose required arguments are all among the fields of its result."""
        if self.is_whole or name not in self.tools:
            return []
        needs = {tool.name: tool.input_schema.get("required") for tool in self.reads_of(self.tools[name].server)}
        return [other for other, required in needs.items() if required and fields.issuperset(required)][:3]

    def for_need(self, need: str, most: int) -> list[str]:
        """Return up to `most` usable tools that match a description, or none if the whole board is shown anyway."""
        return [] if self.is_whole else self.best_for(need, most)

    def describe(self, name: str) -> str:
        """Return one line that says what a tool takes, what it gives, and what it is for."""
        tool = self.tools[name]
        outputs = tool.definition.get("outputSchema") or {}
        fields = [field for field in outputs.get("properties", {}) if field not in ("result", "content")]
        gives = f" -> {', '.join(fields)}" if 0 < len(fields) <= 6 else ""
        takes = shorten(_signature(tool.input_schema, tool.input_schema, 0), 200)
        purpose = shorten(_SENTENCE_END.split(tool.description.strip(), maxsplit=1)[0], 160)
        return f"{self.label(name)}({takes}){gives}: {purpose}"

    def _sources(self, names: Iterable[str]) -> list[str]:
        """For each tool, find one on its server that may give its first required argument without needing it."""
        found = []
        for tool in (self.tools[name] for name in names):
            for argument in tool.input_schema.get("required", [])[:1]:
                hits = self._search(f"find {spell_out(argument)}", 30)
                found += [
                    hit.name
                    for hit in hits
                    if hit.server == tool.server
                    and argument not in hit.input_schema.get("required", ())
                    and self._usable(hit)
                ][:1]
        return found

    def _usable(self, tool: Tool) -> bool:
        return self.allows(tool.name) and not is_deprecated(tool)

    def _search(self, query: str, limit: int) -> list[Tool]:
        found = run_sync(
            partial(self._toolset.search, query[:500], limit, wait=len(self.tools) <= _MAX_TOOLS_TO_AWAIT_INDEX)
        )
        return [tool for tool in found if tool.name in self.tools]


def _short_name(name: str) -> str:
    return name.rpartition("__")[2] or name


def _signature(schema: Json, root: Json, depth: int) -> str:
    members = []
    for name, child in schema.get("properties", {}).items():
        if name not in schema.get("required", ()):
            members.append(f"{name}?")
        else:
            members.append(f"{name}: {kind}" if (kind := _kind(child, root, depth)) else name)
    return ", ".join(members)


def _kind(schema: Any, root: Json, depth: int) -> str:
    """Return a short name for a value's type. It is empty for text, which is the default."""
    option = alternatives(schema, root)[0]
    if option.get("enum"):
        return "|".join(map(str, option["enum"][:8]))
    if option.get("type") == "array" and depth < 3:
        return f"[{_kind(option.get('items'), root, depth + 1) or 'text'}]"
    if option.get("properties") and depth < 3:
        return f"{{{_signature(option, root, depth + 1)}}}"
    return {"integer": "number", "number": "number", "boolean": "boolean"}.get(str(option.get("type")), "")
