"""Operations on numbers that stay exact where they can, and refuse a huge result before working it out."""

import math
import operator
import sys
from collections.abc import Callable
from decimal import Context, Decimal
from fractions import Fraction

from pegboard.toolkits.serving import ToolkitError

# A Fraction is exact. A float is an approximation, and so is everything that is computed from one.
Number = Fraction | float

MAX_DIGITS = 4000  # Python's JSON readers refuse integers of more than 4,300 digits.
_LIMIT = 10**MAX_DIGITS
_FLOAT_DIGITS = 15
_EXACT_DIGITS = 30
_ROUNDING_ERROR = 1e-15

TOO_LARGE = f"That is too large to work out: whole numbers may have {MAX_DIGITS:,} digits, and others 308."
TOO_SMALL = "That is too close to zero to work out: the limit is 1e-307."


def number(text: str) -> Fraction:
    """Parse a decimal number exactly, or raise `ToolkitError` if it is too large or too small."""
    exponent = text.lower().partition("e")[2]
    if len(exponent) > 6 or not (value := Decimal(text)).is_finite() or abs(value.adjusted()) >= MAX_DIGITS:
        raise ToolkitError(TOO_SMALL if exponent.startswith("-") else TOO_LARGE)
    return Fraction(value)


def apply(operation: Callable[..., Number | int], *operands: Number) -> Number:
    """Run one operation and keep its result within the limits. Arithmetic errors become `ToolkitError`."""
    try:
        value = operation(*operands)
        if isinstance(value, float):
            if not math.isfinite(value):
                raise OverflowError
            return value
        if value.denominator >= _LIMIT or abs(value.numerator) >= _LIMIT:
            return _approximate(value)
        return Fraction(value)
    except ZeroDivisionError:
        raise ToolkitError("That divides by zero, so it has no answer.") from None
    except OverflowError:
        raise ToolkitError(TOO_LARGE) from None
    except ValueError:
        given = " and ".join(map(show, operands))
        raise ToolkitError(f"That has no real answer: {operation.__name__} is not defined for {given}.") from None


def show(value: Number) -> str:
    """Format a number: whole numbers and short decimals in full, and anything else to 15 significant digits."""
    if isinstance(value, float):
        return f"{value + 0.0:.{_FLOAT_DIGITS}g}"  # Adding zero turns -0.0 into 0.0.
    if value.denominator == 1:
        return str(value.numerator)
    # Called only to raise if the value is too large or too small to show.
    apply(_approximate, value)
    whole_digits = len(str(abs(int(value))))
    rounded = _divide(value, _EXACT_DIGITS + whole_digits)
    if rounded != value:
        rounded = _divide(value, max(_FLOAT_DIGITS, whole_digits + 4))
    if rounded.adjusted() < -_FLOAT_DIGITS:
        return f"{rounded.normalize(Context(prec=_EXACT_DIGITS + 1)):e}"
    return f"{rounded:f}".rstrip("0").rstrip(".")


def _divide(value: Fraction, digits: int) -> Decimal:
    return Context(prec=digits).divide(value.numerator, value.denominator)


def _approximate(value: Fraction | Decimal | int) -> float:
    if value and abs(float(value)) < sys.float_info.min:
        raise ToolkitError(TOO_SMALL)
    return float(value)


def _as_shown(value: Number) -> Fraction:
    """Return the value as it would be shown, so that the floor of the cube root of 1000 is 10 and not 9."""
    return Fraction(show(value)) if isinstance(value, float) else value


def _whole(value: Number) -> int:
    if (shown := _as_shown(value)).denominator != 1:
        raise ValueError
    return shown.numerator


def add(a: Number, b: Number) -> Number:
    """Return `a + b`. An approximate sum that is only rounding error becomes zero."""
    total = a + b
    return 0.0 if isinstance(total, float) and abs(total) < math.fabs(a) * _ROUNDING_ERROR else total


def subtract(a: Number, b: Number) -> Number:
    """Return `a - b`, treating rounding error as `add` does."""
    return add(a, -b)


multiply = operator.mul


