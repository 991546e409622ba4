"""The `math` toolkit."""

from typing import Annotated

from mcp.server import MCPServer
from pydantic import Field, WithJsonSchema
from pydantic.json_schema import SkipJsonSchema

from pegboard.toolkits import arithmetic
from pegboard.toolkits.calculator import evaluate
from pegboard.toolkits.serving import Result, make_server

# As a plain float, a big integer would lose its last digits on the way in.
Operand = Annotated[int | float, WithJsonSchema({"type": "number"})]


class Answer(Result):
    result: Operand
    digits: SkipJsonSchema[str] = Field(default="", exclude=True)

    def as_text(self) -> str:
        return self.digits


def calculate(expression: Annotated[str, Field(description="Such as (12.5 + 7) * 3^2")]) -> Answer:
    """Work out an arithmetic expression exactly. Takes + - * / ^, brackets, 15% of 80, sqrt, round and the like."""
    return _answer(evaluate(expression))


async def add(a: Operand, b: Operand) -> Answer:
    """Add two numbers."""
    return _answer(arithmetic.apply(arithmetic.add, arithmetic.number(repr(a)), arithmetic.number(repr(b))))


async def multiply(a: Operand, b: Operand) -> Answer:
    """Multiply two numbers."""
    return _answer(arithmetic.apply(arithmetic.multiply, arithmetic.number(repr(a)), arithmetic.number(repr(b))))


def _answer(value: arithmetic.Number) -> Answer:
    digits = arithmetic.show(value)
    return Answer(result=int(digits) if digits.lstrip("-").isdigit() else float(digits), digits=digits)


def build() -> MCPServer:
    """Build the `math` server."""
    return make_server("math", calculate, add, multiply)
