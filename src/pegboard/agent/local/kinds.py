"""What kind of thing a value is, and which tools take that kind.

A small model's commonest mistake is to give the value that it has to the tool that it wants: an order's number as a
customer's. The words around a value say what it is, and the names of a tool and its argument say what they take.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from pegboard.agent.local.conversation import Result
from pegboard.agent.local.grammar import alternatives, is_id
from pegboard.agent.local.grounding import PATH_ARGUMENT, is_code, is_size
from pegboard.agent.local.tool_selection import ToolSelection
from pegboard.search.shapes import parse
from pegboard.search.words import spell_out, terms
from pegboard.tools.tool import Json, Tool

_CODES = set(terms("id uuid number no num code reference ref key"))
_NOT_KINDS = _CODES | set(terms("name get find list search lookup look up show describe fetch read info details all"))
_FREE_TEXT = set(terms("query text content expression pattern keyword term"))
_NAMES = set(terms("name title query"))
_MAX_SUGGESTED = 3


class Kinds:
    """The kinds of the values in a question and in its results so far."""

    def __init__(self, selection: ToolSelection, question: str, results: Sequence[Result]) -> None:
        self._selection, self._question, self._results = selection, question, results

    def better_tools(self, name: str, argument: str, value: Any) -> list[str]:
        """Return the tools that take this value's kind, if the tool that it was given to takes another."""
        tool = self._selection.tools[name]
        if not _names_a_thing(argument, value) or self._fits(tool, argument, value):
            return []
        kinds = self._kinds_of(value)
        takers = [
            other
            for other, needs in self._untried(tool, value)
            if needs and kinds & (_nouns(needs) or _subject(other.name))
        ]
        # The tool that is named for the kind gives its whole record, and so the most ways to go on.
        takers.sort(key=lambda other: not kinds & _subject(other.name))
        return [other.name for other in takers[:_MAX_SUGGESTED]]

    def other_ways(self, last: Result) -> list[str]:
        """Return the untried reads that may take the value of a call that failed, or that found nothing."""
        tool = self._selection.tools.get(last.tool)
        given = [(key, value) for key, value in last.arguments.items() if _names_a_thing(key, value)]
        if not tool or not given:
            return []
        argument, value = given[0]
        if is_code(value) and _CODES.isdisjoint(terms(argument)) and (takers := self._taking_an_id(tool, value)):
            return takers
        if not last.failed:
            return []
        if better := self.better_tools(tool.name, argument, value):
            return better
        if _has_digit(value) and self._fits(tool, argument, value):
            return []  # It is the right kind of id, so the thing is not there.
        words = set(terms(f"{self._question} {tool.name} {argument}"))

        def promise(other: Tool, needs: str) -> tuple[int, bool]:
            return len(words & set(terms(f"{other.name} {other.description[:160]}"))), "name" in terms(needs)

        others = [
            (other, needs)
            for other, needs in self._untried(tool, value)
            if any(promise(other, needs)) and argument not in other.input_schema.get("properties", {})
        ]
        others.sort(key=lambda pair: promise(*pair), reverse=True)
        return [other.name for other, _ in others[:_MAX_SUGGESTED]]

    def sources(self, name: str, argument: str) -> list[str]:
        """Return the untried reads that may give a tool's argument, and that take something which is at hand."""
        fields = re.findall(r'"(\w+)":', " ".join(result.text for result in self._results if not result.failed))
        at_hand = set(terms(" ".join([self._question, *fields])))
        tried = {result.tool for result in self._results}
        has_only_words = not self._results and not _has_digit(self._question)

        def promise(tool: Tool) -> int:
            required = tool.input_schema.get("required", [])
            if tool.name in tried or argument in tool.input_schema.get("properties", {}):
                return 0
            takes = set[str]().union(_subject(tool.name), *map(_nouns, required))
            gives = set(terms(f"{tool.name} {tool.description[:160]}"))
            if any(is_id(needs) and (has_only_words or not _nouns(needs) <= at_hand) for needs in required):
                return 0
            takes_a_name = has_only_words and not _NAMES.isdisjoint(terms(" ".join(required)))
            return bool(takes & at_hand or takes_a_name) + bool(_nouns(argument) & gives)

        reads = filter(promise, self._selection.reads_of(self._selection.tools[name].server))
        return [tool.name for tool in sorted(reads, key=promise, reverse=True)[:_MAX_SUGGESTED]]

    def unexplained(self, answer: str) -> tuple[str, list[str]] | None:
        """Return an id that an answer gives though none was asked for, and the untried reads that say what it is."""
        if _CODES.intersection(terms(self._question)):
            return None
        for result in self._results:
            tool = self._selection.tools.get(result.tool)
            for field, value in re.findall(r'"(\w+)": ?"?([\w-]+)["\s,}]', result.text):
                holds_id = is_id(field) or terms(field)[-1:] == ["code"]
                if not (tool and holds_id and _holds(answer, value)) or _holds(self._question, value):
                    continue
                if any(value in map(str, other.arguments.values()) for other in self._results):
                    continue
                if takers := [
                    other.name for other, needs in self._untried(tool, value) if _nouns(needs) & _nouns(field)
                ]:
                    return value, takers[:_MAX_SUGGESTED]
        return None

    def _taking_an_id(self, searched: Tool, code: str) -> list[str]:
        """Return the reads that take an id of this code's kind, or of the kind that it was searched for as."""
        kinds = self._kinds_of(code) | _subject(searched.name)
        return [tool.name for tool, needs in self._untried(searched, code) if is_id(needs) and kinds & _nouns(needs)]

    def _fits(self, tool: Tool, argument: str, value: Any) -> bool:
        named = _nouns(argument)
        takes_id = is_id(argument) or not _CODES.isdisjoint(terms(argument))
        takes = named if named and takes_id else named | _nouns(self._selection.label(tool.name))
        return bool(takes & self._kinds_of(value))

    def _untried(self, beside: Tool, value: Any) -> Iterator[tuple[Tool, str]]:
        """Yield the server's other reads that need nothing, or one argument that the value may be, with its name."""
        tried = {r.tool for r in self._results if not r.arguments or str(value) in map(str, r.arguments.values())}
        for tool in self._selection.reads_of(beside.server):
            required = tool.input_schema.get("required", [])
            if tool.name in (beside.name, *tried) or len(required) > 1:
                continue
            if not required or _may_take(tool, required[0], value):
                yield tool, "".join(required)

    def _kinds_of(self, value: Any) -> set[str]:
        """Return the words that stand next to a value: `order` for "order 7001" and for `"order_id": 7001`."""
        whole = rf"(?<![\w-]){re.escape(str(value))}(?![\w-])"
        before = re.compile(rf"""\b(\w+(?: (?:number|id|code|reference))?)["']?[:=]? ?[#"']?{whole}""", re.IGNORECASE)
        labels = [*before.findall(self._question), *re.findall(rf"{whole} (\w+)", self._question)]
        kinds = set[str]().union(*map(_nouns, labels))
        for result in self._results:
            if result.failed or not re.search(whole, result.text):
                continue
            labels = before.findall(result.text)
            kinds = kinds.union(*map(_nouns, labels))
            items = parse(result.text)
            is_bare = isinstance(items, list) and str(value) in map(str, items)
            if is_bare or any(label.lower() in ("id", "uuid") for label in labels):
                kinds |= _subject(result.tool)
        return kinds


