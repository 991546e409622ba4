"""One tool, as every layer sees it."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

Json = dict[str, Any]


class ToolFormat(StrEnum):
    """The forms that `Board.list_tools` gives."""

    LANGCHAIN = "langchain"
    OPENAI = "openai"
    OPENAI_RESPONSES = "openai-responses"
    ANTHROPIC = "anthropic"
    MCP = "mcp"


@dataclass(frozen=True, kw_only=True)
class Tool:
    """A tool on a board. The board keeps one object while a definition is unchanged, so derived forms are cached."""

    name: str
    """The name on the board, which every provider accepts."""
    server: str | None = None
    """The server or toolkit that it comes from; None for a function."""
    remote_name: str
    """The name that its server knows it by."""
    description: str = ""
    """What the tool does, in its author's words."""
    input_schema: Json = field(default_factory=lambda: {"type": "object"}, repr=False, hash=False)
    """The JSON Schema of its arguments, as its server gave it."""
    read_only: bool = False
    """Whether the tool changes nothing, so that a model may call it without approval and in a script."""
    definition: Json = field(default_factory=dict, repr=False, hash=False)
    """All that its server said of it, in MCP's wire form: title, annotations, output schema and the rest."""
