"""Export a board's function and use it in LangChain's own agent.

pip install langchain-openai
python examples/langchain_agent.py openai:gpt-6-luna

LangChain loads the model here, so it needs its provider's package and key, and cannot be "local".
"""

import sys

from langchain.agents import create_agent

from pegboard import Board, ToolFormat


def add_numbers(a: float, b: float) -> float:
    """Add two numbers."""
    return a + b


board = Board()
board.add_tool(add_numbers, read_only=True)

model = sys.argv[1] if sys.argv[1:] else "openai:gpt-6-luna"
agent = create_agent(model, tools=board.list_tools(format=ToolFormat.LANGCHAIN))

state = agent.invoke({"messages": "What is 45 + 78?"})
print(state["messages"][-1].text)
