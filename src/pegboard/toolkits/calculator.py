"""Reads arithmetic as people type it. Python's own parser is no help: it misreads `2^10`, `1,000` and `15% of 80`."""

import math
import operator
import re
import unicodedata
from collections.abc import Callable
from fractions import Fraction

from pegboard.toolkits import arithmetic
from pegboard.toolkits.arithmetic import FUNCTIONS, Number, apply
from pegboard.toolkits.serving import ToolkitError

MAX_LENGTH = 10_000
MAX_DEPTH = 100

_SUM, _PRODUCT, _SIGN, _POWER = range(1, 5)
_OPERATORS: dict[str, tuple[int, Callable[..., Number | int]]] = {
    "+": (_SUM, arithmetic.add),
    "-": (_SUM, arithmetic.subtract),
    "*": (_PRODUCT, arithmetic.multiply),
    "/": (_PRODUCT, operator.truediv),
    "//": (_PRODUCT, operator.floordiv),
    "mod": (_PRODUCT, operator.mod),
    "^": (_POWER, arithmetic.power),
}
_CONSTANTS = {"pi": math.pi, "e": math.e}
_SUFFIXES: dict[str, Callable[[Number], Number | int]] = {
    "!": arithmetic.factorial,
    "%": lambda value: value / 100,
    "°": math.radians,
}

# Other ways to write the same thing, in the order in which they are replaced.
_SPELLINGS = [
    (re.compile(pattern.replace("<", "(?<![a-z])").replace(">", "(?![a-z])")), plain)
    for pattern, plain in {
        r"[$€£¥₹]|<math\.": "",
        r"<square root of>|√": " sqrt ",
        r"\*\*|<to the power of>": "^",
        r"<squared>": "^2",
        r"<cubed>": "^3",
        r"<plus>": "+",
        r"[−–—]|<minus>": "-",
        r"[×·⋅∗✕]|<(?:x|times|multiplied by|of)>": "*",
        r"[÷⁄∕]|<divided by>": "/",
        r"<percent>": "% ",
        r"<deg(?:rees?)?>": "°",
        r"π": " pi ",
        r"\[": "(",
        r"\]": ")",
    }.items()
]
# Between two numbers, spaced evenly, % is a remainder. Anywhere else it is a percentage.
_REMAINDER = re.compile(r"%(?=[\d(.])|(?<=\s)%(?=\s+(?:-?[\d(.]|[a-z]))|modulo")
_RAISED = re.compile(r"[⁺⁻]?[⁰¹²³⁴⁵⁶⁷⁸⁹]+")
_VULGAR = re.compile(r"(?<![\d.,])(?:(\d+) ?)?([¼-¾⅐-⅞])")
_DIGITS = r"(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_NUMBER = re.compile(_DIGITS)
_GROUPED_NUMBER = re.compile(rf"[1-9]\d{{0,2}}(?:(?:,\d{{3}})+|(?:,\d\d)+,\d{{3}})(?!\d)(?:\.\d*)?|{_DIGITS}")
_PERCENTAGE = re.compile(r"\s*-?[\d.,]+\s*%\s*")
_MARKS = re.compile(r"[()]|, ")
_SYMBOL = re.compile(r"\s*(log(?:10|2)(?![\d.])|[a-z_]+|//|!!|\S|$)")


def evaluate(expression: str) -> Number:
    if len(expression) > MAX_LENGTH:
        raise ToolkitError(f"The expression is too long: the limit is {MAX_LENGTH:,} characters.")
    reader = _Reader(_respell(expression))
    value = reader.expression()
    reader.expect("")
    return value


def _respell(text: str) -> str:
    # These two come first, since normalizing would turn 2² into 22 and 1½ into 11/2.
    text = _RAISED.sub(r"^(\g<0>)", text)
    text = _VULGAR.sub(lambda match: f"({match[1] or 0}+{match[2]})", text)
    if re.search(r"[.,]\d*[¼-¾⅐-⅞]", text):
        raise ToolkitError("A fraction such as ½ can follow only a plain whole number. Write it as a decimal.")
    text = unicodedata.normalize("NFKC", text).lower().strip().lstrip("=").rstrip("=? ")
    if re.search(r"(?<![\d.,])0x", text):
        raise ToolkitError("Hexadecimal numbers are not supported. Write decimal numbers, and * to multiply.")
    for pattern, plain in _SPELLINGS:
        text = pattern.sub(plain, text)
    return _REMAINDER.sub(" mod ", text)


