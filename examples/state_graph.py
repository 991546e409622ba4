"""A LangGraph graph built node by node on a board's tools.

pip install langchain-openai
python examples/state_graph.py openai:gpt-6-luna

LangChain loads the model here, so it needs its provider's package and key, and cannot be "local".
"""

import sys
from typing import Literal

from langchain.chat_models import init_chat_model
from langgraph.graph import END, START, MessagesState, StateGraph

from pegboard import Board, BoardMiddleware

board = Board(toolkits=["math", "text"])
model = init_chat_model(sys.argv[1] if sys.argv[1:] else "openai:gpt-6-luna").bind_tools(board.list_tools("openai"))


class State(MessagesState):
    report: str


def agent(state: State) -> dict:
    return {"messages": [model.invoke(state["messages"])]}


def route(state: State) -> Literal["tools", "format"]:
    return "tools" if state["messages"][-1].tool_calls else "format"


def format_report(state: State) -> dict:
    used = [message.name for message in state["messages"] if message.type == "tool"]
    return {"report": f"Answer: {state['messages'][-1].text}\nTools: {', '.join(used) or 'none'}"}


graph = StateGraph(State)
graph.add_node("agent", agent)
# ToolNode(board.list_tools("langchain")) works too. This one also keeps writes in order, and never repeats one.
graph.add_node("tools", BoardMiddleware(board).tool_node())
graph.add_node("format", format_report)
graph.add_edge(START, "agent")
graph.add_conditional_edges("agent", route)
graph.add_edge("tools", "agent")
graph.add_edge("format", END)

print(graph.compile().invoke({"messages": "What is 7 times 8?"})["report"])
