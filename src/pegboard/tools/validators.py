"""Choosing a validator for a tool's schema, so that no schema can make validation slow or use the network."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn

from pegboard.tools.derived import per_tool, portable_form
from pegboard.tools.keywords import SCHEMA_LIST
from pegboard.tools.schemas import follow, schema_problem
from pegboard.tools.tool import Json, Tool

if TYPE_CHECKING:
    from jsonschema_rs import Validator

_MAX_STEPS = 1_000_000
_SHORT_CALL = 2_000
_SAME_VALUE = ("not", "if", "then", "else")
# Loosening a part of one of these could refuse what the server takes.
_NOT_LOOSE = (*_SAME_VALUE, "oneOf", "contains", "propertyNames", "dependentSchemas", "pattern", "patternProperties")


def validator_for(tool: Tool, arguments: Json) -> "Validator | None":
    """Return a validator for the tool's original schema.

    If that schema is invalid, or would take too long on these arguments, the validator is for a looser form of it. None
    means that the arguments cannot be checked here.
    """
    if portable_form(tool).fully_inlined or (
        _is_within_limits(tool) and _StepCounter(tool.input_schema).is_within_limit(arguments)
    ):
        # Look-arounds and back-references take more than linear time, so they are tried on short calls only.
        exact = _linear(tool) or (_backtracking(tool) if len(str(arguments)) <= _SHORT_CALL else None)
        if exact:
            return exact
    return _loose(tool)


@per_tool
def _is_within_limits(tool: Tool) -> bool:
    return isinstance(tool.input_schema, dict) and schema_problem(tool.input_schema) is None


@per_tool
def _linear(tool: Tool) -> "Validator | None":
    return _compile(tool.input_schema)


@per_tool
def _backtracking(tool: Tool) -> "Validator | None":
    return _compile(tool.input_schema, backtrack=True)


@per_tool
def _loose(tool: Tool) -> "Validator | None":
    return _compile(_loosened(portable_form(tool).repaired))


def _compile(schema: Json, *, backtrack: bool = False) -> "Validator | None":
    from jsonschema_rs import FancyRegexOptions, ReferencingError, RegexOptions, validator_for

    # A validator ignores OpenAPI's `nullable`, and would refuse a null that the server takes.
    if "'nullable': True" in str(schema):
        return None
    patterns = FancyRegexOptions(backtrack_limit=20_000) if backtrack else RegexOptions()
    try:
        return validator_for(schema, validate_formats=False, retriever=_refuse_to_fetch, pattern_options=patterns)
    except (ValueError, ReferencingError):
        return None


def _refuse_to_fetch(uri: str) -> NoReturn:
    raise ValueError(f"A schema may not refer to {uri}.")


def _loosened(schema: Any) -> Any:
    """Keep only a repaired schema's types, bounds and required names. The server checks the rest."""
    if not isinstance(schema, dict):
        return schema
    out = {key: value for key, value in schema.items() if key not in _NOT_LOOSE and not key.startswith("unevaluated")}
    if "patternProperties" in schema:
        out.pop("additionalProperties", None)
    if "properties" in out:
        out["properties"] = {name: _loosened(child) for name, child in out["properties"].items()}
    out |= {key: [_loosened(child) for child in out[key]] for key in ("anyOf", "prefixItems") if key in out}
    return out | {key: _loosened(out[key]) for key in ("items", "additionalProperties") if key in out}


class _StepCounter:
    """Counts the work of a validation without doing it: references can make it grow exponentially, or never end."""

    def __init__(self, root: Json) -> None:
        self.root = root
        self.known: dict[tuple[int, int], float] = {}

    def is_within_limit(self, value: Any) -> bool:
        try:
            return self.count(self.root, value) <= _MAX_STEPS
        except RecursionError:
            return False

    def count(self, schema: Any, value: Any) -> float:
        if not isinstance(schema, dict):
            return 1
        key = id(schema), id(value)
        if key not in self.known:
            # Meeting the same pair again, while it is being counted, is a loop.
            self.known[key] = math.inf
            if self._can_follow(schema):
                self.known[key] = 1 + sum(self.count(*pair) for pair in _applied(self.root, schema, value))
        return self.known[key]

    def _can_follow(self, schema: Json) -> bool:
        if "$dynamicRef" in schema or "$recursiveRef" in schema or ("$id" in schema and schema is not self.root):
            return False
        return "$ref" not in schema or follow(self.root, schema["$ref"]) is not None


def _applied(root: Json, schema: Json, value: Any) -> Iterator[tuple[Any, Any]]:
    """Each subschema with each part of the value that it may be applied to."""
    parts = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []
    for key, child in schema.items():
        if key == "$ref":
            yield follow(root, child), value
        elif key in _SAME_VALUE:
            yield child, value
        elif isinstance(child, list) and key in ("prefixItems", "items"):
            yield from zip(child, parts, strict=False)
        elif isinstance(child, list) and key in SCHEMA_LIST:
            yield from ((branch, value) for branch in child)
        elif not isinstance(child, dict):
            continue
        elif key == "properties" and isinstance(value, dict):
            yield from ((child[name], part) for name, part in value.items() if name in child)
        elif key in ("dependentSchemas", "dependencies"):
            yield from ((branch, value) for branch in child.values())
        elif key == "patternProperties":
            yield from ((branch, part) for branch in child.values() for part in parts)
        elif key == "propertyNames" and isinstance(value, dict):
            yield from ((child, name) for name in value)
        elif key in ("items", "contains") or key.startswith(("additional", "unevaluated")):
            yield from ((child, part) for part in parts)
