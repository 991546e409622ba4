"""Graphs that a user might build around a board, from the arguments that `create_agent` takes."""

import langchain.agents
from langchain_core.messages import ToolMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition

from pegboard import BoardMiddleware, create_agent


def graph_around(tools, model, checkpointer=None, **options):
    graph = StateGraph(MessagesState)
    graph.add_node("agent", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", tools)
    graph.add_edge(START, "agent").add_conditional_edges("agent", tools_condition).add_edge("tools", "agent")
    return graph.compile(checkpointer, **options)


def graph_with_tool_node(model, board, **options):
    return graph_around(BoardMiddleware(board).tool_node(), model, **options)


def as_node(model, board, checkpointer=None):
    graph = StateGraph(MessagesState).add_node("agent", create_agent(model, board)).add_edge(START, "agent")
    return graph.compile(checkpointer)


def agent_with_exported_tools(model, board, **options):
    return langchain.agents.create_agent(model, board.list_tools("langchain"), **options)


def graph_with_hand_written_node(model, board, **options):
    """As in LangGraph's first tutorial: the node passes the arguments alone, and makes its own messages."""
    tools = {tool.name: tool for tool in board.list_tools("langchain")}

    def run(state):
        calls = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(tools[c["name"]].invoke(c["args"]), tool_call_id=c["id"]) for c in calls]}

    return graph_around(run, model, **options)
