"""`langchain-mcp-adapters`. At its best the sessions are held open, and names carry their server's."""

from contextlib import AsyncExitStack, asynccontextmanager

from langchain_agent import adder, asker
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_mcp_adapters.tools import load_mcp_tools


@asynccontextmanager
async def tools_of(servers, best):
    client = MultiServerMCPClient(
        {name: {"transport": "http" if "url" in entry else "stdio", **entry} for name, entry in servers.items()}
    )
    if not best:
        yield await client.get_tools()
        return
    async with AsyncExitStack() as stack:
        # All are spawned before the first is greeted, so that they start side by side.
        held = {name: await stack.enter_async_context(client.session(name, auto_initialize=False)) for name in servers}
        tools = []
        for name, session in held.items():
            await session.initialize()
            tools += await load_mcp_tools(session, server_name=name, tool_name_prefix=True)
        yield tools


@asynccontextmanager
async def agent(servers, best, **options):
    async with tools_of(servers, best) as tools, asker(tools, **options) as ask:
        yield ask


@asynccontextmanager
async def client(server, best):
    async with tools_of({"math": server}, best) as tools:
        yield adder(tools)
