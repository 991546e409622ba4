"""The inputs of a form, made from a tool's schema, and what a person's entry in each means."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

from pegboard.errors import ArgumentError
from pegboard.tools import Json, Tool
from pegboard.tools.derived import portable_form
from pegboard.tools.schemas import follow

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?", re.IGNORECASE)
_MAX_TITLE_DEPTH = 4
"""Enough for an optional list of a referenced choice. A limit also ends a schema that refers to itself."""
_JSON_TYPES = {list: "array", dict: "object", bool: "boolean", int: "integer", float: "number"}


@dataclass(frozen=True)
class Choice:
    """One of a field's allowed values."""

    value: Any
    label: str


@dataclass(frozen=True)
class Field:
    """One input of a form, made from one property of a schema."""

    name: str
    types: list[str]
    required: bool
    nullable: bool
    description: str
    default: Any
    choices: list[Choice]
    """The allowed values, if they are fixed. The browser sends an index into this list, so a choice keeps its type."""
    multiple: bool
    """Whether the value is a list of any of the `choices`."""

    @property
    def key(self) -> str:
        """The input's name in the submitted form."""
        return f"argument:{self.name}"

    @property
    def hint(self) -> str:
        """The default value as text, for a placeholder."""
        labels = [choice.label for choice in self.choices if _as_json(choice.value) == _as_json(self.default)]
        return "" if self.default is None else next(iter(labels), _as_text(self.default))

    def choice_key(self, index: int) -> str:
        """The name of the checkbox for one of several choices."""
        return f"choice:{index}:{self.name}"

    def is_default(self, choice: Choice) -> bool:
        """Whether one of several choices is ticked to begin with."""
        return isinstance(self.default, list) and choice.value in self.default

    def is_given(self, form: Mapping[str, str]) -> bool:
        """Whether the form has a value for this field. Ticking no box is one, where leaving it out would differ."""
        if self.multiple:
            return bool(self.required or self.default or self.read(form))
        text = form.get(self.key, "")
        return bool(text if "string" in self.types else text.strip())

    def read(self, form: Mapping[str, str]) -> Any:
        """Convert what the user entered to the property's type, or raise `ArgumentError`."""
        if self.multiple:
            return [choice.value for index, choice in enumerate(self.choices) if self.choice_key(index) in form]
        text = form[self.key]
        if self.choices:
            values = {str(index): choice.value for index, choice in enumerate(self.choices)}
            if text not in values:
                raise ArgumentError(f"{self.name} has no such choice. Load the page again.")
            return values[text]
        if "string" in self.types:
            return self._other_than_text(text)
        takes_number = {"number", "integer"}.intersection(self.types)
        if takes_number and (number := _parse_number(text)) is not None:
            return int(number) if "number" not in self.types and number == int(number) else number
        try:
            return parse_json(text)
        except ValueError as error:
            if not self.types:  # The schema allows any type, so text that is not JSON is a string.
                return text
            if takes_number == set(self.types):
                raise ArgumentError(f"{self.name} must be a number, such as 12 or -0.5, not {text[:80]!r}.") from error
            raise ArgumentError(f"{self.name} must be JSON ({' or '.join(self.types)}): {error}.") from error

    def _other_than_text(self, text: str) -> Any:
        """Return the value that the text is the JSON of, if the field takes its type too, and otherwise the text."""
        if self.types != ["string"]:
            with suppress(ValueError):
                value = parse_json(text)
                kind = _JSON_TYPES.get(type(value))
                is_taken = kind in self.types or (kind == "integer" and "number" in self.types)
                # A number that would be written differently, such as the version 1.10, is meant as text.
                if is_taken and (isinstance(value, list | dict) or _as_json(value) == text.strip()):
                    return value
                if isinstance(value, str):  # Quotes make text of what would be another type.
                    return value
        return text


