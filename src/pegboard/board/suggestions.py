"""The tools that come with a user's message, on a board too large to show whole."""

from collections.abc import Sequence
from typing import NamedTuple

from pegboard.board.snapshot import Snapshot
from pegboard.tools import Tool
from pegboard.tools.derived import per_tool
from pegboard.tools.formats import count_tokens, signature

COUNT = 5
"""How many tools are suggested."""
BUDGET = 1300
"""In tokens. With the search tools, it keeps a first request under 2,500."""

_FRAME = (
    "<suggested_tools>\nNot written by the user. These tools may help: run one with call_tool, "
    "or use search_tools if none fits.\n\n{}\n</suggested_tools>"
)


class _Part(NamedTuple):
    text: str
    tokens: int


def describe(tools: Sequence[Tool], snapshot: Snapshot) -> str:
    """Describe these tools to a model, within the budget.

    Every tool is named. What is left goes, best match first, to argument types, then to descriptions, and then to the
    servers' instructions.
    """
    servers = dict.fromkeys(tool.server for tool in tools if tool.server)
    named, typed, whole = zip(*map(_forms, tools), strict=True)
    parts = [*named, *[_with_tokens("")] * len(servers)]
    instructions = (_with_tokens(snapshot.instructions([server], width=1000)) for server in servers)
    left = BUDGET - sum(part.tokens for part in parts)
    for index, fuller in [*enumerate(typed), *enumerate(whole), *enumerate(instructions, len(tools))]:
        if (cost := fuller.tokens - parts[index].tokens) <= left:
            parts[index], left = fuller, left - cost
    return _FRAME.format("\n\n".join(part.text for part in parts if part.text))


@per_tool
def _forms(tool: Tool) -> list[_Part]:
    texts = f"{tool.name}(...): search_tools gives its arguments.", signature(tool, brief=True), signature(tool)
    return list(map(_with_tokens, texts))


def _with_tokens(text: str) -> _Part:
    return _Part(text, count_tokens(text))
