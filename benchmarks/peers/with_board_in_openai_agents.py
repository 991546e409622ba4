"""A board in openai-agents, through its adapter."""

from contextlib import asynccontextmanager

from agents import Agent, OpenAIChatCompletionsModel, Runner
from openai import AsyncOpenAI
from with_pegboard import ready_board

from pegboard.adapters.openai_agents import BoardServer


@asynccontextmanager
async def agent(servers, best, **options):
    async with ready_board(servers, **options) as board:
        server, model = BoardServer(board), OpenAIChatCompletionsModel("scripted", AsyncOpenAI())
        runner = Agent(name="agent", model=model, instructions=server.instructions(), mcp_servers=[server])

        async def ask(question):
            return (await Runner.run(runner, question, max_turns=100)).final_output

        yield ask
