"""Reads arithmetic as people type it. Python's own parser is no help: it misreads `2^10`, `1,000` and `15% of 80`."""

import math
import re
from fractions import Fraction

from pegboard.toolkits import arithmetic, quantities
from pegboard.toolkits.arithmetic import FUNCTIONS, Number
from pegboard.toolkits.notation import respell
from pegboard.toolkits.quantities import Quantity
from pegboard.toolkits.serving import ToolkitError

MAX_LENGTH = 10_000
MAX_DEPTH = 100

_SUM, _PRODUCT, _SIGN, _POWER = range(1, 5)
_PRECEDENCE = {"+": _SUM, "-": _SUM, "*": _PRODUCT, "/": _PRODUCT, "//": _PRODUCT, "mod": _PRODUCT, "^": _POWER}
_CONSTANTS = {"pi": math.pi, "e": math.e}

_DIGITS = r"(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_NUMBER = re.compile(_DIGITS)
_GROUPED_NUMBER = re.compile(rf"[1-9]\d{{0,2}}(?:(?:,\d{{3}})+|(?:,\d\d)+,\d{{3}})(?!\d)(?:\.\d*)?|{_DIGITS}")
_THOUSANDS = re.compile(r"(?<![\d.])[1-9]\d{0,2},\d{3}(?!\d)")
_SHORT_THOUSANDS = re.compile(r"(?<![\d.])[1-9]\d?,\d{3}(?!\d)")
_BRACKETS = re.compile(r"[()]")
_SYMBOL = re.compile(r"\s*(log(?:10|2)(?![\d.])|[a-z_]+|//|!!|\S|$)")


def evaluate(expression: str) -> Number:
    """Return the value of an expression, or raise `ToolkitError` if it is invalid or ambiguous."""
    if len(expression) > MAX_LENGTH:
        raise ToolkitError(f"The expression is too long: the limit is {MAX_LENGTH:,} characters.")
    parser = _Parser(respell(expression))
    result = parser.expression()
    parser.expect("")
    return result.value


class _Parser:
    """Evaluates an expression while parsing it, by precedence climbing."""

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
            raise self.syntax_error()
        self.position += len(symbol)

    def syntax_error(self) -> ToolkitError:
        symbol = self.peek()
        if symbol == ",":
            return ToolkitError("A comma can only separate thousands, as in 1,500. Write decimals with a point: 1.5.")
        problem = f"{symbol[:30]!r} is out of place" if symbol else "a number or a closing bracket is missing"
        return ToolkitError(
            f"That is not arithmetic: {problem}. Use numbers, + - * / ^ % ! and brackets, as in (2 + 3) * 4. "
            f"The functions are {', '.join(FUNCTIONS)}."
        )

    def expression(self, min_precedence: int = _SUM) -> Quantity:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise ToolkitError(f"The expression is nested too deeply: the limit is {MAX_DEPTH} levels.")
        left = self.operand()
        while True:
            implied = self.product_is_implied()
            symbol = "*" if implied else self.peek()
            if (precedence := _PRECEDENCE.get(symbol, 0)) < min_precedence:
                break
            if not implied:
                self.position += len(symbol)
            right = self.expression(_SIGN if precedence == _POWER else precedence + 1)
            if symbol in ("/", "^") and self.peek() != "(":
                self.refuse_implied_product()
            left = quantities.combine(left, symbol, right)
        self.depth -= 1
        return left

    def product_is_implied(self) -> bool:
        """Return whether the next symbol multiplies with no sign, as in 2(3 + 4) and 2pi."""
        symbol = self.peek()
        return symbol == "(" or symbol in _CONSTANTS or symbol in FUNCTIONS

    def refuse_implied_product(self) -> None:
        """Raise if an implied product follows, since people disagree on what 1/2pi, e^2pi and sin 2pi mean."""
        if self.product_is_implied():
            raise ToolkitError(f"What stands before {self.peek()!r} could be read in two ways. Add brackets, or a *.")

    def operand(self) -> Quantity:
        if sign := self.take("+", "-"):
            signed = self.expression(_SIGN)
            return signed._replace(value=-signed.value) if sign == "-" else signed
        result = self.atom()
        while suffix := self.take("!", "%", "°", "rad"):
            result = quantities.with_suffix(result, suffix)
        # "10% of 50" is one amount, whatever stands before it.
        if word := self.take("of", "off", "above"):
            return quantities.share(result, word, self.expression(_SIGN))
        return result

    def atom(self) -> Quantity:
        if self.take("("):
            result = self.expression()
            self.expect(")")
            return result
        if name := self.take(*_CONSTANTS):
            return Quantity(_CONSTANTS[name])
        if name := self.take(*FUNCTIONS):
            return self.call(name)
        return Quantity(self.number())

    def number(self) -> Fraction:
        match = (_GROUPED_NUMBER if self.commas_group_digits else _NUMBER).match(self.text, self.position)
        if not match:
            raise self.syntax_error()
        self.position = match.end()
        return arithmetic.number(match[0].replace(",", ""))

    def call(self, name: str) -> Quantity:
        _, least, most = FUNCTIONS[name]
        if self.take("("):
            outer, written = self.commas_group_digits, self.own_arguments()
            self.commas_group_digits = most == 1 or _commas_group_digits(name, written)
            arguments = [self.expression()]
            while self.take(","):
                arguments.append(self.expression())
            self.expect(")")
            self.commas_group_digits = outer
        else:
            arguments = [self.expression(_SIGN)]
            if self.peek() not in FUNCTIONS:
                self.refuse_implied_product()
        if not least <= len(arguments) <= most:
            raise ToolkitError(
                f"{name} cannot take {len(arguments)} argument(s). Put a comma and a space between them."
            )
        return quantities.call(name, arguments)

    def own_arguments(self) -> str:
        """Return the text of the arguments that start here, without the contents of inner brackets."""
        depth, start, own = 0, self.position, ""
        for bracket in _BRACKETS.finditer(self.text, self.position):
            if depth == 0:
                own += self.text[start : bracket.end()]
            depth += 1 if bracket[0] == "(" else -1
            if depth < 0:
                break
            start = bracket.start()
        return own


def _commas_group_digits(name: str, arguments: str) -> bool:
    """Return whether commas between digits in a call's arguments separate thousands. Raise if it is ambiguous.

    `max(100,200)` has two arguments, and so has `max(1,000, 2,000)`, but `round(1,234)` has one.
    """
    ungrouped = _GROUPED_NUMBER.sub(lambda number: number[0].replace(",", ""), arguments)
    if ", " in arguments:
        grouping, is_ambiguous = True, bool(re.search(r"(?<![\d.])\d+,\d", ungrouped))
    elif name == "round":
        # Nobody rounds to hundreds of places. round(2,5) is 2, or 3 with a decimal comma; round(7,2) is 7 either way.
        grouping, is_ambiguous = True, bool(re.fullmatch(r"\s*-?\d+,[5-9]\d*\s*\)", ungrouped))
    elif FUNCTIONS[name][1] == 1:
        grouping, is_ambiguous = False, bool(_THOUSANDS.search(arguments))
    else:
        could_group = "," in ungrouped and _SHORT_THOUSANDS.search(arguments)
        grouping, is_ambiguous = False, bool(could_group or re.search(r",0\d\d", arguments))
    if is_ambiguous:
        raise ToolkitError(
            "Those commas could be read in two ways. Leave out the thousands separators, write decimals with a "
            "point, and put a comma and a space between arguments."
        )
    return grouping
