"""LangChain's agent, with a board's tools in it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["Agent", "BoardMiddleware", "create_agent", "guard"]

if TYPE_CHECKING:
    from pegboard.agent.graph import Agent, create_agent
    from pegboard.agent.guards import guard
    from pegboard.agent.middleware import BoardMiddleware
else:

    def __getattr__(name: str) -> Any:
        # Imported on first use, so that `agent.events` and `agent.models` can be had without LangGraph.
        if name in __all__:
            return getattr(import_module(f"pegboard.agent.{'guards' if name == 'guard' else 'graph'}"), name)
        raise AttributeError(f"module 'pegboard.agent' has no attribute {name!r}")
