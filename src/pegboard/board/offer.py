"""What a model is shown: every tool while they are few, and a way to search once they are many."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Self

from pegboard.board.meta_tools import CALL_TOOL, READ_RESOURCE, READ_RESULT, RUN_CODE, SEARCH_TOOLS
from pegboard.board.snapshot import Snapshot
from pegboard.tools import Tool
from pegboard.tools.formats import count_tokens, tool_tokens


@dataclass(frozen=True, eq=False)
class Offer:
    tools: tuple[Tool, ...]
    searching: bool
    instructions: str
    """The servers' instructions. When searching, they come with their tools instead."""
    listing: Snapshot = field(repr=False)

    def awaiting(self, servers: Sequence[str]) -> Self:
        """The same, with word of the servers that are still starting and a way to wait for them."""
        note = (
            f"These servers are still starting, so their tools are not known yet: {', '.join(servers)}. "
            "If you may need one, call search_tools with its name in the query, which waits for it."
        )
        tools = self.tools if self.searching else (*self.tools, SEARCH_TOOLS)
        return replace(self, tools=tools, instructions=f"{self.instructions}\n\n{note}".strip())


def make_offer(listing: Snapshot, max_tools: int, max_tokens: int, run_code: bool | None) -> Offer:
    instructions = listing.instructions(listing.catalogs)
    costs = accumulate(map(tool_tokens, listing.tools), initial=count_tokens(instructions))
    searching = len(listing.tools) > max_tools or any(cost > max_tokens for cost in costs)
    # Offered from the first request, because a tool added later would void the provider's prompt cache.
    wanted = [
        (RUN_CODE, searching if run_code is None else run_code),
        (READ_RESULT, listing.tools or listing.catalogs),
        (READ_RESOURCE, listing.offering("resources")),
    ]
    extras = [tool for tool, needed in wanted if needed and tool.name not in listing.pegs]
    if searching:
        return Offer((SEARCH_TOOLS, CALL_TOOL, *extras), True, "", listing)
    return Offer((*listing.tools, *extras), False, instructions, listing)
