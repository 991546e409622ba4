"""Keeps notes in the file that NOTES names."""

import os
from pathlib import Path

from mcp.server import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("notes")
notes = Path(os.environ["NOTES"])


@server.tool()
def add_note(text: str) -> str:
    """Save a note."""
    with notes.open("a", encoding="utf-8") as file:
        print(text, file=file)
    return "Saved."


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def read_notes() -> str:
    """Read all notes."""
    return notes.read_text(encoding="utf-8") if notes.exists() else "No notes yet."


server.run()