def power(base: Number, exponent: Number) -> Number:
    """Return `base ** exponent`, exactly if the result is small enough. Odd roots of negative numbers are real."""
    if base == 0 or (abs(base) == 1 and exponent % 1 == 0):
        return base ** (exponent if base else (exponent > 0) - (exponent < 0))
    if base < 0 and exponent % 1:
        if isinstance(exponent, float) or exponent.denominator % 2 == 0:
            raise ValueError
        return power(-base, exponent) * (-1 if exponent.numerator % 2 else 1)
    if isinstance(base, Fraction) and isinstance(exponent, Fraction) and exponent.denominator == 1:
        size = Fraction(math.log10(max(abs(base.numerator), base.denominator)))
        if size * abs(exponent) <= MAX_DIGITS:
            return base**exponent.numerator
    # Approximate instead of refusing: daily interest over thirty years is a modest number with an enormous exact
    # fraction. The exponent magnifies any error in the base, so the working precision is doubled.
    if abs(exponent) > 10**_EXACT_DIGITS:
        raise OverflowError
    digits = 2 * _EXACT_DIGITS
    result = Context(prec=digits, traps=[]).power(_divide(Fraction(base), digits), _divide(Fraction(exponent), digits))
    if not result:
        raise ToolkitError(TOO_SMALL)
    return _approximate(result)


def sqrt(value: Number) -> Number:
    """Return the square root, exactly if it is a rational number."""
    if isinstance(value, Fraction):
        root = Fraction(math.isqrt(value.numerator), math.isqrt(value.denominator))
        if root * root == value:
            return root
    return power(value, 0.5)


def factorial(value: Number) -> int:
    """Return the factorial of a whole number."""
    if value > MAX_DIGITS:
        raise OverflowError
    return math.factorial(_whole(value))


def _round(value: Number, places: Number = 0) -> Number:
    """Round halves away from zero, as people expect. Python's `round` would turn 2.5 into 2."""
    scale = Fraction(10) ** max(-MAX_DIGITS, min(_whole(places), MAX_DIGITS))
    size = math.floor(abs(_as_shown(value)) * scale + Fraction(1, 2)) / scale
    return size if value > 0 else -size


def log(value: Number, base: Number = 10) -> float:
    """Return the logarithm, to base 10 unless another is given."""
    return math.log10(value) / math.log10(base)


def sin(angle: Number) -> float:
    """Return the sine of an angle in radians. The sine of pi is exactly zero."""
    return _at_angle(math.sin, angle)


def cos(angle: Number) -> float:
    """Return the cosine of an angle in radians. The cosine of pi/2 is exactly zero."""
    return _at_angle(math.cos, angle)


def tan(angle: Number) -> float:
    """Return the tangent of an angle in radians. At pi/2 this divides by zero."""
    return sin(angle) / cos(angle)


def _at_angle(function: Callable[[Number], float], angle: Number) -> float:
    if math.fabs(angle) > 1e6:
        raise ToolkitError("That angle is too large to work out accurately: the limit is a million radians.")
    value = function(angle)
    return 0.0 if abs(value) < math.fabs(angle) * _ROUNDING_ERROR else value


def _rounded_if_precise(value: Number, whole: Number | int) -> Number | int:
    """Return the rounded value, unless `value` is a float so large that its units digit is not known."""
    return value if isinstance(value, float) and abs(value) >= 10**_FLOAT_DIGITS else whole


# Each function, with the least and the most arguments that it takes.
FUNCTIONS: dict[str, tuple[Callable[..., Number | int], int, float]] = {
    "sqrt": (sqrt, 1, 1),
    "cbrt": (lambda x: power(x, Fraction(1, 3)), 1, 1),
    "pow": (power, 2, 2),
    "abs": (abs, 1, 1),
    "round": (lambda x, *places: _rounded_if_precise(x, _round(x, *places)), 1, 2),
    "floor": (lambda x: _rounded_if_precise(x, math.floor(_as_shown(x))), 1, 1),
    "ceil": (lambda x: _rounded_if_precise(x, math.ceil(_as_shown(x))), 1, 1),
    "min": (min, 2, math.inf),
    "max": (max, 2, math.inf),
    "factorial": (factorial, 1, 1),
    "exp": (math.exp, 1, 1),
    "ln": (math.log, 1, 2),
    "log": (log, 1, 2),
    "log10": (math.log10, 1, 1),
    "log2": (math.log2, 1, 1),
    "sin": (sin, 1, 1),
    "cos": (cos, 1, 1),
    "tan": (tan, 1, 1),
    "asin": (math.asin, 1, 1),
    "acos": (math.acos, 1, 1),
    "atan": (math.atan, 1, 1),
    "radians": (math.radians, 1, 1),
    "degrees": (math.degrees, 1, 1),
}
