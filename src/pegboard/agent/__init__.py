"""LangChain's agent, on a board."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pegboard.agent.graph import Agent, create_agent
    from pegboard.agent.guards import guard
    from pegboard.agent.middleware import BoardMiddleware

__all__ = ["Agent", "BoardMiddleware", "create_agent", "guard"]


def __getattr__(name: str) -> Any:
    # Not at import, so that the command line can begin loading a model while LangGraph is still to be imported.
    if name in __all__:
        return getattr(import_module(f"pegboard.agent.{'guards' if name == 'guard' else 'graph'}"), name)
    raise AttributeError(f"module 'pegboard.agent' has no attribute {name!r}")
