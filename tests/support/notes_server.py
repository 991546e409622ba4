"""A small MCP server on a text file, for tests of the board and the command line.

python notes_server.py FILE [DESCRIPTION OF append]
"""

import os
import sys
from pathlib import Path


def entry(path, *extra, **keys):
    return {"command": sys.executable, "args": [__file__, str(path), *extra], **keys}


def build(path, description="Append a line to the notes."):
    from mcp.server import MCPServer
    from mcp.server.mcpserver import Context
    from mcp_types import ToolAnnotations

    server = MCPServer("notes", instructions="Keep each note to one line.", log_level="ERROR")
    reads = server.tool(annotations=ToolAnnotations(read_only_hint=True))

    @server.tool(description=description)
    def append(line: str) -> str:
        with path.open("a") as file:
            file.write(line + "\n")
        return "Saved."

    @server.tool()
    def append_and_die(line: str) -> str:
        """Append a line, and exit before answering."""
        append(line)
        os._exit(3)

    @reads
    def read() -> str:
        """Read the notes."""
        return path.read_text() if path.exists() else "There are no notes."

    @reads
    def variable(name: str) -> str:
        """Give an environment variable."""
        return os.environ.get(name, "unset")

    @reads
    async def count(to: int, context: Context) -> str:
        """Count, reporting progress."""
        for number in range(1, to + 1):
            await context.report_progress(number, to)
        return "Counted."

    @server.resource("notes://line/{number}")
    def line(number: int) -> str:
        return path.read_text().splitlines()[number - 1]

    @server.resource("notes://about", description="What these notes are.")
    def about() -> str:
        return "A file of notes."

    @server.prompt()
    def review(topic: str) -> str:
        """Review the notes."""
        return f"Review my notes on {topic}."

    return server


if __name__ == "__main__":
    with Path(sys.argv[1] + ".starts").open("a") as starts:
        starts.write(f"{os.getpid()}\n")
    build(Path(sys.argv[1]), *sys.argv[2:]).run()
