"""Two decorated functions, and a question that needs both.

python examples/two_tools.py [MODEL]

With no MODEL it uses the embedded one, which the first run downloads (1.9 GB).
"""

import sys

from pydantic import BaseModel, Field

from pegboard import Board, create_agent

board = Board()
PRICES = {"pen": 1.5, "notebook": 4.0}


@board.tool(read_only=True)
def get_price(item: str) -> float:
    """Look up an item's price in dollars."""
    return PRICES[item]


class Factors(BaseModel):
    a: float = Field(description="The first number")
    b: float = Field(description="The second number")


@board.tool(args_schema=Factors, read_only=True)
def multiply(a: float, b: float) -> float:
    """Multiply two numbers."""
    return a * b


agent = create_agent(sys.argv[1] if sys.argv[1:] else "local", board)

for message in agent.invoke({"messages": "Get the price of a notebook, then multiply it by 12."})["messages"]:
    message.pretty_print()
