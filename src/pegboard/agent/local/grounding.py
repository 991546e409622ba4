"""Checks that what a small model writes comes from somewhere: the user's words, or a tool's result."""

import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from pegboard.search.words import terms
from pegboard.tools.tool import Json

_NUMBER = re.compile(r"(?:(?<![\w)])[-−])?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?")
_JOINED_DIGITS = re.compile(r"\d+(?:[-:/]\d+)+")
_SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_NUMBER_WORDS = {word: value for value, word in enumerate(f"{_SMALL} seventeen eighteen nineteen twenty".split())}
_NUMBER_WORDS |= {word: value for value, word in enumerate(["first", "second", "third", "fourth", "fifth"], 1)}
_NUMBER_WORDS |= {"double": 2, "twice": 2, "triple": 3, "week": 7, "dozen": 12, "hundred": 100, "thousand": 1000}
_QUOTED = re.compile(r"""(?<!\w)["'“‘`]([^"'“”‘’`\n]+)["'”’`](?!\w)""")
_NAME = re.compile(r"(?<=[^\s.!?:] )[A-Z][\w-]+")
# Code, and the numbers of a list's items, state no fact.
_NOT_FACTS = re.compile(r"```.*?(?:```|\Z)|^ *\d+[.)] ", re.DOTALL | re.MULTILINE)
_SHORT_RESULT = 40
_FORMULA = re.compile(r"[-(\d.][-+*/^×÷()\d., ]*[\d)]")
_PLAIN_SHOWING = frozenset(terms("show list print display read open say all contents current files folder directory"))


def _figures(text: str) -> list[Decimal]:
    return [Decimal(number.replace(",", "").replace("−", "-")) for number in _NUMBER.findall(text)]


def figures(text: str) -> set[Decimal]:
    return set(_figures(text))


def numbers_given(text: str) -> list[Decimal]:
    """Each number that a request gives, in digits or in words."""
    words = re.findall(r"[a-z]+", text.lower())
    return _figures(text) + [Decimal(_NUMBER_WORDS[word]) for word in words if word in _NUMBER_WORDS]


def misuses_numbers(calls: Sequence[Json], request: str) -> bool:
    """Whether calls that take only numbers fail to use each of the request's once, as `add(1, 2)` for "1 + 2 + 3"."""
    values = [value for arguments in calls for value in arguments.values()]
    if not values or not all(isinstance(value, int | float) for value in values):
        return False
    used = Counter(Decimal(str(value)) for value in values)
    return any(used[number] != times for number, times in Counter(_figures(request)).items())


def with_formula_as_typed(arguments: Json, request: str) -> Json:
    """Where the request is one formula and the model has added figures to it, the formula as it was typed."""
    typed = _FORMULA.findall(request)
    if len(typed) != 1 or not re.search(r"\d[ )]*[-+*/^×÷]", typed[0]):
        return arguments
    if not set(terms(_FORMULA.sub("", request))) <= set(terms("calculate compute evaluate much")):
        return arguments

    def is_altered(value: Any) -> bool:
        return isinstance(value, str) and bool(_FORMULA.fullmatch(value)) and figures(value) != figures(typed[0])

    return {name: typed[0] if is_altered(value) else value for name, value in arguments.items()}


def asks_for_all(request: str, arguments: Json) -> bool:
    """Whether a request only asks to be shown something, so that any retelling could but leave things out."""
    return set(terms(request)) - set(terms(" ".join(map(str, arguments.values())))) <= _PLAIN_SHOWING


def invented(function: Json, arguments: Json, said: str) -> set[str]:
    """The arguments for which nothing that was said gives a reason."""
    schema, words, numbers = function.get("parameters", {}), set(terms(said)), numbers_given(said)

    def has_reason(name: str, value: Any) -> bool:
        required = name in schema.get("required", ())
        match value:
            case bool():
                return required or bool(words & set(terms(name)))
            case int() | float():
                return Decimal(str(value)) in numbers
            case str() if "enum" in (about := schema.get("properties", {}).get(name, {})):
                return required or bool(words & set(terms(f"{value} {name} {about.get('description', '')}")))
            case str():
                own = set(terms(value))
                in_words = any(Decimal(word) in numbers for word in own if word.isdecimal())
                return not own or in_words or bool(own & words) or value.casefold() in said.casefold()
            case list():
                return all(has_reason(name, item) for item in value)
        return True

    return {name for name, value in arguments.items() if not has_reason(name, value)}


def is_faithful(answer: str, result: str, asked: str) -> bool:
    """Whether an answer uses the result, and takes each figure, name and quotation from it or from the request."""
    source, lowered = f"{result}\n{asked}", f"{result}\n{asked}".casefold()
    quoted = [text.rstrip(".,") for text in _QUOTED.findall(answer)]
    # 212-767-8400 with its groups in another order is another number.
    if not all(
        text.casefold() in lowered for text in (*quoted, *_NAME.findall(answer), *_JOINED_DIGITS.findall(answer))
    ):
        return False
    if not figures(answer) <= figures(source):
        return False
    whole = result.strip()
    if _NUMBER.fullmatch(whole):
        return figures(whole) <= figures(answer)
    if len(whole) <= _SHORT_RESULT and " " not in whole:
        return whole in answer
    return bool(set(terms(answer)) & set(terms(result)) - set(terms(asked)))


def bears_on(result: str, request: str) -> bool:
    return not set(terms(result)).isdisjoint(terms(request))


def without_new_figures(answer: str, said: str) -> str:
    """An answer from the model's memory, up to the sentence that has a figure that nobody gave it."""
    known, facts = figures(said), _NOT_FACTS.sub(lambda match: " " * len(match[0]), answer)
    new = next((match for match in _NUMBER.finditer(facts) if not figures(match[0]) <= known), None)
    if new is None:
        return answer
    ends = [match.end() for match in re.finditer(r"[.!?]\s", facts[: new.start()])]
    return answer[: ends[-1]].strip() if ends else ""
