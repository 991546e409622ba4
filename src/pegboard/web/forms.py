"""HTML forms: the fields for a tool's schema, and the arguments that a submitted form stands for."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request

from pegboard.errors import ArgumentError
from pegboard.tools import Json, Tool
from pegboard.tools.derived import portable_form

MAX_FORM_BYTES = 10_000_000


@dataclass(frozen=True)
class Field:
    """One input of a form, made from one property of a schema."""

    name: str
    types: list[str]
    required: bool
    description: str
    default: Any
    choices: list[Any]
    """The allowed values, if they are fixed. The browser sends an index into this list, so a choice keeps its type."""

    @property
    def key(self) -> str:
        """The input's name in the submitted form."""
        return f"argument:{self.name}"

    @property
    def hint(self) -> str:
        """The default value as text, for a placeholder."""
        if self.default is None or isinstance(self.default, str):
            return self.default or ""
        return json.dumps(self.default, ensure_ascii=False)

    def parse(self, text: str) -> Any:
        """Convert what the user entered to the property's type, or raise `ArgumentError`."""
        if self.choices:
            choices = {str(index): choice for index, choice in enumerate(self.choices)}
            if text not in choices:
                raise ArgumentError(f"{self.name} has no such choice. Load the page again.")
            return choices[text]
        if "string" in self.types:
            return text
        try:
            return parse_json(text)
        except ValueError as error:
            if not self.types:  # The schema allows any type, so text that is not JSON is a string.
                return text
            if set(self.types) <= {"number", "integer"}:
                raise ArgumentError(f"{self.name} must be a number, such as 12 or -0.5, not {text[:80]!r}.") from error
            raise ArgumentError(f"{self.name} must be JSON ({' or '.join(self.types)}): {error}.") from error


async def read_form(request: Request) -> dict[str, str]:
    """Read a submitted form, which the page's script sends as one JSON object of strings."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_FORM_BYTES:
            raise HTTPException(413, f"The form is over {MAX_FORM_BYTES:,} bytes. Send less.")
    try:
        form = json.loads(body)
    except (ValueError, RecursionError):
        form = None
    if not isinstance(form, dict) or not all(isinstance(value, str) for value in form.values()):
        raise HTTPException(400, "A form must be a JSON object whose values are text.")
    return form


def fields_of(tool: Tool) -> list[Field]:
    """Return a field for each top-level property of the tool's input schema."""
    # The portable schema has its `$ref`s inlined, and the call path accepts arguments that follow it.
    schema = portable_form(tool).schema
    required = schema.get("required", ())
    return [_field(name, subschema, name in required) for name, subschema in schema.get("properties", {}).items()]


def arguments_of(tool: Tool, form: Mapping[str, str], *, defaults: bool = False) -> Json:
    """Convert a submitted form to the tool's arguments.

    An empty field is left out, unless it is a required string, or `defaults` is set and it has a default. The object in
    the form's `json` input overrides the fields.
    """
    arguments = {}
    for field in fields_of(tool):
        text = form.get(field.key, "")
        takes_text = "string" in field.types and not field.choices
        is_given = bool(text or field.required) if takes_text else bool(text.strip())
        if defaults and not text and field.default is not None:
            arguments[field.name] = field.default
        elif is_given:
            arguments[field.name] = field.parse(text)
    return arguments | parse_object(form.get("json", "").strip() or "{}")


def parse_object(text: str) -> Json:
    """Parse arguments that were typed as a JSON object, or raise `ArgumentError`."""
    try:
        arguments = parse_json(text)
    except ValueError as error:
        raise ArgumentError(f"The arguments are not JSON: {error}.") from error
    if not isinstance(arguments, dict):
        raise ArgumentError('The arguments must be a JSON object, such as {"city": "Oslo"}.')
    return arguments


def parse_json(text: str) -> Any:
    """Parse strict JSON, which has no `NaN` or `Infinity`, or raise `ValueError`."""

    def refuse_constant(word: str) -> None:
        raise ValueError(f"JSON has no {word}")

    try:
        return json.loads(text, parse_constant=refuse_constant)
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error


def _field(name: str, schema: Any, required: bool) -> Field:
    schema = schema if isinstance(schema, dict) else {}
    branches = [
        branch for branch in schema.get("anyOf", [schema]) if isinstance(branch, dict) and branch.get("type") != "null"
    ]
    types = [kind for branch in branches for kind in _types(branch) if kind != "null"]
    # A drop-down list can be offered only if every branch has a fixed set of values.
    choices_by_branch = [_choices(branch) for branch in branches]
    choices = list(chain.from_iterable(choices_by_branch)) if all(choices_by_branch) else []
    description = str(schema.get("description", ""))
    return Field(name, list(dict.fromkeys(types)), required, description, schema.get("default"), choices)


def _types(schema: Json) -> list[str]:
    declared = schema.get("type", [])
    return [declared] if isinstance(declared, str) else list(declared)


def _choices(schema: Json) -> list[Any]:
    if "const" in schema:
        return [schema["const"]]
    return list(schema.get("enum") or ([True, False] if schema.get("type") == "boolean" else []))
