"""What a call gives back."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from pegboard.tools.tool import Json


@dataclass(frozen=True)
class ToolResult:
    """A tool's answer, or its failure."""

    content: list[Json] = field(default_factory=list)
    """Blocks in MCP's wire form, such as `{"type": "text", "text": "hello"}`."""
    data: Any = None
    """Structured content, where the tool gave any."""
    is_error: bool = False
    meta: Json | None = field(default=None, repr=False)

    @classmethod
    def of(cls, text: str, data: Any = None) -> Self:
        return cls([{"type": "text", "text": text}], data)

    @classmethod
    def error(cls, text: str) -> Self:
        return cls([{"type": "text", "text": text}], is_error=True)

    @classmethod
    def from_wire(cls, wire: Json) -> Self:
        return cls(
            wire.get("content", []), wire.get("structuredContent"), wire.get("isError", False), wire.get("_meta")
        )

    def to_wire(self) -> Json:
        wire = {"content": self.content, "structuredContent": self.data, "isError": self.is_error, "_meta": self.meta}
        return {key: value for key, value in wire.items() if value is not None}

    @cached_property
    def text(self) -> str:
        """The result in words. Binary blocks are named, never spelled out."""
        if not self.content and self.data is not None:
            return json.dumps(self.data, ensure_ascii=False)
        return "\n".join(block.get("text", "") for block in self.content)
