"""Tools and results as plain data: names, schemas, arguments and formats."""

from pegboard.tools.context import ToolContext
from pegboard.tools.result import ToolResult
from pegboard.tools.tool import Json, Tool, ToolFormat

__all__ = ["Json", "Tool", "ToolContext", "ToolFormat", "ToolResult"]
