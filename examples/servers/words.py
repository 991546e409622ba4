"""A second server with no annotations."""

from mcp.server import MCPServer

server = MCPServer("words")


@server.tool()
def reverse(text: str) -> str:
    """Reverse a string."""
    return text[::-1]


server.run()
