"""Checks that what the model writes comes from somewhere: the user's words, or a tool's result."""

import re
from collections.abc import Iterator
from decimal import Decimal
from difflib import get_close_matches
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from pegboard.agent.local.grammar import alternatives, is_id
from pegboard.search.words import spell_out, terms
from pegboard.tools.tool import Json

PATH_ARGUMENT = re.compile(r"(?:^|_)(?:file|path|dir|directory|folder|filename)s?$|[a-z](?:Path|File|Dir)s?$")

_ID = re.compile(r"\w+(?:[-.+]\w+)*@[\w.-]*\w|\w+://[^\s\"']*[\w/]|\b[^\W\d]+[-_]?\d[\w-]*|\d+(?:-\d+){2,}")
_NUMBER = re.compile(r"(?:(?<![\w)])[-−])?\d+(?:[.,]\d+)*")
_FORMULA = re.compile(r"[\d)] ?[-+*/^×÷]+ ?[\d(]")
_CONSTANTS = {Decimal(1), Decimal(2), Decimal(100)}
_SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_NUMBER_WORDS = {word: value for value, word in enumerate(f"{_SMALL} seventeen eighteen nineteen twenty".split())}
_NUMBER_WORDS |= {word: value for value, word in enumerate(["first", "second", "third", "fourth", "fifth"], 1)}
_NUMBER_WORDS |= {"double": 2, "twice": 2, "triple": 3, "week": 7, "dozen": 12, "hundred": 100, "thousand": 1000}
_NUMBER_WORDS |= {"half": 2, "year": 12, "yearly": 12, "annual": 12, "hour": 60, "hours": 60}  # To convert units.
_SIZES = {"limit", "count", "results", "size", "page", "offset", "head", "tail", "lines", "depth"}
_CURRENCIES = [("$", "dollar", "USD"), ("€", "euro", "EUR"), ("£", "pound", "GBP"), ("¥", "yen", "JPY")]
_FILE = re.compile(r"(?<![\w@:/.-])[\w./-]*\w\w\.[a-z][a-z\d]{1,4}(?![\w@/-]|\.\w)")
_QUOTED = re.compile(r"""(?<!\w)["'“‘`]([^"'“”‘’`\n]+)["'”’`](?!\w)""")
_CODE = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_ITEM_NUMBER = re.compile(r"^ *(\d{1,4})[.)] ", re.MULTILINE)


def without_new_currency(answer: str, sources: str) -> str:
    """Remove a currency that no source names from beside a figure. The model takes any price to be in dollars."""
    for sign, word, code in _CURRENCIES:
        names = rf"{re.escape(sign)}|(?<![a-z])(?:{word}s?|{code})(?![a-z])"
        if not re.search(names, sources, re.IGNORECASE):
            answer = re.sub(rf"(?:{names}) ?(?=\d)|(?<=\d) ?(?:{names})", "", answer, flags=re.IGNORECASE)
    return answer


