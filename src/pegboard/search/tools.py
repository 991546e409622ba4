"""Finds the tools that a request needs."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from pegboard.search.words import spell_out
from pegboard.tools.tool import Json, Tool

_MAX_DESCRIPTION = 4_000
_MAX_ARGUMENTS = 60
_SENTENCE_END = re.compile(r"(?<=[.!?])\s|(?<=。)|\n\s*\n")
# Matches a notice that the tool itself is deprecated, but not a mention of a deprecated package or argument.
_DEPRECATED = re.compile(
    r"""(?:\A\W*deprecated|(?:^|[.!:]\s)[^\w\n]*(?-i:Deprecated|DEPRECATED|Obsolete))
        (?:\s*(?:[^\w\s]|$)|\s+(?:use|since|in|as)\b)
    | ^[^\w\n]*(?-i:DEPRECATED)
    | \A.{0,200}[(\[]deprecated\b
    | \bthis\s(?:(?:tool|function|method|endpoint|api|command)\s)?
        (?:is|has\sbeen)\s(?:now\s)?(?:deprecated|obsolete)""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)


class ToolIndex:
    """A search over a fixed set of tools. Building it starts their embedding in the background."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        from pegboard.search.index import HybridIndex  # NumPy is slow to import.

        self._tools = tools = list(tools)
        self._named = {tool.name: tool for tool in tools}
        servers = [_server(tool) for tool in tools]
        self._index = (
            HybridIndex(lambda: list(map(_keyword_fields, tools)), list(map(_semantic_fields, tools)), servers)
            if tools
            else None
        )

    def search(self, query: str, limit: int = 5, *, wait: bool) -> list[Tool]:
        """Return the best tools for the query, best first, with deprecated ones last.

        With `wait`, block until every tool is embedded. Without it, only keywords count until the embeddings are ready.
        """
        if self._index is None or limit < 1:
            return []
        # Rank some extra tools, in case the best ones are deprecated.
        ranked = self._index.rank(query, limit + 10, wait_seconds=math.inf if wait else 0)
        hits = [self._tools[position] for position in ranked]
        if named := self._named.get(query.strip()):
            hits = [named, *(tool for tool in hits if tool is not named)]
        # A deprecated tool may be the only one for the job, so it stays in the list. But if all of the best are
        # deprecated, the best current tool is put ahead of them.
        best = sorted(hits[:limit], key=is_deprecated)
        if best and is_deprecated(best[0]):
            best[:0] = [tool for tool in hits[limit:] if not is_deprecated(tool)][:1]
        return best[:limit]


def _keyword_fields(tool: Tool) -> list[tuple[str, float]]:
    arguments = _arguments(tool)
    choices = [choice for _, schema in arguments if isinstance(schema.get("enum"), list) for choice in schema["enum"]]
    names = [_server(tool), _title(tool), *(name for name, _ in arguments), *map(str, choices[:200])]
    return [
        (_name(tool), 3),
        (" ".join([tool.description[:_MAX_DESCRIPTION], *names]), 1),
        (" ".join(str(schema.get("description", ""))[:500] for _, schema in arguments), 0.5),
    ]


def _semantic_fields(tool: Tool) -> list[tuple[str, float]]:
    """Describe the tool at several levels of detail. In one long text, the detail would outweigh its purpose."""
    name = spell_out(_name(tool))
    description = tool.description[:1000].strip() or _title(tool)
    purpose = " ".join(_SENTENCE_END.split(description, maxsplit=1)[0].split())[:200]
    arguments = _arguments(tool)
    names = ", ".join(spell_out(name) for name, _ in arguments)
    notes = " ".join(str(schema.get("description", ""))[:100] for _, schema in arguments).strip()[:300]
    return [
        (spell_out(_server(tool)) or name, 0.1),
        (name, 0.5),
        (f"{name}: {purpose}", 0.5),
        (f"{name}: {' '.join(description.split())[:400]} {names}".strip(), 1),
        (f"{name}: {notes}" if notes else name, 0.4),
    ]


def _name(tool: Tool) -> str:
    return tool.remote_name.partition("__")[2] or tool.remote_name


def _server(tool: Tool) -> str:
    """Where the tool comes from. A gateway in front of many servers names their tools `server__tool`."""
    prefix, _, rest = tool.remote_name.partition("__")
    return f"{tool.server or ''} {prefix if rest else ''}".strip()


def _title(tool: Tool) -> str:
    return str(tool.definition.get("title") or (tool.definition.get("annotations") or {}).get("title") or "")


def _arguments(tool: Tool) -> list[tuple[str, Json]]:
    """Return the name and schema of each argument, including the properties of nested objects."""

    def walk(schema: Any, depth: int) -> Iterator[tuple[str, Json]]:
        properties = schema.get("properties") if isinstance(schema, dict) else None
        for name, inner in properties.items() if isinstance(properties, dict) else ():
            if isinstance(inner, dict):
                yield name, inner
                if depth:
                    yield from walk(inner.get("items", inner), depth - 1)

    # Pydantic keeps nested objects under $defs.
    shared = tool.input_schema.get("$defs")
    schemas = [tool.input_schema, *(shared.values() if isinstance(shared, dict) else ())]
    return [argument for schema in schemas for argument in walk(schema, 2)][:_MAX_ARGUMENTS]


def is_deprecated(tool: Tool) -> bool:
    """Return whether the tool's metadata, title or description marks it as deprecated."""
    sections = [tool.definition, tool.definition.get("annotations"), tool.definition.get("_meta"), tool.input_schema]
    return any(isinstance(section, dict) and section.get("deprecated") for section in sections) or any(
        _DEPRECATED.search(text) for text in (_title(tool), tool.description[:_MAX_DESCRIPTION].strip())
    )
