"""Pegboard, with its default settings unless a row names another."""

from contextlib import asynccontextmanager
from uuid import uuid4

import pegboard


@asynccontextmanager
async def ready_board(servers, *, database=None, show_all=False, search=False, writes=False):
    limits = {"max_tools": 1000, "max_tool_tokens": 1_000_000} if show_all else {}
    async with pegboard.Board(servers, store=database, allow=["*"] if writes else [], **limits) as board:
        await board.alist_tools()  # A run would go on without a server that is slow to start.
        if any(tool["function"]["name"] == "search_tools" for tool in await board.for_model().adefinitions()):
            await board.asearch_tools("warm")  # Until the tools are embedded, suggestions are cheaper than usual.
        yield board


@asynccontextmanager
async def agent(servers, best, *, database=None, responses=False, **options):
    async with ready_board(servers, database=database, **options) as board:
        model = "openai-responses:scripted" if responses else "openai:scripted"
        graph = pegboard.create_agent(model, board, checkpointer=True if database else None)

        async def ask(question):
            config = {"configurable": {"thread_id": uuid4().hex}} if database else None
            return (await graph.ainvoke({"messages": question}, config))["messages"][-1].text

        yield ask


@asynccontextmanager
async def client(server, best):
    async with pegboard.Board({"math": server}) as board:

        async def add(a, b):
            return (await board.acall_tool("math__add", {"a": a, "b": b})).text

        yield add
