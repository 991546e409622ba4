"""Short ways to drive an agent and read its transcript."""

import asyncio
import sys
from pathlib import Path

import langchain.agents
from langgraph.types import Command

from pegboard import BoardMiddleware

DESK = {"command": sys.executable, "args": [str(Path(__file__).with_name("desk.py"))]}
APPROVE = {"type": "approve"}


def langchains_agent(model, board, *, middleware=(), **options):
    """LangChain's own agent with the middleware, from the arguments that Pegboard's `create_agent` takes."""
    ours = {name: options.pop(name) for name in list(options) if name.startswith("max_") or name == "pause"}
    return langchain.agents.create_agent(model, middleware=[*middleware, BoardMiddleware(board, **ours)], **options)


def thread(id="t"):
    return {"configurable": {"thread_id": id}}


def resume(*decisions):
    return Command(resume={"decisions": list(decisions)})


def invoke_sync(agent, start, *arguments, **options):
    return agent.invoke({"messages": start} if isinstance(start, str) else start, *arguments, **options)


def invoke_async(agent, start, *arguments, **options):
    return asyncio.run(agent.ainvoke({"messages": start} if isinstance(start, str) else start, *arguments, **options))


def results(state):
    return [message for message in state["messages"] if message.type == "tool"]


def texts(state):
    return [message.text for message in results(state)]


def statuses(state):
    return [message.status for message in results(state)]


def answer(state):
    return state["messages"][-1].text


def asked(state):
    """The requests of the one interrupt that a run ended on."""
    [interrupt] = state["__interrupt__"]
    return interrupt.value["action_requests"]


def lines(path):
    return path.read_text().splitlines() if path.exists() else []
