"""Check a call's arguments against the schema that the server gave, and say what to change."""

import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

from pegboard.config.text import closest, encodable, shorten
from pegboard.errors import ArgumentError
from pegboard.tools.derived import portable_form
from pegboard.tools.formats import call_form
from pegboard.tools.schemas import MAX_DEPTH, follow
from pegboard.tools.tool import Json, Tool
from pegboard.tools.validators import validator_for

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError
    from pydantic import ValidationError as PydanticError

_MOST_PROBLEMS = 8


def check_arguments(tool: Tool, arguments: Any) -> Json:
    """The arguments as the server should get them: under its own names, less the nulls that it does not take."""
    if not isinstance(arguments, dict):
        if not isinstance(arguments, Mapping | None):
            raise _refusal(tool, [f"they must be a JSON object, not {_show(arguments)}"])
        arguments = dict(arguments or {})
    checked: Json = arguments
    while not _is_plain(tool, checked):
        checked = _converted(tool, checked)
    form = portable_form(tool)
    if form.originals:
        checked = _restore(tool.input_schema, form.originals, [tool.input_schema], checked)
    if (validator := validator_for(tool, checked)) is None or validator.is_valid(checked):
        return checked
    if nulls := set(_nulls(validator.iter_errors(checked))):
        checked = _without(checked, nulls, ())
    errors = _causes(validator.iter_errors(checked))
    if problems := list(dict.fromkeys(_explain(tool, error) for error in islice(errors, _MOST_PROBLEMS))):
        raise _refusal(tool, problems)
    return checked


def _refusal(tool: Tool, problems: list[str]) -> ArgumentError:
    return ArgumentError(
        f"Wrong arguments for {tool.name}: {'; '.join(problems)}. Call {shorten(call_form(tool), 1500)}."
    )


def model_refusal(name: str, error: "PydanticError") -> ArgumentError:
    """Feedback for arguments that a pydantic model's own checks refused."""
    found = error.errors()[:_MOST_PROBLEMS]
    problems = [f"{'.'.join(map(str, each['loc'])) or 'the object'}: {each['msg']}" for each in found]
    return ArgumentError(f"Wrong arguments for {name}: {'; '.join(problems)}.")


def _is_plain(tool: Tool, value: Any, depth: int = 0) -> bool:
    """Whether a value is JSON as it stands. A program may pass paths, dates and models; a model may send NaN."""
    kind = type(value)
    if kind is str:
        if encodable(value) != value:
            raise _refusal(tool, [f"{_show(value)} holds half of a character (a lone surrogate)"])
        return True
    if kind is dict or kind is list:
        if depth >= MAX_DEPTH:
            raise _refusal(tool, [f"they are nested more than {MAX_DEPTH} levels deep"])
        for item in (*value, *value.values()) if kind is dict else value:
            # The commonest values are settled here, which halves the time of a large call.
            if not (type(item) is int or (type(item) is str and item.isascii()) or _is_plain(tool, item, depth + 1)):
                return False
        return kind is list or set(map(type, value)) <= {str}
    if kind is float and not math.isfinite(value):
        raise _refusal(tool, [f"{value} is not a JSON number"])
    return kind in (int, float, bool) or value is None


def _converted(tool: Tool, arguments: Json) -> Any:
    from pydantic_core import to_json

    try:
        return json.loads(to_json(arguments, fallback=os.fspath))
    except (ValueError, TypeError):
        raise _refusal(tool, ["they hold a value that cannot be written as JSON"]) from None


def _restore(root: Json, originals: dict[str, str], schemas: list[Any], value: Any) -> Any:
    """Give renamed arguments their names back, only where the schema has them: a free-form key is the caller's."""
    if not isinstance(value, dict | list):
        return value
    nodes = _alternatives(root, schemas)
    if isinstance(value, list):
        inner = [node.get(key) for node in nodes for key in ("items", "prefixItems")]
        return [_restore(root, originals, inner, item) for item in value]
    tables = [node["properties"] for node in nodes if isinstance(node.get("properties"), dict)]
    required = [node["required"] for node in nodes if isinstance(node.get("required"), list)]
    others = [node.get("additionalProperties") for node in nodes]
    others += [
        list(node["patternProperties"].values()) for node in nodes if isinstance(node.get("patternProperties"), dict)
    ]
    restored = {}
    for key, item in value.items():
        if key in originals and any(originals[key] in names for names in (*tables, *required)):
            key = key if originals[key] in value else originals[key]
        restored[key] = _restore(root, originals, [table[key] for table in tables if key in table] or others, item)
    return restored


