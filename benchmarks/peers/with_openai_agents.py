"""openai-agents. At its best tool lists are cached, a manager starts servers side by side and drops those that fail,
names carry their server's, and structured content is used."""

from contextlib import AsyncExitStack, asynccontextmanager

from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, Runner, set_tracing_disabled
from agents.mcp import MCPServerManager, MCPServerStdio, MCPServerStreamableHttp
from openai import AsyncOpenAI

set_tracing_disabled(True)


def connection(name, entry, best):
    kind = MCPServerStreamableHttp if "url" in entry else MCPServerStdio
    # Five Python servers on two cores can need more than its default of 5 s to answer the greeting.
    options = {"cache_tools_list": True, "use_structured_content": True, "client_session_timeout_seconds": 60}
    return kind(entry, name=name, **(options if best else {}))


@asynccontextmanager
async def agent(servers, best, *, responses=False, **_):
    connections = [connection(name, entry, best) for name, entry in servers.items()]
    async with AsyncExitStack() as stack:
        if best:
            manager = MCPServerManager(connections, connect_in_parallel=True, connect_timeout_seconds=60)
            connections = (await stack.enter_async_context(manager)).active_servers
        else:
            connections = [await stack.enter_async_context(each) for each in connections]
        runner = Agent(
            name="agent",
            model=(OpenAIResponsesModel if responses else OpenAIChatCompletionsModel)("scripted", AsyncOpenAI()),
            mcp_servers=connections,
            mcp_config={"include_server_in_tool_names": best and len(servers) > 1},
        )

        async def ask(question):
            return (await Runner.run(runner, question, max_turns=100)).final_output

        yield ask


@asynccontextmanager
async def client(server, best):
    async with connection("math", server, best) as tools:

        async def add(a, b):
            return (await tools.call_tool("add", {"a": a, "b": b})).content[0].text

        yield add
