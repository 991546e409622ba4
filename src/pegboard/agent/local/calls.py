"""Calls as a small model writes them, `[add(a=1, b=2)]`: half the tokens of JSON, and tokens are the wait.

The engine samples only what the grammar allows, so a name, a type or a bracket cannot be wrong.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pegboard.config.text import shorten
from pegboard.tools.tool import Json

NO_TOOL = "[no_tool_needed()]"
Menu = Mapping[str, Json]
"""Tools in OpenAI's form, by the names that the model sees."""

_MOST_CALLS = 4
_VALUES = r"""
string ::= "\"" ([^"\\\x00-\x1F] | "\\" ["\\nt])* "\""
integer ::= "-"? ("0" | [1-9] [0-9]*)
number ::= integer ("." [0-9]+)?
boolean ::= "true" | "false"
object ::= "{" (string ": " value (", " string ": " value)*)? "}"
value ::= string | number | boolean | "null" | object | "[" (value (", " value)*)? "]"
"""
_CALL = re.compile(r"(?:\[|\), )([\w-]+)\(")
_ARGUMENT = re.compile(r"(?:, )?([^=()]+)=")


def describe(name: str, function: Json) -> str:
    required, optional = _arguments(function)
    arguments = ", ".join([*required, *(f"{argument}?" for argument in optional)])
    return f"{name}({shorten(arguments, 200)}): {purpose(function)}"


def purpose(function: Json) -> str:
    """The first sentence of a tool's description."""
    return shorten(re.split(r"(?<=[a-z)]{2}\.)\s|\n", function.get("description", "").strip(), maxsplit=1)[0], 160)


def grammar(menu: Menu, *, must_call: bool) -> str:
    """In llama.cpp's GBNF: no call, or a few."""
    calls = " | ".join(_call(name, function) for name, function in menu.items())
    none = "" if must_call else f"{_text(NO_TOOL)} | "
    return f'root ::= {none}"[" call (", " call){{0,{_MOST_CALLS - 1}}} "]"\ncall ::= {calls}{_VALUES}'


def parse(text: str) -> list[tuple[str, Json]]:
    """The whole calls in a reply. One that the token limit cut off is left out."""
    calls: list[tuple[str, Json]] = []
    at = 0
    with suppress(ValueError):
        while text != NO_TOOL and (call := _CALL.match(text, at)):
            arguments, at = {}, call.end()
            while argument := _ARGUMENT.match(text, at):
                arguments[argument[1]], at = json.JSONDecoder().raw_decode(text, argument.end())
            if text.startswith(")", at):
                calls.append((call[1], arguments))
    return calls


def _arguments(function: Json) -> tuple[Json, Json]:
    schema = function.get("parameters", {})
    properties, required = schema.get("properties", {}), schema.get("required", ())
    return (
        {name: child for name, child in properties.items() if name in required},
        {name: child for name, child in properties.items() if name not in required},
    )


def _call(name: str, function: Json) -> str:
    required, optional = (
        [f"{_text(argument + '=')} {_value(schema)}" for argument, schema in group.items()]
        for group in _arguments(function)
    )
    either = f"({' | '.join(optional)})"
    start = ' ", " '.join(required)
    if optional:
        more = f'(", " {either}){{0,3}}'
        start = f"{start} {more}" if required else f"({either} {more})?"
    return f'{_text(name + "(")} {start} ")"'


def _value(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "value"
    kind = schema.get("type")
    if schema.get("enum"):
        choices = [_text(json.dumps(choice, ensure_ascii=False)) for choice in schema["enum"]]
    elif "anyOf" in schema or isinstance(kind, list):
        branches = schema.get("anyOf") or [schema | {"type": one} for one in kind or ()]
        choices = [_value(branch) for branch in branches if branch.get("type") != "null"]
    elif kind == "array":
        item = _value(schema.get("items"))
        choices = [f'"[" ({item} (", " {item})*)? "]"']
    else:
        choices = [kind] if kind in ("string", "integer", "number", "boolean", "object") else []
    return f"({' | '.join(choices or ['value'])})"


def _text(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
