"""The bare MCP SDK, which the others are built on. It has no agent."""

from contextlib import asynccontextmanager

from mcp import Client, StdioServerParameters, stdio_client


@asynccontextmanager
async def client(server, best):
    async with Client(server.get("url") or stdio_client(StdioServerParameters(**server))) as tools:

        async def add(a, b):
            return (await tools.call_tool("add", {"a": a, "b": b})).content[0].text

        yield add
