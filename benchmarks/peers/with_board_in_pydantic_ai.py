"""A board in pydantic-ai, through its adapter."""

from contextlib import asynccontextmanager

from pydantic_ai import Agent, UsageLimits
from with_pegboard import ready_board

from pegboard.adapters.pydantic_ai import BoardToolset


@asynccontextmanager
async def agent(servers, best, **options):
    async with ready_board(servers, **options) as board:
        runner = Agent("openai-chat:scripted", toolsets=[BoardToolset(board)])

        async def ask(question):
            return (await runner.run(question, usage_limits=UsageLimits(request_limit=100))).output

        yield ask