class Sources:
    """The text that the model may take values from, indexed by its words and numbers."""

    def __init__(self, text: str) -> None:
        self._original, self._text, self._words = text, text.casefold(), set(terms(text))
        self._numbers = {value for number in _NUMBER.findall(text) for value in _readings(number)}
        # "40.7,-74" and "kettle,3,34.99" hold several numbers each.
        self._numbers |= {value for number in _NUMBER.findall(text.replace(",", " ")) for value in _readings(number)}
        self._numbers |= {Decimal(_NUMBER_WORDS[w]) for w in re.findall(r"\w+", self._text) if w in _NUMBER_WORDS}
        self._numbers |= {Decimal(number) / 100 for number in re.findall(r"(\d+(?:\.\d+)?) ?(?:%|per ?cent)", text)}

    def invented(self, schema: Json, arguments: Json) -> Json:
        """Return the arguments that hold an id, a number or a path that is in no source."""
        return {
            name: value
            for name, value in _free(schema, arguments).items()
            if not all(self._gives(*leaf) for leaf in _leaves(name, value))
        }

    def unfamiliar(self, schema: Json, arguments: Json) -> Json:
        """Return the required text arguments with no word like a source's: guesses, or translations."""
        return {
            name: value
            for name, value in _free(schema, arguments).items()
            if name in schema.get("required", ())
            and isinstance(value, str)
            and not _NUMBER.search(value)
            and terms(_without_working_folder(value))
            and not any(get_close_matches(term, self._words, 1, 0.65) for term in terms(value)[:10])
        }

    def doubled(self, arguments: Json) -> str | None:
        """Return a figure that the arguments add to itself or pair with itself, though the sources give it once."""
        values = [str(value) for value in arguments.values() if isinstance(value, int | float)]
        twice = values[:1] if len(values) == 2 and values[0] == values[1] else []
        twice += re.findall(r"(?<![\d.])(\d[\d.]*) ?\+ ?\1(?![\d.])", str(arguments))
        return next((number for number in twice if _NUMBER.findall(self._text).count(number) == 1), None)

    def new_in(self, answer: str, *, quotations: bool) -> list[str]:
        """Return an answer's figures that are in no source and, with `quotations`, its ids and quoted words too."""
        # Code from memory states no fact. After a call, a block of code is usually given as a file's contents.
        facts = _without_item_numbers(answer if quotations else _CODE.sub(" ", answer))
        facts = _without_working_folder(facts)
        new = [number for number in _NUMBER.findall(facts) if not self._has_number(number)]
        if quotations:
            # 212-767-8400 with its groups in another order is another number.
            exact = [*_ID.findall(facts), *(text.rstrip(".,!?") for text in _QUOTED.findall(facts))]
            new = [text for text in exact if text.casefold() not in self._text] + new
        return new

    def miscopied(self, text: str) -> str | None:
        """Return the id or address in the sources that this one nearly is."""
        return next(iter(get_close_matches(text, _ID.findall(self._original), 1, 0.75)), None)

    def new_names(self, answer: str) -> list[str]:
        """Return an English answer's names of two words, such as a person's, of which no source has either word."""
        names = re.findall(r"\b[A-Z][a-z]+ [A-Z][a-z]+\b", answer)
        return [name for name in names if len(words := terms(name)) == 2 and self._words.isdisjoint(words)]

    def lacking(self, question: str) -> list[str]:
        """Return a question's figures that are in no source, whether as written or as a percentage."""
        return [
            number
            for number in figures(question)
            if not self._has_number(number) and self._numbers.isdisjoint(value / 100 for value in _readings(number))
        ]

    def _gives(self, name: str, value: Any) -> bool:
        if isinstance(value, bool) or value is None:
            return True
        if not isinstance(value, str):
            return not self._numbers.isdisjoint([Decimal(str(value)), abs(Decimal(str(value)))])
        if PATH_ARGUMENT.search(name):  # A path may join a folder to a name from its listing.
            parts = (part for part in re.split(r"[/\\]", value) if part not in ("", "."))
            return all(self._has(part) or part in Path.cwd().parts for part in parts)
        if is_id(name):
            return self._has(value)
        value = _without_working_folder(value)
        constants = _CONSTANTS if _FORMULA.search(value) else set()
        numbers = (number for number in _NUMBER.findall(value) if not _readings(number) & constants)
        return all(map(self._has, _ID.findall(value))) and all(map(self._has_number, numbers))

    def _has(self, text: str) -> bool:
        return bool(re.search(rf"(?<!\w){re.escape(text.casefold())}(?!\w)", self._text))

    def _has_number(self, number: str) -> bool:
        if readings := _readings(number):
            return bool(readings & self._numbers) or ("," in number and self._has(number))
        return self._has(number) or ("," in number and all(map(self._has_number, number.split(","))))


def figures(text: str) -> list[str]:
    """Return the numbers in a text, without those that are part of an id."""
    return _NUMBER.findall(_ID.sub(" ", text))


def is_code(value: Any) -> bool:
    """Whether a value is one word of letters and digits, such as "A-3019"."""
    return bool(re.fullmatch(r"[^\W\d]+[-_]?\d[\w-]*", str(value)))


def file_names(text: str) -> list[str]:
    """Return the words of a text that look like a file's name or path."""
    return _FILE.findall(text)


def is_size(name: str) -> bool:
    """Whether an argument sets how much of a result comes back, rather than which things it is about."""
    return not _SIZES.isdisjoint(spell_out(name).lower().split())


def is_setting(schema: Json, name: str) -> bool:
    """Whether an argument is optional and names no thing, as a limit or a range of dates."""
    return name not in schema.get("required", ()) and not is_id(name) and not PATH_ARGUMENT.search(name)


def _without_working_folder(text: str) -> str:
    """Remove the working folder's path. The model is told it, but the digits in it are no source for a figure."""
    folder = Path.cwd()
    return re.sub(rf"(?<![\w/]){re.escape(str(folder))}(?![\w-])", "", text) if folder.name else text


def _without_item_numbers(text: str) -> str:
    """Remove the numbers of a list's items, which count up from 1. In "437. That is all", 437 is a figure."""
    numbers = {int(number) for number in _ITEM_NUMBER.findall(text)}
    in_sequence = set(takewhile(numbers.__contains__, count(1)))
    return _ITEM_NUMBER.sub(lambda item: " " if int(item[1]) in in_sequence else item[0], text)


def _readings(number: str) -> set[Decimal]:
    """What a number may mean, with a decimal point or with a decimal comma. A version such as 3.14.2 means none."""
    number = number.replace("−", "-")
    if re.fullmatch(r"-?(?:\d+|\d{1,3}(?:,\d{3})+)(?:\.\d+)?", number):
        return {Decimal(number.replace(",", ""))}
    if re.fullmatch(r"-?(?:\d+|\d{1,3}(?:\.\d{3})+)(?:,\d+)?", number):
        return {Decimal(number.replace(".", "").replace(",", "."))}
    return set()


def _free(schema: Json, arguments: Json) -> Json:
    """Return the arguments whose values are not among those that the schema enumerates."""

    def is_listed(name: str, value: Any) -> bool:
        child = schema.get("properties", {}).get(name)
        return any(value in option.get("enum", ()) for option in alternatives(child, schema))

    return {name: value for name, value in arguments.items() if not is_listed(name, value)}


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(key, item)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(name, item)
    else:
        yield name, value
