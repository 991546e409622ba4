"""A form from a tool's schema, and the arguments that a filled one stands for."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pegboard.errors import ArgumentError
from pegboard.tools import Json, Tool
from pegboard.tools.derived import portable_form


@dataclass(frozen=True)
class Field:
    name: str
    types: list[str]
    required: bool
    description: str
    default: Any
    choices: list[Any]
    """A choice is sent as its place in this list, so that it keeps its type."""

    @property
    def key(self) -> str:
        return f"argument:{self.name}"

    @property
    def hint(self) -> str:
        if self.default is None or isinstance(self.default, str):
            return self.default or ""
        return json.dumps(self.default, ensure_ascii=False)

    def read(self, text: str) -> Any:
        if self.choices:
            choices = {str(place): choice for place, choice in enumerate(self.choices)}
            if text not in choices:
                raise ArgumentError(f"{self.name} has no such choice. Load the page again.")
            return choices[text]
        if "string" in self.types:
            return text
        try:
            return parse_json(text)
        except ValueError as error:
            if not self.types:  # Anything will do, so text will.
                return text
            if set(self.types) <= {"number", "integer"}:
                raise ArgumentError(f"{self.name} must be a number, such as 12 or -0.5, not {text[:80]!r}.") from error
            raise ArgumentError(f"{self.name} must be JSON ({' or '.join(self.types)}): {error}.") from error


def fields_of(tool: Tool) -> list[Field]:
    # The form that models get has its references filled in, and the call path takes it.
    schema = portable_form(tool).schema
    required = schema.get("required", ())
    return [_field(name, each, name in required) for name, each in schema.get("properties", {}).items()]


def arguments_of(tool: Tool, form: Mapping[str, str], *, defaults: bool = False) -> Json:
    """An empty field is left out, unless it is text that the tool requires. What is under `json` goes on top."""
    arguments = {}
    for field in fields_of(tool):
        text = form.get(field.key, "")
        takes_text = "string" in field.types and not field.choices
        if defaults and not text and field.default is not None:
            arguments[field.name] = field.default
        elif (text or field.required) if takes_text else text.strip():
            arguments[field.name] = field.read(text)
    return arguments | parse_object(form.get("json", "").strip() or "{}")


def parse_object(text: str) -> Json:
    try:
        arguments = parse_json(text)
    except ValueError as error:
        raise ArgumentError(f"The arguments are not JSON: {error}.") from error
    if not isinstance(arguments, dict):
        raise ArgumentError('The arguments must be a JSON object, such as {"city": "Oslo"}.')
    return arguments


def parse_json(text: str) -> Any:
    def refuse(word: str) -> None:
        raise ValueError(f"JSON has no {word}")

    try:
        return json.loads(text, parse_constant=refuse)
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error


def _field(name: str, schema: Any, required: bool) -> Field:
    schema = schema if isinstance(schema, dict) else {}
    options = [each for each in schema.get("anyOf", [schema]) if isinstance(each, dict) and each.get("type") != "null"]
    named = [each.get("type", []) for each in options]
    types = [kind for each in named for kind in ([each] if isinstance(each, str) else each) if kind != "null"]
    lists = [_choices(each) for each in options]
    choices = [choice for each in lists for choice in each] if all(lists) else []
    description = str(schema.get("description", ""))
    return Field(name, list(dict.fromkeys(types)), required, description, schema.get("default"), choices)


def _choices(schema: Json) -> list[Any]:
    if "const" in schema:
        return [schema["const"]]
    return list(schema.get("enum") or ([True, False] if schema.get("type") == "boolean" else []))
