"""Give an LLM agent its tools: functions and MCP servers on one board."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pegboard.agent import BoardMiddleware, create_agent, guard
    from pegboard.board import ApprovalRequest, Board, Decision
    from pegboard.errors import ConfigError, PegboardError, UnknownToolError
    from pegboard.tools import Tool, ToolFormat, ToolResult

__version__ = "0.1.0"

__all__ = [
    "ApprovalRequest",
    "Board",
    "BoardMiddleware",
    "ConfigError",
    "Decision",
    "PegboardError",
    "Tool",
    "ToolFormat",
    "ToolResult",
    "UnknownToolError",
    "create_agent",
    "guard",
]


def __getattr__(name: str) -> Any:
    # Lightest first, so that LangChain is imported only for the names that need it.
    if name in __all__:
        for package in ("errors", "tools", "board", "agent"):
            module = import_module(f"pegboard.{package}")
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module 'pegboard' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
