"""What a guard has established about a turn, for the nodes and sub-agents that run inside it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pegboard.board.langchain.langgraph_internals import HOLD

if TYPE_CHECKING:
    from pegboard.store.leases import Lease


@dataclass
class TurnClaim:
    user: str | None = None
    """The user whom the guard has found to own the thread."""
    lease: "Lease | None" = None
    """None where no checkpointer saves the turn."""

    @staticmethod
    def of(configurable: Mapping[str, Any]) -> "TurnClaim | None":
        """None in a graph that has no guard."""
        return configurable.get(HOLD)
