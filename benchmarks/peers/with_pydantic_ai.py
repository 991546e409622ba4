"""pydantic-ai. At its best the servers start side by side and are held open, names carry their server's, and a tool's
failure goes to the model without counting as a retry."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext

from fastmcp.client.transports import StdioTransport
from pydantic_ai import Agent, UsageLimits
from pydantic_ai.mcp import MCPToolset


def toolset(entry, **options):
    return MCPToolset(entry.get("url") or StdioTransport(**entry), **options)


@asynccontextmanager
async def agent(servers, best, *, search=False, responses=False, **_):
    # Five Python servers on two cores can need more than its default of 5 s to answer the greeting.
    options = {"init_timeout": 60, "tool_error_behavior": "failed"}
    toolsets = [toolset(entry, **options).prefixed(name) if best else toolset(entry) for name, entry in servers.items()]
    if search:
        toolsets = [each.defer_loading() for each in toolsets]
    runner = Agent("openai-responses:scripted" if responses else "openai-chat:scripted", toolsets=toolsets)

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
