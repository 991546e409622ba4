"""Finds the tools that a request needs."""

from collections.abc import Sequence

from pegboard.search.words import spell_out
from pegboard.tools.tool import Tool


class ToolIndex:
    def __init__(self, tools: Sequence[Tool]) -> None:
        from pegboard.search.index import Index  # NumPy is slow to import.

        self._tools = list(tools)
        texts = [f"{spell_out(tool.name)}: {tool.description}" for tool in tools]
        self._index = Index(list(zip(texts, texts, strict=True))) if tools else None

    def search(self, query: str, limit: int = 5, *, wait: bool) -> list[Tool]:
        return [self._tools[i] for i in self._index.rank(query, limit, wait=wait)] if self._index else []
