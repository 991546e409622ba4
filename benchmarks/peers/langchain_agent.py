"""LangChain's agent, which takes its tools from either of LangChain's two MCP packages."""

from contextlib import AsyncExitStack, asynccontextmanager
from uuid import uuid4

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI


@asynccontextmanager
async def asker(tools, *, database=None, search=False, responses=False, **_):
    async with AsyncExitStack() as stack:
        saver, middleware, options = None, [], {}
        if database:
            from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

            saver = await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(database))
            options = {"durability": "sync"}
        if search:
            from langchain.agents.middleware import ToolSearchMiddleware

            middleware = [ToolSearchMiddleware(searchable_tools=tools)]
        model = ChatOpenAI(model="scripted", use_responses_api=responses)
        graph = create_agent(model, tools, checkpointer=saver, middleware=middleware)

        async def ask(question):
            config = {"configurable": {"thread_id": uuid4().hex}} if database else None
            return (await graph.ainvoke({"messages": question}, config, **options))["messages"][-1].text

        yield ask


def adder(tools):
    [tool] = [tool for tool in tools if tool.name.endswith("add")]

    async def add(a, b):
        return (await tool.ainvoke({"a": a, "b": b}))[0]["text"]

    return add
