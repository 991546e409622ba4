"""The `docs` toolkit: a search over a folder of Markdown and text."""

import os
from pathlib import Path
from typing import Annotated

from mcp.server import MCPServer
from pydantic import BaseModel, Field

from pegboard.search.folder import FolderIndex
from pegboard.toolkits.serving import Result, ToolkitError, make_server

_MAX_UNREAD = 5


class Passage(BaseModel):
    file: str
    line: int
    end_line: int
    heading: str
    text: str


class Passages(Result):
    passages: list[Passage]
    notes: list[str]

    def as_text(self) -> str:
        found = [
            f"{each.file}:{each.line}" + (f" ({each.heading})" if each.heading else "") + f"\n{each.text}"
            for each in self.passages
        ]
        return "\n\n".join([*(found or ["No passage matches."]), *self.notes])


def build(folder: Path) -> MCPServer:
    """Build the `docs` server for a folder."""
    index = FolderIndex(folder)

    def search_docs(
        query: Annotated[str, Field(description="A question, or the words to look for.")],
        max_results: Annotated[int, Field(ge=1, le=50)] = 5,
    ) -> Passages:
        """Search the user's documents, notes and manuals. Gives the best passages, each with its file and line."""
        if not query.strip():
            raise ToolkitError("The query is empty. Give a question, or the words to look for.")
        found = index.search(query, max_results)
        notes = [f"{_printable(name)} was not searched: {reason}." for name, reason in found.unread.items()]
        if len(notes) > _MAX_UNREAD:
            notes[_MAX_UNREAD:] = [f"Nor were {len(notes) - _MAX_UNREAD} other files."]
        passages = [Passage(file=_printable(name), **vars(passage)) for name, passage in found.passages]
        return Passages(passages=passages, notes=notes)

    return make_server("docs", search_docs)


def _printable(name: str) -> str:
    """Replace the bytes in a file's name that JSON cannot carry."""
    return os.fsencode(name).decode(errors="replace")
