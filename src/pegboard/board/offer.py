"""What a model is shown: every tool while they are few, and a way to search once they are many."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import NamedTuple, Self

from pegboard.board.meta_tools import CALL_TOOL, READ_RESOURCE, READ_RESULT, RUN_CODE, SEARCH_TOOLS
from pegboard.board.snapshot import Snapshot
from pegboard.tools import Tool
from pegboard.tools.formats import count_tokens, tool_tokens


class OfferOptions(NamedTuple):
    """The options of `Board` that decide what a model is shown."""

    max_tools: int
    max_tokens: int
    run_code: bool | None


@dataclass(frozen=True, eq=False)
class Offer:
    """The tools and the instructions that go into a model's request."""

    tools: tuple[Tool, ...]
    searching: bool
    """Whether the board is too large to show, so that `tools` holds the search tools and the pinned ones."""
    instructions: str
    """The servers' instructions. When searching, they come with their tools instead."""
    snapshot: Snapshot = field(repr=False)

    @property
    def all_tools(self) -> tuple[Tool, ...]:
        """Every tool on the board, whether or not it is shown."""
        return self.snapshot.tools

    def as_search(self) -> "Offer":
        """The same board behind the search tools, for a model whose context window cannot hold this offer."""
        offer = offer_for(self.snapshot, OfferOptions(0, 0, RUN_CODE in self.tools))
        # The pinned tools may be the very ones that do not fit.
        return replace(offer, tools=tuple(tool for tool in offer.tools if tool.server is None))

    def with_starting_servers(self, servers: Sequence[str]) -> Self:
        """This offer, with a note on the servers that are still starting and a way to wait for them."""
        note = (
            f"These servers are still starting, so their tools are not known yet: {', '.join(servers)}. "
            "If you may need one, call search_tools with its name in the query, which waits for it."
        )
        tools = self.tools if self.searching else (*self.tools, SEARCH_TOOLS)
        return replace(self, tools=tools, instructions=f"{self.instructions}\n\n{note}".strip())


def offer_for(snapshot: Snapshot, options: OfferOptions) -> Offer:
    """What a model is shown of these tools. It is worked out once, so callers may cache on the object's identity."""
    if options not in snapshot.derived:
        snapshot.derived[options] = _make_offer(snapshot, options)
    offer: Offer = snapshot.derived[options]
    return offer


def _make_offer(snapshot: Snapshot, options: OfferOptions) -> Offer:
    instructions = snapshot.instructions(snapshot.catalogs)
    costs = accumulate(map(tool_tokens, snapshot.tools), initial=count_tokens(instructions))
    searching = len(snapshot.tools) > options.max_tools or any(cost > options.max_tokens for cost in costs)
    # Offered from the first request, because a tool added later would void the provider's prompt cache.
    wanted = [
        (RUN_CODE, searching if options.run_code is None else options.run_code),
        (READ_RESULT, snapshot.tools or snapshot.catalogs),
        (READ_RESOURCE, snapshot.offering("resources")),
    ]
    extras = [tool for tool, needed in wanted if needed and tool.name not in snapshot.by_name]
    if searching:
        pinned = [
            each.tool for each in snapshot.by_name.values() if each.entry and each.entry.pins(each.tool.remote_name)
        ]
        return Offer((SEARCH_TOOLS, CALL_TOOL, *extras, *pinned), True, "", snapshot)
    return Offer((*snapshot.tools, *extras), False, instructions, snapshot)
