"""`langchain.mcp`. At its best the connections are held open, and several servers are a group with no proxy."""

from contextlib import asynccontextmanager, nullcontext

from fastmcp.client.group import ClientGroup
from langchain.mcp import MCPAdapter
from langchain_agent import adder, asker


@asynccontextmanager
async def tools_of(servers, best):
    config = {"mcpServers": servers}
    adapter = MCPAdapter(ClientGroup.from_config(config) if best and len(servers) > 1 else config)
    async with adapter if best else nullcontext():
        yield await adapter.list_tools()


@asynccontextmanager
async def agent(servers, best, **options):
    async with tools_of(servers, best) as tools, asker(tools, **options) as ask:
        yield ask


@asynccontextmanager
async def client(server, best):
    async with tools_of({"math": server}, best) as tools:
        yield adder(tools)
