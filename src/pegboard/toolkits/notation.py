"""Rewriting arithmetic as people type it into the one spelling that the calculator parses."""

import re
import unicodedata

from pegboard.toolkits.serving import ToolkitError

_CURRENCY = re.compile(r"[$€£¥₹]")
_SUPERSCRIPT = re.compile(r"[⁺⁻]?[⁰¹²³⁴⁵⁶⁷⁸⁹]+")
_FRACTION_CHARACTER = re.compile(r"(?<![\d.,])(?:(\d+) ?)?([¼-¾⅐-⅞])")

_AMBIGUITIES = [
    (re.compile(pattern), message)
    for pattern, message in {
        r"(?<![\d.,])0x": "Hexadecimal numbers are not supported. Write decimal numbers, and * to multiply.",
        r"\dx\s*[-+−]|(?<![a-z])x\s*(?:\+|[-−]\s)": "x could be an unknown or a times sign. Use numbers only, and *.",
        r"(?<![\d.])(?:(?:19|20)\d\d([-/])[01]\d\1[0-3]\d|[0-3]?\d([-/])[0-3]?\d\2(?:19|20)\d\d)(?![\d.])": (
            "That looks like a date, and dates are not supported. If it is arithmetic, put spaces around the signs."
        ),
        r"€ ?[1-9]\d{0,2}\.\d{3}(?!\d)|(?<![\d.,])[1-9]\d{0,2}\.\d{3} ?€": (
            "The point in that amount of euros could mark thousands or decimals. Write 1500, or 1.5 with no sign."
        ),
        r"[/÷]\s*[\d.]+\s*[x×·]\s*10\s*\^": "That could be read in two ways. Put brackets around the divisor.",
        r"[.,]\d+\s+\d+ ?/": "A fraction such as 1/2 can follow only a plain whole number. Write it as a decimal.",
        r"\s/\s+\d+/\d": "That could be read in two ways. Put brackets around each fraction.",
    }.items()
]

# Other ways to write the same thing, in the order in which they are replaced. < and > mark the ends of a word.
_SPELLINGS = [
    (re.compile(pattern.replace("<", "(?<![a-z])").replace(">", "(?![a-z])")), plain)
    for pattern, plain in {
        r"<math\.log(?=\s*\()": "ln",  # Python's log is the natural one.
        r"<math\.(sin|cos|tan)\(\s*(-?\d+)\s*\)": r"\1(\2 rad)",  # Python's angles are radians.
        rf"{_CURRENCY.pattern}|<math\.": " ",
        r"<square root of>|√": " sqrt ",
        r"\*\*|<to the power of>": "^",
        r"<squared>": "^2",
        r"<cubed>": "^3",
        r"<plus>": "+",
        r"[−–—]|<minus>": "-",
        r"[×·⋅∗✕]|<(?:x|times|multiplied by)>": "*",
        r"(?:÷|<divided by>)\s*(\d+[/⁄]\d+)(?![\d.,^!])": r"/(\1)",
        r"[÷⁄∕]|<divided by>": "/",
        r"<per ?cent>": "% ",
        r"<(?:off of|less than)>": "off",
        r"<more than>": "above",
        r"<deg(?:rees?)?>(?!\()": "°",
        r"<radians?>(?!\s*\()": "rad",
        r"π": " pi ",
        r"\[": "(",
        r"\]": ")",
    }.items()
]
# "1/3 of 90" and "1/3 off 90" are read as percentages are. The group is the 1 of "1 1/2 of 90".
_FRACTION_OF = re.compile(r"(?<![\d.,^/])(?:(\d+)\s+)?(\d+/\d+|\d / \d+)(?=\s*off?\b)")
# Between two numbers, spaced evenly, % is a remainder. Anywhere else it is a percentage.
_REMAINDER = re.compile(r"%(?=[\d(.])|(?<=\s)%(?=\s+(?:-?[\d(.]|(?!of|above)[a-z]))|modulo")


def respell(text: str) -> str:
    """Return the expression in the calculator's spelling, or raise `ToolkitError` if it could be read in two ways."""
    # These two come first, since normalizing would turn 2² into 22 and 1½ into 11/2.
    text = _SUPERSCRIPT.sub(r"^(\g<0>)", text)
    text = _FRACTION_CHARACTER.sub(lambda match: f"({match[1] or 0}+{match[2]})", text)
    if re.search(r"[.,]\d*[¼-¾⅐-⅞]", text):
        raise ToolkitError("A fraction such as ½ can follow only a plain whole number. Write it as a decimal.")
    text = unicodedata.normalize("NFKC", text).lower().strip().lstrip("=").rstrip("=? ")
    for pattern, message in _AMBIGUITIES:
        if pattern.search(text):
            raise ToolkitError(message)
    if len(signs := sorted(set(_CURRENCY.findall(text)))) > 1:
        raise ToolkitError(f"That mixes currencies ({' and '.join(signs)}). Convert them to one first.")
    for pattern, plain in _SPELLINGS:
        text = pattern.sub(plain, text)
    text = _FRACTION_OF.sub(lambda match: f"(100*({match[1] or 0}+{match[2]}))%", text)
    return _REMAINDER.sub(" mod ", text)
