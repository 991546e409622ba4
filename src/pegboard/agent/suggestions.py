"""The tools that come with a user's message, on a board too large to show whole."""

from collections.abc import Sequence

from pegboard.board import Board, Offer
from pegboard.board.callers import Caller
from pegboard.tools import Tool
from pegboard.tools.formats import count_tokens, signature

COUNT = 5
BUDGET = 1300
"""In tokens. With the search tools, it keeps a first request under 2,500."""

_FRAME = (
    "<suggested_tools>\nNot written by the user. These tools may help: run one with call_tool, "
    "or use search_tools if none fits.\n\n{}\n</suggested_tools>"
)


async def suggest(board: Board, question: str, caller: Caller) -> str | None:
    offer = await board.offer_to(caller)
    if offer.searching and (tools := await board.suggest_to(question, COUNT, caller)):
        return _FRAME.format(_describe(tools, offer))
    return None


def _describe(tools: Sequence[Tool], offer: Offer) -> str:
    """Name every tool, then spend the budget, best match first: on types, on descriptions, on servers' instructions."""
    servers = dict.fromkeys(tool.server for tool in tools if tool.server)
    parts = [f"{tool.name}(...): search_tools gives its arguments." for tool in tools] + [""] * len(servers)
    fuller = [
        *enumerate(signature(tool, brief=True) for tool in tools),
        *enumerate(signature(tool) for tool in tools),
        *enumerate((offer.listing.instructions([server], width=1000) for server in servers), len(tools)),
    ]
    left = BUDGET - sum(map(count_tokens, parts))
    for index, text in fuller:
        if (cost := count_tokens(text) - count_tokens(parts[index])) <= left:
            parts[index], left = text, left - cost
    return "\n\n".join(filter(None, parts))
