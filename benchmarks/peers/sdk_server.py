"""A server as most people write one in Python, with two read-only tools: `python sdk_server.py SUBJECT`."""

import sys

from mcp.server.mcpserver import MCPServer

subject = sys.argv[1]
server = MCPServer(subject, log_level="WARNING")
tool = server.tool
READS = {"readOnlyHint": True}

if subject == "math":

    @tool(annotations=READS)
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    @tool(annotations=READS)
    def multiply(a: int, b: int) -> int:
        """Multiply two numbers."""
        return a * b

else:

    @tool(f"find_{subject}", description=f"Find the {subject} that match some words.", annotations=READS)
    def find(words: str, limit: int = 10) -> list[str]:
        return []

    @tool(f"count_{subject}", description=f"Say how many {subject} there are.", annotations=READS)
    def count() -> int:
        return 0


server.run()
