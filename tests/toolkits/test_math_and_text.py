import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import Client

from pegboard import toolkits
from pegboard.toolkits.calculator import evaluate
from pegboard.toolkits.math import calculate
from pegboard.toolkits.serving import ToolkitError

ANSWERS = {
    "0.1 + 0.2": "0.3",
    "2^10": "1024",
    "7 × 8": "56",
    "7x8": "56",
    "10 ÷ 4 − 1": "1.5",
    "2**100 + 1": str(2**100 + 1),
    "10^40 + 0.5": f"{10**40}.5",
    "10^20 / 3": "33333333333333333333.3333",
    "1/3": "0.333333333333333",
    "1/3 * 3": "1",
    "2^3^2": "512",
    "-2^2": "-4",
    "2^-2 * 8": "2",
    "8 - 3 - 2": "3",
    "6/2(1+2)": "9",
    "[1 + 2](3 + 4)": "21",
    "1,234,567.5 * 2": "2469135",
    "12,34,567 + 1": "1234568",
    "$19.99 * 3 =": "59.97",
    "007 + 1_000 + 1e3": "2007",
    "１２＋３": "15",
    "12 plus 6 divided by 3?": "14",
    "15% of 80": "12",
    "15 percent of 80": "12",
    "80 * 15%": "12",
    "200 + 10%": "220",
    "100 + 10% + 10%": "121",
    "200 - 10%": "180",
    "20% + 10% + 5%": "0.35",
    "10 % 3": "1",
    "10%3": "1",
    "10 mod 3": "1",
    "7 // 2": "3",
    "1000!": str(math.factorial(1000)),
    "3² + 4²": "25",
    "10⁻²": "0.01",
    "1½ * 4": "6",
    "√16 + 9": "13",
    "sqrt(2)": "1.4142135623731",
    "sqrt(10^100)": str(10**50),
    "sqrt(2)^2 - 2": "0",
    "math.sqrt(1,024)": "32",
    "(-8)^(1/3)": "-2",
    "floor(1000^(1/3))": "10",
    "round(2.5)": "3",
    "round(-2.675, 2)": "-2.68",
    "max(100,200)": "200",
    "max(100,200) + min(1, 2)": "201",
    "max(100,200,min(300, 400))": "300",
    "max(1,000, 2,000)": "2000",
    "log(1000)": "3",
    "log100": "2",
    "log(8, 2)": "3",
    "ln(e)": "1",
    "sin(pi)": "0",
    "sin(30°)": "0.5",
    "2π": "6.28318530717959",
    "round(1000 * (1 + 0.05/365)^(365*30), 2)": "4481.23",
    "(-1)^(10^100 + 1)": "-1",
    "0^0": "1",
    "1e-20 * 3": "3e-20",
}
REFUSALS = {
    "9**9**9": "too large",
    "10^4000": "too large",
    "1e999999999": "too large",
    "10^3000 * 10^3000": "too large",
    "999999999!": "too large",
    "1.5^(10^9)": "too large",
    "exp(1000)": "too large",
    "0.5^(10^9)": "too close to zero",
    "1e-400": "too close to zero",
    '__import__("os")': "not arithmetic",
    "(1).real": "not arithmetic",
    "y + 1": "not arithmetic",
    "1 < 2": "not arithmetic",
    "": "missing",
    "(1 + 2": "missing",
    "1 2": "out of place",
    "1.2.3": "out of place",
    "5!!": "out of place",
    "0x10": "Hexadecimal",
    "1,5 + 2": "decimals with a point",
    "0,125 * 8": "decimals with a point",
    "max(1,000,2)": "two ways",
    "sqrt(1, 2)": "cannot take 2",
    "1/0": "divides by zero",
    "0^-1": "divides by zero",
    "tan(90°)": "divides by zero",
    "sqrt(-4)": "no real answer",
    "(-4)^0.5": "no real answer",
    "2.5!": "no real answer",
    "(" * 500 + "1" + ")" * 500: "nested too deeply",
    "sqrt(" * 500: "nested too deeply",
    "1+" * 6000 + "1": "too long",
}


@pytest.mark.parametrize("expression", ANSWERS)
def test_calculate_reads_what_people_type(expression):
    assert calculate(expression).as_text() == ANSWERS[expression]


@pytest.mark.parametrize("expression", REFUSALS, ids=lambda text: text[:20])
def test_calculate_refuses_with_the_reason(expression):
    with pytest.raises(ToolkitError, match=REFUSALS[expression]):
        calculate(expression)


@given(st.lists(st.tuples(st.sampled_from("+-*/"), st.decimals("0.01", "1e9", places=2)), max_size=12))
def test_the_four_operations_agree_with_python_on_fractions(steps):
    typed = "1" + "".join(f" {operator} {number:,f}" for operator, number in steps)
    python = "Fraction(1)" + "".join(f"{operator}Fraction('{number}')" for operator, number in steps)
    assert evaluate(typed) == eval(python, {"Fraction": Fraction})


@given(st.lists(st.sampled_from([*"0129.,+-*/^%!()e ½²√°", "1e300", "pi", "round(", "log(", "tan"]), max_size=12))
def test_any_input_gets_a_finite_answer_or_a_refusal(pieces):
    try:
        answer = calculate("".join(pieces))
    except ToolkitError:
        return
    assert isinstance(answer.result, int) or math.isfinite(answer.result)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("toolkit", "tool", "arguments", "result"),
    [
        ("math", "add", {"a": 10, "b": 20}, 30),
        ("math", "add", {"a": 10.0, "b": 20.0}, 30),
        ("math", "add", {"a": 0.1, "b": 0.2}, 0.3),
        ("math", "add", {"a": 2**70, "b": 1}, 2**70 + 1),
        ("math", "multiply", {"a": -1.1, "b": 1.1}, -1.21),
        ("math", "calculate", {"expression": "3^200"}, 3**200),
        ("text", "uppercase", {"text": "straße"}, "STRASSE"),
        ("text", "reverse", {"text": "hello"}, "olleh"),
        ("text", "reverse", {"text": "[1, 2]"}, "]2 ,1["),
        ("text", "reverse", {"text": "cafe\u0301 🇫🇷"}, "🇫🇷 e\u0301fac"),
    ],
)
async def test_a_tool_gives_the_bare_answer_as_text_and_as_data(toolkit, tool, arguments, result):
    async with Client(toolkits.load(toolkit)) as client:
        reply = await client.call_tool(tool, arguments)

    assert reply.content[0].text == str(result)
    assert reply.structured_content == {"result": result}
