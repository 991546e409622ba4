"""A step as the model writes it: a line of thought, then calls such as `add(a=1, b=2)` or the last words.

The engine samples only what the grammar allows, so a name, a type or a bracket cannot be wrong. Calls are not JSON,
because that takes twice the tokens, and tokens are the wait.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pegboard.search.words import spell_out
from pegboard.tools.tool import Json

_MAX_CALLS = 4
_MAX_DEPTH = 4
_VALUES = r"""
string ::= "\"" ([^"\\\x00-\x1F] | "\\" ["\\nt])* "\""
id ::= "\"" [^"\\\x00-\x1F]{1,120} "\""
integer ::= "-"? ("0" | [1-9] [0-9]*)
number ::= integer ("." [0-9]+)?
boolean ::= "true" | "false"
object ::= "{" (string ": " value (", " string ": " value)*)? "}"
value ::= string | number | boolean | "null" | object | "[" (value (", " value)*)? "]"
"""
_CALL = re.compile(r"Call: ([^\s(]+)\(")
_LAST_WORDS = re.compile(r"(?:Answer(?: in (?P<language>\w+))?: |(?P<unable>Unable): )+")  # It may write both.
_ARGUMENT = re.compile(r"(?:, )?([^=()]+)=")


@dataclass
class WrittenStep:
    """One step of the model's: a thought, and then either calls or words."""

    thought: str
    calls: list[tuple[str, Json]] = field(default_factory=list)
    words: str = ""
    unable: bool = False
    """Whether the words say why there is no answer."""
    language: str = ""
    """The language of an answer. Unless the model names it first, it answers every question in English."""

    def __str__(self) -> str:
        lines = [f"Call: {as_call(*call)}" for call in self.calls]
        label = "Unable" if self.unable else f"Answer in {self.language}" if self.language else "Answer"
        ending = f"{label}: {self.words}"
        return "\n".join([f"Thought: {self.thought}", *(lines or [ending])])


class _WrittenFloat(float):
    """A number that keeps its digits as they were written. As text, version 3.10 is not 3.1."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text


def as_call(name: str, arguments: Json) -> str:
    """Return a call as the model writes it."""
    return f"{name}({', '.join(f'{key}={_json(value)}' for key, value in arguments.items())})"


def grammar(schemas: Mapping[str, Json], *, thought: str = "", must_call: bool = False) -> str:
    """Return the grammar of a step in llama.cpp's GBNF, given each tool's schema by its name.

    The calls of one step are all to one tool. Left free, the model writes a whole chain before it has any result.
    With a `thought`, the model must write that one.
    """
    words = '("Answer in " [A-Z] [a-z]{2,15} ": " | "Unable: ") [^\\x00 \\n] [^\\x00]*'
    rules, actions = [], [] if must_call and schemas else [words]
    for number, (name, schema) in enumerate(schemas.items()):
        rules.append(f'call{number} ::= {_text(f"Call: {name}(")} {_members(schema, schema, 0)} ")"')
        actions.append(f'call{number} ("\\n" call{number}){{0,{_MAX_CALLS - 1}}}')
    line = _text(thought) if thought else "[^\\n]{1,400}"
    return "\n".join([f'root ::= "Thought: " {line} "\\n" ({" | ".join(actions)})', *rules]) + _VALUES


def parse(text: str) -> WrittenStep:
    """Parse the text of a step. A call that the token limit cut off is left out."""
    thought, _, action = text.removeprefix("Thought: ").partition("\n")
    reply = WrittenStep(thought.strip())
    if label := _LAST_WORDS.match(action):
        # The model may run on into a step of its own invention.
        words = re.split(r"\n(?:Thought|Call|Result|Question|Answer(?: in \w+)?|Unable): ", action[label.end() :])[0]
        return WrittenStep(reply.thought, [], words.strip(), bool(label["unable"]), label["language"] or "")
    for line in action.split("\n"):
        with suppress(ValueError):
            if call := _CALL.match(line):
                arguments, at = {}, call.end()
                while argument := _ARGUMENT.match(line, at):
                    value, at = json.JSONDecoder().raw_decode(line, argument.end())
                    is_decimal = isinstance(value, float)
                    arguments[argument[1]] = _WrittenFloat(line[argument.end() : at]) if is_decimal else value
                if line.startswith(")", at):
                    reply.calls.append((call[1], arguments))
    return reply


def as_typed(schema: Json, arguments: Json) -> Json:
    """The arguments, with a number as text where the tool takes only text."""

    def takes_text(name: str) -> bool:
        return all(kind.get("type") == "string" for kind in alternatives(schema["properties"].get(name), schema))

    def typed(name: str, value: Any) -> Any:
        if isinstance(value, int | float) and takes_text(name):
            return str(value)
        return float(value) if isinstance(value, float) else value

    return {name: typed(name, value) for name, value in arguments.items()}


def is_id(argument: str) -> bool:
    """Return whether an argument's name says that it holds an identifier."""
    return bool(re.search(r"\b(?:id|uuid|sku|sha|hash)s?$", spell_out(argument), re.IGNORECASE))


def alternatives(schema: Any, root: Json) -> list[Json]:
    """The plain schemas that a value may fit, null aside, with references followed."""
    found: list[Json] = []
    pending = [schema]
    for _ in range(50):  # References may form a circle.
        if not pending:
            break
        if not isinstance(schema := pending.pop(0), dict):
            found.append({})
        elif isinstance(reference := schema.get("$ref"), str):
            group, _, name = reference.removeprefix("#/").partition("/")
            pending.append(root.get(group, {}).get(name))
        elif branches := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
            pending += branches
        elif isinstance(schema.get("type"), list):
            pending += [schema | {"type": kind} for kind in schema["type"]]
        elif schema.get("type") != "null":
            found.append(schema | {"enum": [schema["const"]]} if "const" in schema else schema)
    return found or [{}]


def _members(schema: Json, root: Json, depth: int) -> str:
    """The required members in order, then any others: a call's arguments, or below them an object's fields."""
    required: list[str] = []
    optional: list[str] = []
    for name, child in schema.get("properties", {}).items():
        value = _value(child, root, depth + 1)
        if value == "(string)" and not depth:
            # A model that is forced to open a quotation where it meant a number may never close it.
            value = f"({'id' if is_id(name) else 'string'} | number)"
        member = f"{_text(f'{_json(name)}: ' if depth else f'{name}=')} {value}"
        (required if name in schema.get("required", ()) else optional).append(member)
    start = ' ", " '.join(required)
    if not optional:
        return start
    either = f"({' | '.join(optional)})"
    return f'{start} (", " {either})*' if required else f'({either} (", " {either})*)?'


def _value(schema: Any, root: Json, depth: int) -> str:
    choices = []
    for option in alternatives(schema, root):
        kind = option.get("type")
        if option.get("enum"):
            choices += [_text(_json(choice)) for choice in option["enum"]]
        elif kind == "array" and depth < _MAX_DEPTH:
            item = _value(option.get("items"), root, depth + 1)
            choices.append(f'"[" ({item} (", " {item})*)? "]"')
        elif option.get("properties") and depth < _MAX_DEPTH:
            choices.append(f'"{{" {_members(option, root, depth)} "}}"')
        else:
            choices.append(kind if kind in ("string", "integer", "number", "boolean", "object") else "value")
    return f"({' | '.join(choices)})"


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _text(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
