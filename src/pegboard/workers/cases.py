"""A case: a question, and what a right run says and calls."""

import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pegboard._text import shorten, unstyled
from pegboard.errors import ConfigError
from pegboard.workers.questions import Question, Questions

_FIELDS = ("expect", "forbid", "tools", "earlier")
_NEAR_MISSES = {
    "expect": re.compile(r"expect(?!.*tool)"),
    "forbid": re.compile(r"forbid"),
    "tools": re.compile(r"(expect\w*)?tool(s|calls?|names?)?$"),
}
_PROBLEMS_SHOWN = 10


@dataclass(frozen=True)
class Case:
    """One line of an evaluation's input."""

    question: Question
    expect: list[str]
    forbid: list[str]
    tools: list[str] | None
    """None if any calls will do. An empty list allows no call."""
    earlier: list[str]
    """The questions that are asked before this one, on the same thread."""

    @property
    def has_checks(self) -> bool:
        """Whether an answer can be wrong."""
        return bool(self.expect or self.forbid) or self.tools is not None

    def faults(self, answer: str, called: Sequence[str]) -> list[str]:
        """Return the reasons why a run that gave this answer, and called these tools, is wrong."""
        text = _comparable(answer)
        found = [f'The answer lacks "{each}".' for each in self.expect if _comparable(each) not in text]
        found += [f'The answer has "{each}".' for each in self.forbid if _comparable(each) in text]
        calls = shorten(", ".join(called), 300) or "no tool"
        remaining = iter(called)  # Each `in` below goes on from where the last one stopped.
        if self.tools == [] and called:
            found.append(f"It should call no tool, and called {calls}.")
        elif self.tools and not all(name in remaining for name in self.tools):
            found.append(f"It should call {', then '.join(self.tools)}, and called {calls}.")
        return found


def read_cases(questions: Questions) -> list[Case]:
    """Return every line's case. If any cannot be read, raise `ConfigError`, since a score would then mislead."""
    cases, problems = [], []
    for question in questions.unanswered():
        try:
            cases.append(_case(question))
        except ValueError as error:
            problems.append(question.problem or f"Case {question.id} of {questions.path.name} {error}")
    if problems:
        more = len(problems) - _PROBLEMS_SHOWN
        raise ConfigError("\n".join(problems[:_PROBLEMS_SHOWN] + [f"And {more:,} more."] * (more > 0)))
    return cases


def _case(question: Question) -> Case:
    if question.problem:
        raise ValueError
    fields = {unstyled(name): value for name, value in (question.fields or {}).items()}
    for name, near_miss in _NEAR_MISSES.items():
        for other in question.fields or ():
            if name not in fields and near_miss.match(unstyled(other)):
                raise ValueError(f'has "{other}", which is not checked. Name it "{name}", or something unlike that.')
    expect, forbid, tools, earlier = (_texts(name, fields.get(name), question.is_row) for name in _FIELDS)
    if tools:
        tools = [name for text in tools for name in re.findall(r"[^\s,;]+", text)]
    return Case(question, expect or [], forbid or [], tools, earlier or [])


def _texts(name: str, value: Any, is_cell: bool) -> list[str] | None:
    """Return a field's value as a list, or None if it is blank. A cell has one item on each line, or a JSON list."""
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    if is_cell:
        value = _list_in(value)
    items: Iterable[Any] = value if isinstance(value, list) else [value]
    if not all(type(item) in (str, int, float) and str(item).strip() for item in items):
        raise ValueError(f'has "{name}": {shorten(json.dumps(value), 80)}. Give text or a list of texts, none empty.')
    return [str(item) for item in items]


def _list_in(cell: str) -> Any:
    if not re.match(r"""\[\s*(["'“]|\]$)""", cell):
        return [line.strip() for line in cell.splitlines() if line.strip()]
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        raise ValueError(f'has a list that is not JSON: {shorten(cell, 80)}. Write it as ["one", "two"].') from None


def _comparable(text: str) -> str:
    """Remove the differences of letter case, of how accents are encoded, and of the kind and amount of white space."""
    return re.sub(r"\s+", " ", unicodedata.normalize("NFC", text.casefold()))
