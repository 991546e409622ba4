"""`ToolResult`, and how its content is turned into text."""

import json
import re
from base64 import b64decode, b64encode
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from pegboard._text import each_string
from pegboard.tools.structured import BINARY, adds_to, repeats, without_binary
from pegboard.tools.tool import Json

RESULT_ID = re.compile(r"result_[0-9a-f]{12}")
"""The id of a stored result, which a model may pass in place of its content."""
TEXT_IS_COMPLETE = "pegboard/textIsComplete"
"""True in a result's `meta` where its data is meant for programs, and a model should read only its text."""

_NOTE = "pegboard/note"
_TEXT_TYPE = re.compile(r"text/|application/(.+\+)?(json|xml|yaml)")


@dataclass(frozen=True)
class ToolResult:
    """The result of a tool call, whether it succeeded or failed."""

    content: list[Json] = field(default_factory=list)
    """Blocks in MCP's wire form, such as `{"type": "text", "text": "hello"}`."""
    data: Any = None
    """Structured content, where the tool gave any."""
    is_error: bool = False
    """Whether the call failed. If so, `text` says why."""
    meta: Json | None = field(default=None, repr=False)
    """The result's `_meta`: data from the server that is for programs, and is not shown to a model."""
    notes: tuple[str, ...] = ()
    """What Pegboard has to say about the call, such as that the server was restarted."""

    @classmethod
    def of(cls, text: str, data: Any = None) -> Self:
        """Return a successful result with this text, and optionally with structured `data`."""
        return cls([{"type": "text", "text": text}], data)

    @classmethod
    def error(cls, text: str) -> Self:
        """Return a failed result with this message."""
        return cls([{"type": "text", "text": text}], is_error=True)

    @classmethod
    def from_wire(cls, wire: Json) -> Self:
        """Build a result from an MCP `CallToolResult` in JSON form. This is the inverse of `to_wire`."""
        blocks = wire.get("content", [])
        content = [block for block in blocks if not _is_note(block)]
        notes = tuple(_own_text(block) for block in blocks if _is_note(block))
        return cls(content, wire.get("structuredContent"), wire.get("isError", False), wire.get("_meta"), notes)

    def to_wire(self) -> Json:
        """Return the result as an MCP `CallToolResult` in JSON form. Each note becomes a marked text block."""
        content = self.content
        if self.notes:
            # A host that finds any text reads only that, so structured content that stands alone becomes text too.
            own = content or ([] if self.data is None else ToolResult.of(self.body).content)
            content = [*own, *({"type": "text", "text": note, "_meta": {_NOTE: True}} for note in self.notes)]
        wire = {"content": content, "structuredContent": self.data, "isError": self.is_error, "_meta": self.meta}
        return {key: value for key, value in wire.items() if value is not None}

    @cached_property
    def text(self) -> str:
        """The whole result as text, with the notes last. A binary block is described, and its bytes left out."""
        # Servers repeat structured content as text, so it is added only where there is no text.
        return self._as_text(None if self._texts else data_without_copies(self))

    @cached_property
    def model_text(self) -> str:
        """The text that a model is given: `text`, with the structured content if that holds a value the text lacks."""
        complete = self.meta and self.meta.get(TEXT_IS_COMPLETE)
        if self.data is None or (self._texts and (complete or repeats(self.data, self._texts))):
            return self.text
        data = without_binary(data_without_copies(self))
        stands_alone = not (self._texts or binary_blocks(self))
        return self._as_text(data if stands_alone or adds_to(data, self._texts, self.content) else None)

    @cached_property
    def body(self) -> str:
        """The tool's own text, or else its data as JSON. It has no labels or notes, so it can be parsed or saved."""
        if self.data is not None and not self._texts:
            return as_json(self.data)
        parts = [_block_text(block) if _is_link(block) else _own_text(block) for block in self.content]
        return "\n".join(filter(None, parts) if any(parts) else filter(None, map(_block_text, self.content)))

    @cached_property
    def _texts(self) -> list[str]:
        return [text for text in map(_own_text, self.content) if text and not text.isspace()]

    def _as_text(self, data: Any) -> str:
        parts = [*map(_block_text, self.content), "" if data is None else as_json(data), *self.notes]
        return "\n".join(filter(None, parts))


def to_result(value: Any) -> ToolResult:
    """Convert a function's return value. Text stays text, bytes become a blob, and anything else becomes JSON."""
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
    """Return a copy of a result with one more note, placed last unless `first` is set."""
    return replace(result, notes=(note, *result.notes) if first else (*result.notes, note))


def binary_blocks(result: ToolResult) -> list[Json]:
    """Return the blocks of a result that hold bytes and not text, such as images."""
    return [block for block in result.content if _payload(block) and not _own_text(block)]


def data_without_copies(result: ToolResult) -> Any:
    """Return a result's structured content, with "[binary]" in place of each copy of a binary block."""
    payloads = set(filter(None, map(_payload, result.content))) if result.data is not None else None
    return each_string(result.data, lambda text: BINARY if text in payloads else text) if payloads else result.data


def as_json(data: Any) -> str:
    """Serialize data as JSON, keeping non-ASCII text readable and using `str` for unknown types."""
    return json.dumps(data, ensure_ascii=False, default=str)


def _is_note(block: Json) -> bool:
    return _NOTE in (block.get("_meta") or ())


def _is_link(block: Json) -> bool:
    return block.get("type") == "resource_link"


def _plain(value: Any) -> Any:
    # NumPy's arrays and numbers
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _block_text(block: Json) -> str:
    """One block in words."""
    kind = block.get("type")
    if kind == "text":
        return _own_text(block)
    if _is_link(block):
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
