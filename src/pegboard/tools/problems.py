"""Sorting a validator's errors: which are real problems with a call, and which value each is about."""

import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError

Path = tuple[str | int, ...]

OMIT: Any = object()
"""Given to `with_changes` as a property's new value, removes that property."""

# These errors are ignored. A pattern that ran out of steps says nothing about the value; a `set` takes duplicates;
# `oneOf` is often written for `anyOf`; and the content keywords only describe.
_LEFT_TO_THE_TOOL = {"BacktrackLimitExceeded", "UniqueItems", "OneOfMultipleValid"}
_LEFT_TO_THE_TOOL |= {"ContentEncoding", "ContentMediaType", "FromUtf8"}


def causes(errors: Iterable["ValidationError"]) -> Iterator["ValidationError"]:
    """Yield the errors that the tool itself would also raise.

    The error of a union is replaced by those of the branch that was most likely meant.
    """
    for error in errors:
        if (branches := _branches(error)) and not _is_among_plain_choices(branches, error):
            yield from min((list(causes(branch)) for branch in branches), key=_branch_distance)
        elif not _tool_may_accept(error):
            yield error


def keyword(error: "ValidationError") -> str:
    """Return the schema keyword that failed, such as "required"."""
    return str(error.schema_path[-1]) if error.schema_path else ""


def wanted_types(error: "ValidationError") -> list[str]:
    """Return the types that the schema allows, if the error is about the value's type."""
    open_branches = [branch for branch in getattr(error.kind, "context", ()) if not any(map(wanted_values, branch))]
    nested = [name for branch in open_branches for each in branch for name in wanted_types(each)]
    return list(dict.fromkeys([*getattr(error.kind, "types", ()), *nested]))


def wanted_values(error: "ValidationError") -> list[Any]:
    """Return the values that the schema allows, if the error is that the value is not one of them."""
    kind: Any = error.kind
    if hasattr(kind, "expected_value"):
        return [kind.expected_value]
    nested = [value for branch in getattr(kind, "context", ()) for each in branch for value in wanted_values(each)]
    return [*getattr(kind, "options", ()), *nested]


def refused_nulls(errors: Iterable["ValidationError"]) -> Iterator[Path]:
    """Yield the path of each property that is null and may not be.

    Nulls in lists are not included, since removing one would shift the other items.
    """
    for error in errors:
        path: Path = tuple(error.instance_path)
        if error.instance is None and path and isinstance(path[-1], str):
            yield path
        elif keyword(error) in ("additionalProperties", "unevaluatedProperties"):
            value: Any = error.instance
            yield from ((*path, name) for name in getattr(error.kind, "unexpected", ()) if value[name] is None)


def with_changes(value: Any, changes: dict[Path, Any]) -> Any:
    """Return a copy of a JSON value with a new value at each of these paths."""
    if () in changes:
        return changes[()]
    inner: dict[str | int, dict[Path, Any]] = {}
    for path, new in changes.items():
        inner.setdefault(path[0], {})[path[1:]] = new
    if isinstance(value, list):
        return [with_changes(item, inner[index]) if index in inner else item for index, item in enumerate(value)]
    merged = value | {key: with_changes(value.get(key), each) for key, each in inner.items()}
    return {key: item for key, item in merged.items() if item is not OMIT}


def _branches(error: "ValidationError") -> list[list["ValidationError"]]:
    """Return the errors of each branch of a failed union, leaving out branches that are for another type."""
    branches, depth = getattr(error.kind, "context", []), len(error.instance_path)
    if not all(branches):
        return []
    return [b for b in branches if not any(keyword(each) == "type" and len(each.instance_path) == depth for each in b)]


def _is_among_plain_choices(branches: list[list["ValidationError"]], union: "ValidationError") -> bool:
    """Whether a union only lists values and types, so that no one branch was meant more than another."""
    errors = [error for branch in branches for error in branch]
    return all(keyword(each) in ("const", "enum") and each.instance_path == union.instance_path for each in errors)


def _branch_distance(errors: list["ValidationError"]) -> tuple[int, int, int]:
    # A wrong tag, such as `"kind": "circle"`, rules a branch out more firmly than any other error.
    real = [error for error in errors if error.instance is not None]
    return sum(keyword(error) in ("const", "enum") for error in real), len(real), len(errors)


def _tool_may_accept(error: "ValidationError") -> bool:
    kind: Any = error.kind
    value: Any = error.instance
    match type(kind).__name__:
        case "Pattern":
            return _matches_in_some_dialect(kind.pattern, value)
        case "PropertyNames":
            return _tool_may_accept(kind.error)
        case "MinLength":  # JavaScript counts an emoji as two.
            return bool(len(value.encode("utf-16-le")) // 2 >= kind.limit)
        case "MultipleOf":
            return type(value) is float and abs(math.remainder(value, kind.multiple_of)) < 1e-9 * kind.multiple_of
        case name:
            return name in _LEFT_TO_THE_TOOL


def _matches_in_some_dialect(pattern: str, text: str) -> bool:
    r"""JSON Schema reads a pattern as JavaScript does, but the tool may not.

    In Python and Rust `\w` takes "é", and in Python `$` takes a last newline. A schema also loses a pattern's flags.
    """
    from pydantic_core import SchemaError, SchemaValidator, core_schema

    # Older releases of jsonschema-rs, such as the one that `langgraph dev` needs, report these classes spelled out.
    pattern = pattern.replace("[A-Za-z0-9_]", r"\w").replace("[0-9]", r"\d")
    try:
        lenient = SchemaValidator(core_schema.str_schema(pattern=f"(?is){pattern}"))  # It runs in linear time.
    except SchemaError:
        return not text.isascii()
    return lenient.isinstance_python(text) or lenient.isinstance_python(text.removesuffix("\n"))
