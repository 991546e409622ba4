"""Finds the tools that a request needs."""

import math
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

from pegboard.search import implied
from pegboard.search.queries import shortened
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
        servers = [_server(tool) for tool in tools]
        self._index = (
            HybridIndex(lambda: list(map(_keyword_fields, tools)), list(map(_semantic_fields, tools)), servers)
            if tools
            else None
        )

    def search(self, query: str, limit: int = 5, *, wait: bool, among: Container[str] | None = None) -> list[Tool]:
        """Return the best tools for the query, best first: one that it names, and deprecated ones last.

        With `wait`, block until every tool is embedded. Without it, only keywords count until the embeddings are ready.
        With `among`, only the tools of those names are returned.
        """
        if self._index is None or limit < 1:
            return []

        def kept(tools: Iterable[Tool]) -> Iterator[Tool]:
            return (tool for tool in tools if among is None or tool.name in among)

        # Rank some extra tools, in case the best ones are deprecated.
        wanted = limit + 10
        ranked = self._index.rank(
            query, wanted if among is None else len(self._tools), wait_seconds=math.inf if wait else 0
        )
        hits = list(islice(kept(self._tools[position] for position in ranked), wanted))
        named = list(kept(self._by_name.get(bare_name(query).casefold(), ())))
        # Among namesakes, the ranking still decides, but for one that has the very name.
        places = {id(tool): place for place, tool in enumerate(hits)}
        named.sort(key=lambda tool: (tool.name != bare_name(query), places.get(id(tool), len(hits))))
        hits = [tool for tool in hits if not any(tool is each for each in named)]
        # A deprecated tool may be the only one for the job, so it stays in the list. But if all of the best are
        # deprecated, the best current tool is put ahead of them.
        best = sorted(hits[:limit], key=is_deprecated)
        if best and is_deprecated(best[0]):
            best[:0] = [tool for tool in hits[limit:] if not is_deprecated(tool)][:1]
        if named:
            return [*named, *best][:limit]
        message = shortened(query)
        needs = (list(kept(tools)) for need, tools in self._general if need.sign.search(message))
        return _with_implied(best[:limit], list(filter(None, needs)), limit)

    @cached_property
    def _by_name(self) -> dict[str, list[Tool]]:
        found: dict[str, list[Tool]] = {}
        for tool in self._tools:
            for name in names_of(tool):
                found.setdefault(name, []).append(tool)
        return found

    @cached_property
    def _general(self) -> list[tuple[implied.Need, list[Tool]]]:
        names = [spell_out(_name(tool)).lower() for tool in self._tools]
        found = (
            (need, [t for t, name in zip(self._tools, names, strict=True) if need.name.fullmatch(name)])
            for need in implied.NEEDS
        )
        return [(need, _most_general_first(tools)) for need, tools in found if tools]


def _most_general_first(tools: list[Tool]) -> list[Tool]:
    """Return the current tools, first those of a server that is named for their job, as `filesystem` and `time` are."""

    def is_its_servers_job(tool: Tool) -> bool:
        server = _server(tool).lower()
        return spell_out(_name(tool)).lower().split()[-1] in server

    return sorted((tool for tool in tools if not is_deprecated(tool)), key=is_its_servers_job, reverse=True)


def _with_implied(hits: list[Tool], needs: list[list[Tool]], limit: int) -> list[Tool]:
    """Give a last place to a tool for each need that no hit meets. They take fewer than half of the places."""
    lacking = [tools[0] for tools in needs if not any(tool in hits for tool in tools)][: (limit - 1) // 2]
    spare = [hit for hit in reversed(hits) if not any(hit in tools for tools in needs)]
    dropped = spare[: max(0, len(hits) + len(lacking) - limit)]
    return [*(hit for hit in hits if hit not in dropped), *lacking][:limit]


def names_of(tool: Tool) -> set[str]:
    """Return a tool's names in lower case, with and without its server's prefix."""
    return {name.casefold() for name in (tool.name, tool.remote_name, _name(tool))}


def bare_name(query: str) -> str:
    """Return a name without the quotes or the brackets of a call that a model may put around it."""
    return query.strip().strip("`'\"").removesuffix("()")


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
