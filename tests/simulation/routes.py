"""The ways in which the manual lets an application put a board to work."""

from collections.abc import Callable
from typing import NamedTuple

from langchain import agents
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

import pegboard
from pegboard import BoardMiddleware, create_agent
from pegboard.store.checkpoints import checkpointer
from simulation.plain_loop import PlainLoop


class Route(NamedTuple):
    build: Callable
    """Makes the graph from a model, a board and a checkpointer that is not Pegboard's."""
    guarded: bool = True
    """Whether it serves several users, and runs one turn at a time."""
    pauses: bool = True
    """Otherwise a yes comes from `approve`."""
    own_saver: bool = True
    shows_unfinished_turns: bool = True
    """A subgraph gives its parent nothing until it has ended."""
    has_stream_turn: bool = False


def guard(graph, board):
    # Commit dc9b1f9 has no guard, and the simulation is run there to show that it can fail.
    return getattr(pegboard, "guard", lambda graph, _: graph)(graph, board)


def saver_of(board):
    return checkpointer(board.durable_store())


def langchain_agent(model, board, saver):
    return agents.create_agent(model, middleware=[BoardMiddleware(board)], checkpointer=saver)


def agent_as_node(model, board, saver):
    graph = StateGraph(MessagesState).add_node("agent", create_agent(model, board)).add_edge(START, "agent")
    return graph.compile(checkpointer=saver)


def loop_with(tools, model, saver):
    graph = StateGraph(MessagesState)
    graph.add_node("model", (lambda state: state["messages"]) | model | (lambda reply: {"messages": [reply]}))
    graph.add_node("tools", tools)
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph.compile(checkpointer=saver)


ROUTES = {
    "agent": Route(lambda model, board, _: create_agent(model, board, checkpointer=True), has_stream_turn=True),
    "agent-other-saver": Route(
        lambda model, board, saver: create_agent(model, board, checkpointer=saver),
        own_saver=False,
        has_stream_turn=True,
    ),
    "middleware": Route(lambda model, board, _: guard(langchain_agent(model, board, saver_of(board)), board)),
    "node": Route(
        lambda model, board, saver: guard(agent_as_node(model, board, saver), board),
        own_saver=False,
        shows_unfinished_turns=False,
    ),
    "tool-node": Route(
        lambda model, board, _: guard(loop_with(BoardMiddleware(board).tool_node(), model, saver_of(board)), board),
        pauses=False,
    ),
    "middleware-unguarded": Route(langchain_agent, guarded=False, own_saver=False),
    "exported-unguarded": Route(
        lambda model, board, saver: loop_with(ToolNode(board.list_tools("langchain")), model, saver),
        guarded=False,
        pauses=False,
        own_saver=False,
    ),
    "toolset": Route(PlainLoop, guarded=False, pauses=False),
}
