"""What a call gives back."""

import json
import re
from base64 import b64decode, b64encode
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from pegboard.tools.tool import Json

_TEXT_TYPE = re.compile(r"text/|application/(.+\+)?(json|xml|yaml)")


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
        parts = [_block_text(block) for block in self.content]
        # Servers repeat structured content as text, so it is added only where there is no text.
        if self.data is not None and not any(_own_text(block).strip() for block in self.content):
            binary = {payload for block in self.content if (payload := _payload(block))}
            parts.append(json.dumps(_without(self.data, binary), ensure_ascii=False, default=str))
        return "\n".join(filter(None, parts))


def to_result(value: Any) -> ToolResult:
    """What a function returned, as a result: text as it is, and anything else as JSON with its data."""
    if isinstance(value, ToolResult):
        return value
    if type(value) is str:
        return ToolResult.of(value)
    if value is None:
        return ToolResult()
    if isinstance(value, bytes | bytearray):
        blob = {"uri": "bytes:", "mimeType": "application/octet-stream", "blob": b64encode(value).decode()}
        return ToolResult([{"type": "resource", "resource": blob}])
    from pydantic_core import to_json

    try:
        data = json.loads(to_json(value, inf_nan_mode="strings", fallback=_plain))
    except ValueError:
        return ToolResult.of(str(value))
    return ToolResult.of(data) if isinstance(data, str) else ToolResult.of(json.dumps(data, ensure_ascii=False), data)


def with_note(result: ToolResult, note: str, *, first: bool = False) -> ToolResult:
    """Structured content that stands alone becomes text too, or the note would hide it."""
    own, added = result.content or ToolResult.of(result.text).content, ToolResult.of(note).content
    return replace(result, content=[*added, *own] if first else [*own, *added])


def _plain(value: Any) -> Any:
    # NumPy's arrays and numbers
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _block_text(block: Json) -> str:
    """One block in words."""
    kind = block.get("type")
    if kind == "text":
        return _own_text(block)
    if kind == "resource_link":
        link = " ".join(filter(None, [block.get("title") or block.get("name"), _address(block)]))
        return f"[link: {', '.join(filter(None, [link, block.get('mimeType'), block.get('description')]))}]"
    holder = block.get("resource") or block
    if text := _own_text(block):
        return f"[resource: {_address(holder)}]\n{text}"
    size = len(_payload(block).rstrip("=")) * 3 // 4
    amount = f"{size} bytes" if size < 1000 else f"{size / 1000:,.0f} KB"
    return f"[{kind}: {', '.join(filter(None, [_address(holder), holder.get('mimeType'), amount]))}]"


def _own_text(block: Json) -> str:
    holder = block.get("resource") or block
    if "blob" in holder and _TEXT_TYPE.match(holder.get("mimeType") or ""):
        with suppress(ValueError):
            return b64decode(holder["blob"], validate=True).decode()
    return str(holder.get("text") or "")


def _payload(block: Json) -> str:
    payload = block.get("data") or (block.get("resource") or {}).get("blob")
    return payload if isinstance(payload, str) else ""


def _address(holder: Json) -> str:
    uri = str(holder.get("uri") or "")
    return uri.partition(",")[0] if uri.startswith("data:") else uri


def _without(data: Any, binary: set[str]) -> Any:
    """Structured content, less its copies of binary blocks."""
    if binary and isinstance(data, dict):
        return {key: _without(value, binary) for key, value in data.items()}
    if binary and isinstance(data, list):
        return [_without(item, binary) for item in data]
    return "[binary]" if isinstance(data, str) and data in binary else data