def _alternatives(root: Json, schemas: list[Any]) -> list[Json]:
    """Every schema that may describe the same value as these do."""
    found: dict[int, Json] = {}
    pending = list(schemas)
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += node
        elif isinstance(node, dict) and id(node) not in found:
            found[id(node)] = node
            pending += [follow(root, node.get("$ref")), *map(node.get, ("allOf", "anyOf", "oneOf", "then", "else"))]
    return list(found.values())


def _nulls(errors: Iterable["ValidationError"]) -> Iterator[tuple[str | int, ...]]:
    """The paths of the nulls that were refused."""
    for error in errors:
        if error.instance is None:
            yield tuple(error.instance_path)
        elif _keyword(error) in ("additionalProperties", "unevaluatedProperties"):
            value: Any = error.instance
            extras = getattr(error.kind, "unexpected", ())
            yield from ((*error.instance_path, name) for name in extras if value[name] is None)
        elif branches := _branches(error):
            yield from _nulls(min(branches, key=_distance))


def _causes(errors: Iterable["ValidationError"]) -> Iterator["ValidationError"]:
    """The errors, with those of the branch that was probably meant in place of a union's."""
    for error in errors:
        if branches := _branches(error):
            yield from _causes(min(branches, key=_distance))
        # A pattern that ran out of steps says nothing about the value, so the server is left to judge it.
        elif type(error.kind).__name__ != "BacktrackLimitExceeded":
            yield error


def _branches(error: "ValidationError") -> list[list["ValidationError"]]:
    """The errors of each branch of a failed union, but for the branches of another type."""
    branches, depth = getattr(error.kind, "context", []), len(error.instance_path)
    if not all(branches):
        return []
    return [b for b in branches if not any(_keyword(each) == "type" and len(each.instance_path) == depth for each in b)]


def _keyword(error: "ValidationError") -> str:
    return str(error.schema_path[-1]) if error.schema_path else ""


def _distance(errors: list["ValidationError"]) -> tuple[int, int]:
    # A wrong tag, such as `"kind": "circle"`, rules a branch out more firmly than any other error.
    real = [error for error in errors if error.instance is not None]
    return sum(_keyword(error) in ("const", "enum") for error in real), len(real)


def _without(value: Any, paths: set[tuple[str | int, ...]], here: tuple[str | int, ...]) -> Any:
    """A copy without the properties at these paths. A null in a list stays: leaving it out would move the others."""
    if isinstance(value, dict):
        return {key: _without(item, paths, (*here, key)) for key, item in value.items() if (*here, key) not in paths}
    if isinstance(value, list):
        return [_without(item, paths, (*here, index)) for index, item in enumerate(value)]
    return value


def _explain(tool: Tool, error: "ValidationError") -> str:
    form = portable_form(tool)
    shown = {old: new for new, old in form.originals.items()}

    def place(*more: str) -> str:
        steps = [*error.instance_path, *more]
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{shown.get(step, step)}" for step in steps)
        return shorten(path.removeprefix("."), 120)

    kind: Any = error.kind
    if _keyword(error) == "required":
        return f"{place(kind.property)} is required"
    if _keyword(error) == "additionalProperties" and (unexpected := getattr(kind, "unexpected", None)):
        near = None if error.instance_path else closest(unexpected[0], form.schema["properties"])
        names = ", ".join(map(place, unexpected[:5]))
        return f"there is no argument {names}" + (f" (did you mean {near}?)" if near else "")
    if _keyword(error) == "enum":
        problem = f"must be one of {_show(kind.options, 400)}, not {_show(error.instance)}"
    elif _keyword(error) == "type":
        problem = f"must be of type {' or '.join(kind.types)}, not {_show(error.instance)}"
    elif types := [name for b in getattr(kind, "context", ()) for e in b for name in getattr(e.kind, "types", ())]:
        problem = f"must be of type {' or '.join(dict.fromkeys(types))}, not {_show(error.instance)}"
    else:
        message = error.message
        problem = "is wrong: " + (message if len(message) <= 300 else f"{message[:100]} … {message[-180:]}")
    return f"{place() or 'the object'} {problem}"


def _show(value: Any, limit: int = 80) -> str:
    text = json.dumps(value, ensure_ascii=False, default=repr)
    return encodable(shorten(text, limit))
