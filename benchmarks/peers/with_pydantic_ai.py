"""pydantic-ai. At its best the servers start side by side and are held open, and names carry their server's."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext

from fastmcp.client.transports import StdioTransport
from pydantic_ai import Agent, UsageLimits
from pydantic_ai.mcp import MCPToolset


def toolset(entry):
    return MCPToolset(entry.get("url") or StdioTransport(**entry))


@asynccontextmanager
async def agent(servers, best, *, search=False, **_):
    toolsets = [toolset(entry).prefixed(name) if best else toolset(entry) for name, entry in servers.items()]
    if search:
        toolsets = [each.defer_loading() for each in toolsets]
    runner = Agent("openai-chat:scripted", toolsets=toolsets)

    async def ask(question):
        # Its default of 50 requests would end the longest run one short.
        return (await runner.run(question, usage_limits=UsageLimits(request_limit=100))).output

    async with AsyncExitStack() as stack:
        if best:
            await asyncio.gather(*map(stack.enter_async_context, toolsets))
            await stack.enter_async_context(runner)
        yield ask


@asynccontextmanager
async def client(server, best):
    tools = toolset(server)

    async def add(a, b):
        return str(await tools.direct_call_tool("add", {"a": a, "b": b}))

    async with tools if best else nullcontext():
        yield add
