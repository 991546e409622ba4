"""Percentages and angles in the calculator: numbers whose unit decides what an operation means."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Literal, NamedTuple

from pegboard.toolkits import arithmetic
from pegboard.toolkits.arithmetic import FUNCTIONS, Number, apply, show
from pegboard.toolkits.serving import ToolkitError

Unit = Literal["", "%", "°", "part"]
"""A number's unit.

`part` marks a percentage times a number, which is ambiguous: `80 * 15%` is an amount, but `2 * 10%` may still be a
percentage.
"""

_OPERATIONS: dict[str, Callable[..., Number | int]] = {
    "+": arithmetic.add,
    "-": arithmetic.subtract,
    "*": arithmetic.multiply,
    "/": operator.truediv,
    "//": operator.floordiv,
    "mod": operator.mod,
    "^": arithmetic.power,
}
_TAKE_ANGLES = ("sin", "cos", "tan")
_KEEP_UNITS = ("abs", "round", "floor", "ceil", "min", "max")
_MIXED_ANGLES = "That could mean degrees or radians. Write every angle in degrees, as in sin(30° + 15°), or none."


class Quantity(NamedTuple):
    """A number with its unit."""

    value: Number
    """The plain number: 0.15 for 15%, and 30 for 30°."""
    unit: Unit = ""


def with_suffix(quantity: Quantity, suffix: str) -> Quantity:
    """Apply one of the suffixes `%`, `°`, `rad` and `!`."""
    value, unit = quantity
    if unit in ("%", "°") or (suffix == "°" and isinstance(value, float)):
        raise ToolkitError(f"{suffix!r} is out of place. It can follow a plain number, as in 30{suffix}.")
    if suffix == "%":
        return Quantity(apply(operator.truediv, value, Fraction(100)), "%")
    if suffix == "°":
        return Quantity(value, "°")
    return Quantity(apply(arithmetic.factorial if suffix == "!" else float, value))


def combine(left: Quantity, symbol: str, right: Quantity) -> Quantity:
    """Apply a binary operator, and work out the unit of the result."""
    units = left.unit, right.unit
    unit: Unit = ""
    if symbol in "+-" and right.unit == "%" and left.unit != "%":
        if left.unit == "part" and -1 < left.value < 1:
            raise ToolkitError("That percentage could be of what comes before it, or added to it. Use decimals.")
        # As on a desk calculator, 200 + 10% is 220. But 20% + 10% is 30%.
        return combine(left, symbol, Quantity(apply(arithmetic.multiply, left.value, right.value), left.unit))
    if "°" in units:
        unit = _unit_with_degrees(left, symbol, right)
    elif (units == ("%", "%") and symbol in "+-") or (units == ("%", "") and symbol == "/"):
        unit = "%"
    elif "%" in units and symbol == "*":
        unit = "part"
    return Quantity(apply(_OPERATIONS[symbol], left.value, right.value), unit)


def _unit_with_degrees(left: Quantity, symbol: str, right: Quantity) -> Unit:
    both = left.unit == right.unit
    # A float comes from pi or from asin and the like, and so is likely to be in radians.
    has_radians = any(isinstance(value, float) and unit != "°" for value, unit in (left, right))
    divides = symbol in ("/", "//")
    if has_radians or symbol == "^" or (both and symbol == "*") or (divides and left.unit != "°"):
        raise ToolkitError(_MIXED_ANGLES)
    return "" if both and divides else "°"


def share(part: Quantity, word: str, whole: Quantity) -> Quantity:
    """Evaluate `15% of 80`, `3/4 of 80`, `20% off 80` or `20% above 80`, where `word` is the word in the middle."""
    is_fraction = word == "of" and part.value % 1 != 0
    if part.unit != "%" and not is_fraction:
        raise ToolkitError(
            f"{show(part.value)} could be an amount, a share or a percentage there. Write it as 15% of 80, or 20% "
            "off 80, or use + - * /."
        )
    amount = Quantity(apply(arithmetic.multiply, part.value, whole.value), whole.unit)
    return amount if word == "of" else combine(whole, "-" if word == "off" else "+", amount)


def call(name: str, arguments: list[Quantity]) -> Quantity:
    """Call one of the calculator's functions, converting degrees where it takes an angle."""
    values = [argument.value for argument in arguments]
    in_degrees = any(argument.unit == "°" for argument in arguments)
    if name in _TAKE_ANGLES:
        angle = values[0]
        if in_degrees:
            values[0] = apply(math.radians, angle)
        elif isinstance(angle, Fraction) and angle.denominator == 1 and math.tau < abs(angle) <= 360:
            # As radians this is more than a full turn, which people seldom mean.
            raise ToolkitError(f"That could mean degrees or radians. Write {name}({angle}°) or {name}({angle} rad).")
    elif in_degrees and name not in (*_KEEP_UNITS, "radians"):
        raise ToolkitError(_MIXED_ANGLES)
    value = apply(FUNCTIONS[name][0], *values)
    if name == "degrees" or (in_degrees and name in _KEEP_UNITS):
        return Quantity(value, "°")
    all_percentages = name in _KEEP_UNITS and all(argument.unit == "%" for argument in arguments)
    return Quantity(value, "%" if all_percentages else "")
