"""An MCP server as tutorials write them: its tools carry no annotations."""

from mcp.server import MCPServer

server = MCPServer("arithmetic")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


server.run()