class _Reader:
    """Works the expression out as it reads it, by precedence climbing."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0
        self.depth = 0
        self.commas_group_digits = True

    def peek(self) -> str:
        match = _SYMBOL.match(self.text, self.position)
        assert match
        self.position = match.start(1)
        return match[1]

    def take(self, *symbols: str) -> str:
        symbol = self.peek()
        if symbol not in symbols:
            return ""
        self.position += len(symbol)
        return symbol

    def expect(self, symbol: str) -> None:
        if self.peek() != symbol:
            raise self.refusal()
        self.position += len(symbol)

    def refusal(self) -> ToolkitError:
        symbol = self.peek()
        if symbol == ",":
            return ToolkitError("A comma can only separate thousands, as in 1,500. Write decimals with a point: 1.5.")
        problem = f"{symbol[:30]!r} is out of place" if symbol else "a number or a closing bracket is missing"
        return ToolkitError(
            f"That is not arithmetic: {problem}. Use numbers, + - * / ^ % ! and brackets, as in (2 + 3) * 4. "
            f"The functions are {', '.join(FUNCTIONS)}."
        )

    def expression(self, weakest: int = _SUM) -> Number:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise ToolkitError(f"The expression is nested too deeply: the limit is {MAX_DEPTH} levels.")
        start = self.position
        value = self.operand()
        only_percentages = self.was_percentage(start)
        while True:
            symbol = self.peek()
            implied = symbol == "(" or symbol in _CONSTANTS or symbol in FUNCTIONS  # 2(3 + 4), 2pi
            strength, operation = _OPERATORS.get("*" if implied else symbol, (0, None))
            if operation is None or strength < weakest:
                break
            if not implied:
                self.position += len(symbol)
            start = self.position
            other = self.expression(_SIGN if strength == _POWER else strength + 1)
            is_share = strength == _SUM and self.was_percentage(start)
            only_percentages &= is_share
            # As on a desk calculator, 200 + 10% is 220. But 20% + 10% is 30%.
            if is_share and not only_percentages:
                other = apply(arithmetic.multiply, value, other)
            value = apply(operation, value, other)
        self.depth -= 1
        return value

    def was_percentage(self, start: int) -> bool:
        return bool(_PERCENTAGE.fullmatch(self.text, start, self.position))

    def operand(self) -> Number:
        if sign := self.take("+", "-"):
            value = self.expression(_SIGN)
            return -value if sign == "-" else value
        value = self.atom()
        while suffix := self.take(*_SUFFIXES):
            value = apply(_SUFFIXES[suffix], value)
        return value

    def atom(self) -> Number:
        if self.take("("):
            value = self.expression()
            self.expect(")")
            return value
        if name := self.take(*_CONSTANTS):
            return _CONSTANTS[name]
        if name := self.take(*FUNCTIONS):
            return self.call(name)
        return self.number()

    def number(self) -> Fraction:
        match = (_GROUPED_NUMBER if self.commas_group_digits else _NUMBER).match(self.text, self.position)
        if not match:
            raise self.refusal()
        if not self.commas_group_digits and re.match(r",0\d\d", self.text[self.position - 1 : match.end()]):
            raise ToolkitError("Those commas could be read in two ways. Leave out the thousands separators.")
        self.position = match.end()
        return arithmetic.number(match[0].replace(",", ""))

    def arguments_are_spaced(self) -> bool:
        """Whether a comma and a space stand in the call that starts here, and not merely in some other."""
        depth = 0
        for mark in _MARKS.finditer(self.text, self.position):
            depth += {"(": 1, ")": -1}.get(mark[0], 0)
            if depth < 0 or (depth == 0 and mark[0] == ", "):
                return depth == 0
        return False

    def call(self, name: str) -> Number:
        function, least, most = FUNCTIONS[name]
        if self.take("("):
            outer = self.commas_group_digits
            # max(100,200) has two arguments, and so has max(1,000, 2,000).
            self.commas_group_digits = most == 1 or self.arguments_are_spaced()
            arguments = [self.expression()]
            while self.take(","):
                arguments.append(self.expression())
            self.expect(")")
            self.commas_group_digits = outer
        else:
            arguments = [self.expression(_SIGN)]
        if not least <= len(arguments) <= most:
            raise ToolkitError(
                f"{name} cannot take {len(arguments)} argument(s). Put a comma and a space between them."
            )
        return apply(function, *arguments)