def fields_of(tool: Tool) -> list[Field]:
    """Return a field for each top-level property of the tool's input schema."""
    # The portable schema has its `$ref`s inlined, and the call path accepts arguments that follow it.
    portable = portable_form(tool)
    originals = tool.input_schema.get("properties")
    fields = []
    for name, schema in portable.schema.get("properties", {}).items():
        original = originals.get(portable.originals.get(name, name)) if isinstance(originals, dict) else None
        titles = dict(_titles(original, tool.input_schema))
        fields.append(_field(name, schema, name in portable.schema.get("required", ()), titles))
    return fields


def parse_json(text: str) -> Any:
    """Parse strict JSON, which has no `NaN` or `Infinity`, or raise `ValueError`."""

    def finite(word: str) -> float:
        if not math.isfinite(number := float(word)):
            raise ValueError(f"JSON has no {word[:80]}")
        return number

    try:
        return json.loads(text, parse_constant=finite, parse_float=finite)
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error


def _parse_number(text: str) -> float | None:
    """Read a number as people type it, such as `.5`, `+3` or `007`."""
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    if not _NUMBER.fullmatch(text) or not math.isfinite(float(text)):
        return None
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def _field(name: str, schema: Any, required: bool, titles: Mapping[str, str]) -> Field:
    schema = schema if isinstance(schema, dict) else {}
    branches = _branches(schema)
    types = list(dict.fromkeys(kind for branch in branches for kind in _types(branch) if kind != "null"))
    nullable = any("null" in _types(branch) for branch in schema.get("anyOf", [schema]) if isinstance(branch, dict))
    is_list = types == ["array"] and len(branches) == 1 and "prefixItems" not in branches[0]
    items = _values(branches[0].get("items"), booleans=False) if is_list else []
    choices = [Choice(value, titles.get(_as_json(value), _as_text(value))) for value in items or _values(schema)]
    description = str(schema.get("description", ""))
    return Field(name, types, required, nullable, description, schema.get("default"), choices, multiple=bool(items))


def _branches(schema: Any) -> list[Json]:
    """Return a schema's alternatives, however they are nested, without the one for null."""
    if not isinstance(schema, dict):
        return []
    if "anyOf" not in schema:
        return [] if schema.get("type") == "null" else [schema]
    shared = {"type": schema["type"]} if "type" in schema else {}  # A type beside `anyOf` holds for each branch.
    return [shared | branch for option in schema["anyOf"] for branch in _branches(option)]


def _types(schema: Json) -> list[str]:
    declared = schema.get("type", [])
    return [declared] if isinstance(declared, str) else list(declared)


def _values(schema: Any, *, booleans: bool = True) -> list[Any]:
    """Return a schema's allowed values, or none unless every branch has a fixed set."""

    def of_branch(branch: Json) -> list[Any]:
        if "const" in branch:
            return [branch["const"]]
        is_boolean = booleans and set(_types(branch)) - {"null"} == {"boolean"}
        return list(branch.get("enum") or ([True, False] if is_boolean else []))

    by_branch = [of_branch(branch) for branch in _branches(schema)]
    return list(chain.from_iterable(by_branch)) if all(by_branch) else []


def _titles(schema: Any, root: Json, depth: int = 0) -> Iterator[tuple[str, str]]:
    """Yield the JSON and the title of each titled choice. The portable schema has neither of the two forms of these."""
    if not isinstance(schema, dict) or depth > _MAX_TITLE_DEPTH:
        return
    if "const" in schema and isinstance(schema.get("title"), str) and depth:
        yield _as_json(schema["const"]), schema["title"]
    if isinstance(schema.get("enum"), list) and isinstance(schema.get("enumNames"), list):
        yield from zip(map(_as_json, schema["enum"]), map(str, schema["enumNames"]), strict=False)
    options = [each for key in ("oneOf", "anyOf") if isinstance(schema.get(key), list) for each in schema[key]]
    for inner in [schema.get("items"), follow(root, schema.get("$ref")), *options]:
        yield from _titles(inner, root, depth + 1)


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else _as_json(value)
