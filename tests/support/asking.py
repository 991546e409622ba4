"""The four ways to ask an agent, for tests that must hold in each."""

import asyncio

import pytest

from pegboard import Board
from pegboard.errors import ModelError
from support.providers import Turn, call

QUESTION = {"messages": "What are 1 + 2 and 3 + 4?"}


def adding_board():
    board = Board()

    @board.tool
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    return board


def invoked(agent):
    return agent.invoke(QUESTION)["messages"]


def streamed(agent):
    return list(agent.stream(QUESTION, stream_mode=["messages", "values"]))[-1][1]["messages"]


def awaited(agent):
    return asyncio.run(agent.ainvoke(QUESTION))["messages"]


def streamed_async(agent):
    async def last():
        return [part async for part in agent.astream(QUESTION, stream_mode=["messages", "values"])][-1]

    return asyncio.run(last())[1]["messages"]


WAYS = [invoked, streamed, awaited, streamed_async]


def two_calls():
    return Turn(reasoning="Two sums, so two calls.") + call("add", a=1, b=2) + call("add", a=3, b=4)


def failure(agent, way=invoked):
    with pytest.raises(ModelError) as caught:
        way(agent)
    assert "\n" not in str(caught.value)
    return caught.value
