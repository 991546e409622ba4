"""Finding things on this machine: tools on a board, passages in files, facts in a large result."""

from pegboard.search.tools import ToolIndex

__all__ = ["ToolIndex"]
