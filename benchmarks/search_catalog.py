"""An MCP server that lists a range of the tools in a file, as a gateway would. They cannot be called."""

import json
import sys
from pathlib import Path

import anyio
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp_types import ListToolsResult, Tool

PAGE = 1000


async def main() -> None:
    tools = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))[int(sys.argv[2]) : int(sys.argv[3])]

    async def list_tools(context, params):
        start = int(params.cursor or 0) if params else 0
        page = [Tool.model_validate(tool) for tool in tools[start : start + PAGE]]
        return ListToolsResult(tools=page, next_cursor=str(start + PAGE) if start + PAGE < len(tools) else None)

    server = Server("catalog", on_list_tools=list_tools)
    async with stdio_server() as (read, write):
        await server.run(read, write, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(main)
