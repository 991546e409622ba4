"""A board in a plain loop on OpenAI's SDK, through a `Toolset`."""

from contextlib import asynccontextmanager

from openai import AsyncOpenAI
from with_pegboard import ready_board


@asynccontextmanager
async def agent(servers, best, **options):
    async with ready_board(servers, **options) as board, AsyncOpenAI() as client:

        async def ask(question):
            tools = board.for_model("openai")
            prompt = await tools.ainstructions(question)
            messages = [{"role": "system", "content": prompt}, {"role": "user", "content": question}]
            while True:
                definitions = await tools.adefinitions()
                reply = await client.chat.completions.create(model="scripted", messages=messages, tools=definitions)
                messages.append(reply.choices[0].message)
                if not (results := await tools.arun(messages)):
                    return reply.choices[0].message.content
                messages += results

        yield ask
