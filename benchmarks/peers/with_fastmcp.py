"""FastMCP's client. It has no agent. At its best results are left as the protocol gives them."""

from contextlib import asynccontextmanager

from fastmcp import Client


@asynccontextmanager
async def client(server, best):
    async with Client({"mcpServers": {"math": server}}) as tools:
        call = tools.call_tool_mcp if best else tools.call_tool

        async def add(a, b):
            return (await call("add", {"a": a, "b": b})).content[0].text

        yield add
