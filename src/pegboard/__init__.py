"""Give an LLM agent its tools: functions and MCP servers on one board."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

__all__ = [
    "Agent",
    "ApprovalRequest",
    "Board",
    "BoardMiddleware",
    "ConfigError",
    "Decision",
    "PegboardError",
    "Question",
    "ServerConfig",
    "ServerStatus",
    "Tool",
    "ToolContext",
    "ToolFormat",
    "ToolResult",
    "Toolset",
    "UnknownToolError",
    "create_agent",
    "guard",
]

if TYPE_CHECKING:
    from pegboard.agent import Agent, BoardMiddleware, create_agent, guard
    from pegboard.board import ApprovalRequest, Board, Decision, Question, ServerStatus, Toolset
    from pegboard.config.entry_types import ServerConfig
    from pegboard.errors import ConfigError, PegboardError, UnknownToolError
    from pegboard.tools import Tool, ToolContext, ToolFormat, ToolResult
else:
    # Hidden from type checkers, which accept any name from a module that has a `__getattr__`.
    def __getattr__(name):
        if name in __all__:
            # The lightest module comes first, so that LangChain is imported only for the names that need it.
            for path in ("errors", "tools", "config.entry_types", "board", "agent"):
                module = import_module(f"pegboard.{path}")
                if hasattr(module, name):
                    return getattr(module, name)
        raise AttributeError(f"module 'pegboard' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