def without_kind(failed: Result) -> Json | None:
    """Return a call's arguments with the word for the kind cut from a name: "billing" for "billing service"."""
    for argument, value in failed.arguments.items():
        if not (isinstance(value, str) and _names_a_thing(argument, value)):
            continue
        kinds = _nouns(argument) | _subject(failed.tool)
        for pattern in (r"(?P<name>.+)[ _-](?P<kind>\w+)", r"(?P<kind>[^\W_]+)[ _-](?P<name>.+)"):
            parts = re.fullmatch(pattern, value)
            if parts and kinds & _nouns(parts["kind"]) and all(map(terms, parts["name"].split())):
                return failed.arguments | {argument: parts["name"]}
    return None


def _names_a_thing(argument: str, value: Any) -> bool:
    words = set(terms(argument))
    if isinstance(value, str):
        return 0 < len(value) <= 60 and not PATH_ARGUMENT.search(argument) and not words & _FREE_TEXT
    # An operand such as `b` is of no kind, and a limit names nothing.
    return type(value) is int and (bool(words & _CODES) or (len(argument) > 2 and not is_size(argument)))


def _may_take(tool: Tool, argument: str, value: Any) -> bool:
    schema = alternatives(tool.input_schema.get("properties", {}).get(argument), tool.input_schema)[0]
    if schema.get("type") in ("integer", "number"):
        return str(value).isdigit()
    if schema.get("type", "string") != "string" or "enum" in schema or PATH_ARGUMENT.search(argument):
        return False
    return _has_digit(value) or not _CODES.intersection(terms(argument))


def _holds(text: str, value: str) -> bool:
    return bool(re.search(rf"(?<![\w.-]){re.escape(value)}(?![\w-]|[.,]\d)", text))


def _has_digit(value: Any) -> bool:
    return any(map(str.isdigit, str(value)))


def _nouns(name: str) -> set[str]:
    return set(terms(spell_out(name))) - _NOT_KINDS


def _subject(tool: str) -> set[str]:
    """Return the word for what a tool is about: `member` for `list_team_members_by_role`."""
    words = re.split(r" (?:by|for|of|in|from) ", spell_out(tool.rpartition("__")[2]).lower())[0]
    return set([term for term in terms(words) if term not in _NOT_KINDS][-1:])
