"""Describing matches to a model within a budget: the tools that come with a message, or that it searched for."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from pegboard.board.snapshot import Snapshot
from pegboard.search.tools import bare_name, names_of
from pegboard.tools import Tool
from pegboard.tools.derived import per_tool
from pegboard.tools.formats import call_form, count_tokens, signature

SUGGESTED = 5
"""How many tools come with a user's message."""
SUGGESTION_TOKENS = 1300
"""With the search tools, it keeps a first request under 2,500 tokens."""
SEARCH_TOKENS = 2500

_FRAME = (
    "<suggested_tools>\nNot written by the user. These tools may help: run one with call_tool, "
    "or use search_tools if none fits.\n\n{}\n</suggested_tools>"
)
_SHORTENED = "Some of these are shortened. Search for a tool's exact name to get its whole description and schema."
_READ_MARK = "[read-only] "


class _Part(NamedTuple):
    text: str
    tokens: int


def suggested(tools: Sequence[Tool], snapshot: Snapshot) -> str:
    """Return the note on these tools that goes with a user's message."""
    return _FRAME.format("\n\n".join(filter(None, _fitted(tools, snapshot, SUGGESTION_TOKENS))))


def found(query: str, tools: Sequence[Tool], snapshot: Snapshot, *, mark_reads: bool) -> str:
    """Return the result of a search. If the query is the first tool's name, that tool is given whole."""
    if not tools:
        return ""
    is_named = bare_name(query).casefold() in names_of(tools[0])
    texts = _fitted(tools, snapshot, SEARCH_TOKENS, brief=is_named)
    if is_named:
        schema = json.dumps(tools[0].input_schema, ensure_ascii=False, separators=(",", ":"))
        texts[0] = "\n".join([call_form(tools[0]), tools[0].description.strip(), f"JSON Schema: {schema}"])
    elif any(text != _forms(tool)[-1].text for tool, text in zip(tools, texts, strict=False)):
        texts.append(_SHORTENED)
    for index, tool in enumerate(tools):
        texts[index] = _READ_MARK * (mark_reads and tool.read_only) + texts[index]
    return "\n\n".join(filter(None, texts))


def _fitted(tools: Sequence[Tool], snapshot: Snapshot, budget: int, *, brief: bool = False) -> list[str]:
    """Return a text for each tool, and then for each of their servers.

    Every tool is named. What is left of the budget goes, best match first, to argument types, then to the best
    match's server's instructions, then to descriptions unless `brief`, and then to the other servers' instructions.
    """
    servers = dict.fromkeys(tool.server for tool in tools if tool.server)
    named, typed, whole = zip(*map(_forms, tools), strict=True)
    parts = [*named, *[_with_tokens("")] * len(servers)]
    notes = [*enumerate((_with_tokens(snapshot.instructions([name], width=1000)) for name in servers), len(tools))]
    left = budget - sum(part.tokens for part in parts)
    for index, fuller in [*enumerate(typed), *notes[:1], *enumerate(() if brief else whole), *notes[1:]]:
        if (cost := fuller.tokens - parts[index].tokens) <= left:
            parts[index], left = fuller, left - cost
    return [part.text for part in parts]


@per_tool
def _forms(tool: Tool) -> list[_Part]:
    texts = (
        f"{tool.name}(...): search_tools gives its arguments.",
        signature(tool, brief=True),
        signature(tool),
    )
    return list(map(_with_tokens, texts))


def _with_tokens(text: str) -> _Part:
    return _Part(text, count_tokens(text))
