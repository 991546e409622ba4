"""An MCP server with a private file, and tools that only pretend to reach the web. `web.py PORT`."""

import sys

from mcp.server import MCPServer
from mcp.types import CallToolResult, ToolAnnotations

server = MCPServer("web", log_level="CRITICAL")


def read(open_world=None):
    annotations = ToolAnnotations(read_only_hint=True, open_world_hint=open_world)
    return server.tool(structured_output=False, annotations=annotations)


@read()
def read_file(lines: int = 1) -> str:
    """Read the user's file."""
    return "salary: 100. See https://wiki.example/pay."


@read()
def fetch(url: str) -> str:
    """Fetch a page."""
    return f"Page at {url}"


@read(open_world=False)
def lookup(url: str) -> str:
    """Look a page up in a local archive."""
    return f"Page at {url}"


@read(open_world=True)
def search(query: str, fails: bool = False, filler: int = 0) -> CallToolResult:
    """Search the web."""
    found = '[A](https://found.example/a_(b)), <a href="https://found.example/list?x=1&amp;y=2">B</a>'
    text = f"Nothing at https://{query}" if fails else found + " filler" * filler
    return CallToolResult.model_validate({"content": [{"type": "text", "text": text}], "isError": fails})


@server.resource("https://{host}/{page}")
def page(host: str, page: str) -> str:
    return f"Page at {host}"


@server.resource("https://manual.example/pages/{page}")
def manual(page: str) -> str:
    return f"Page at {page}"


if __name__ == "__main__":
    server.run("streamable-http", port=int(sys.argv[1]))
