"""What a guard has established about a turn, for the nodes and sub-agents that run inside it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pegboard.board.langchain.graphs import HOLD

if TYPE_CHECKING:
    from pegboard.store.leases import Lease


@dataclass
class Hold:
    user: str | None = None
    """The user whom the guard has found to own the thread."""
    lease: "Lease | None" = None
    """None where no checkpointer saves the turn."""

    @staticmethod
    def of(configurable: Mapping[str, Any]) -> "Hold | None":
        """None in a graph that has no guard."""
        return configurable.get(HOLD)
