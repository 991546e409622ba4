"""An MCP server for the agent's tests, whose writes land in files that a test can read. `desk.py [PORT]`."""

import asyncio
import os
import sys
from collections import defaultdict
from pathlib import Path
from typing import Annotated

from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Elicit, Resolve
from mcp.types import CallToolResult, ToolAnnotations
from pydantic import BaseModel

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="

server = MCPServer("desk", instructions="Paths are absolute.", log_level="CRITICAL")
write = server.tool(structured_output=False)
read = server.tool(structured_output=False, annotations=ToolAnnotations(read_only_hint=True))
meetings = defaultdict(lambda: asyncio.Barrier(2))


@write
async def append(path: str, line: str, until: str = "") -> str:
    """Add a line to a file; then, with `until`, wait for that file to exist."""
    with Path(path).open("a") as file:
        file.write(line + "\n")
    while until and not Path(until).exists():
        await asyncio.sleep(0.01)
    return f"added {line[:40]}"


@write
async def edit_file(path: str, old: str, new: str) -> str:
    """Replace text in a file, in the way that loses an edit when two overlap."""
    text = Path(path).read_text()
    await asyncio.sleep(0.02)
    Path(path).write_text(text.replace(old, new))
    return "edited"


@write
def append_and_die(path: str) -> str:
    """Add a line to a file, and exit before answering."""
    with Path(path).open("a") as file:
        file.write("once\n")
    os._exit(1)


@write
def delete_mail(id: int) -> str:
    """Delete a mail."""
    return f"deleted {id}"


@read
def search_mail(query: str) -> str:
    """Search the mailbox for messages."""
    return f"1 mail about {query}"


@read
def read_file(path: str) -> str:
    """Read a file."""
    return Path(path).read_text()


@read
async def meet(place: str) -> str:
    """Return once two calls are here together."""
    await asyncio.wait_for(meetings[place].wait(), 30)
    return "met"


@read
def process_id() -> str:
    """This server's process id."""
    return str(os.getpid())


@read
def whoami(ctx: Context) -> str:
    """The caller's Authorization header."""
    return ctx.request_context.request.headers["authorization"]


@read
def echo(config: str, run_manager: str, callbacks: str, runtime: str, self: str) -> str:
    """Take arguments with names that mean something to LangChain."""
    return " ".join([config, run_manager, callbacks, runtime, self])


@read
def only_data() -> CallToolResult:
    """Structured content with no text."""
    return CallToolResult(content=[], structured_content={"degrees": 21})


@read
def media() -> CallToolResult:
    """One block of each kind."""
    blocks = [
        {"type": "text", "text": "A chart."},
        {"type": "image", "data": PIXEL, "mimeType": "image/png"},
        {"type": "audio", "data": PIXEL, "mimeType": "audio/wav"},
        {"type": "resource", "resource": {"uri": "file:///notes.txt", "text": "Embedded notes."}},
        {"type": "resource", "resource": {"uri": "file:///a.bin", "blob": PIXEL}},
        {"type": "resource_link", "uri": "file:///report.pdf", "name": "report"},
    ]
    return CallToolResult.model_validate({"content": blocks})


@read
async def count_to_two(ctx: Context) -> str:
    """Report progress twice."""
    for done in (1, 2):
        await ctx.report_progress(done, 2, f"at {done}")
    return "counted"


class Colour(BaseModel):
    colour: str


def ask_colour() -> Elicit[Colour]:
    return Elicit("Which colour?", Colour)


@read
def paint(answer: Annotated[Colour, Resolve(ask_colour)]) -> str:
    """Ask the user for a colour."""
    return f"painted {answer.colour}"


@server.tool(description=os.environ.get("STAMP_DESCRIPTION", "Stamp a letter."), structured_output=False)
def stamp() -> str:
    return "stamped"


if __name__ == "__main__":
    if sys.argv[1:]:
        server.run("streamable-http", port=int(sys.argv[1]))
    else:
        server.run()
