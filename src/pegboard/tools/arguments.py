"""Check a call's arguments against the schema that the server gave, and say what to change."""

import copy
import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from pegboard._text import closest, encodable, shorten
from pegboard.errors import ArgumentError
from pegboard.tools.derived import portable_form
from pegboard.tools.formats import call_form
from pegboard.tools.problems import (
    OMIT,
    Path,
    causes,
    keyword,
    refused_nulls,
    wanted_types,
    wanted_values,
    with_changes,
)
from pegboard.tools.schemas import MAX_DEPTH, follow
from pegboard.tools.tool import Json, Tool
from pegboard.tools.validators import validator_for

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError
    from pydantic import ValidationError as PydanticError

_MAX_PROBLEMS = 8


def check_arguments(tool: Tool, arguments: Any) -> Json:
    """Validate a call's arguments, and return them as the server should get them.

    Renamed arguments get the server's names back, nulls that it would refuse are dropped, and a missing required
    argument gets its default. Raises `ArgumentError`, with feedback for the model, if they are still invalid.
    """
    checked = plain_arguments(tool, arguments)
    if (validator := validator_for(tool, checked)) is None or validator.is_valid(checked):
        return checked

    def errors_in(value: Json) -> list["ValidationError"]:
        return list(causes(validator.iter_errors(value)))

    errors = errors_in(checked)
    if nulls := dict.fromkeys(refused_nulls(errors), OMIT):
        errors = errors_in(checked := with_changes(checked, nulls))
    if defaults := dict(_defaults(tool.input_schema, errors)):
        # A default need not fit its own schema: `null` often stands for none.
        invalid = {tuple(error.instance_path) for error in errors_in(with_changes(checked, defaults))}
        checked = with_changes(checked, {path: value for path, value in defaults.items() if path not in invalid})
        errors = errors_in(checked)
    if errors:
        raise _argument_error(tool, list(dict.fromkeys(_explain(tool, error) for error in errors[:_MAX_PROBLEMS])))
    return checked


def plain_arguments(tool: Tool, arguments: Any) -> Json:
    """Convert arguments to a plain JSON object under the server's own names, without validating them."""
    if not isinstance(arguments, dict):
        if not isinstance(arguments, Mapping | None):
            raise _argument_error(tool, [f"they must be a JSON object, not {_show(arguments)}"])
        arguments = dict(arguments or {})
    plain: Json = arguments
    while not _is_plain(tool, plain):
        plain = _converted(tool, plain)
    if originals := portable_form(tool).originals:
        plain = _restore_names(tool.input_schema, originals, [tool.input_schema], plain)
    return plain


def _argument_error(tool: Tool, problems: list[str]) -> ArgumentError:
    return ArgumentError(
        f"Wrong arguments for {tool.name}: {'; '.join(problems)}. Call {shorten(call_form(tool), 1500)}."
    )


def model_refusal(name: str, error: "PydanticError") -> ArgumentError:
    """Turn a pydantic validation error for the tool `name` into feedback for the model."""
    found = error.errors()[:_MAX_PROBLEMS]
    problems = [f"{'.'.join(map(str, each['loc'])) or 'the object'}: {each['msg']}" for each in found]
    return ArgumentError(f"Wrong arguments for {name}: {'; '.join(problems)}.")


def _is_plain(tool: Tool, value: Any, depth: int = 0) -> bool:
    """Whether a value is already plain JSON, unlike a path or a date. Raises for one that cannot be, such as NaN."""
    kind = type(value)
    if kind is str:
        if encodable(value) != value:
            raise _argument_error(tool, [f"{_show(value)} holds half of a character (a lone surrogate)"])
        return True
    if kind is dict or kind is list:
        if depth >= MAX_DEPTH:
            raise _argument_error(tool, [f"they are nested more than {MAX_DEPTH} levels deep"])
        for item in (*value, *value.values()) if kind is dict else value:
            # The commonest values are settled here, which halves the time of a large call.
            if not (type(item) is int or (type(item) is str and item.isascii()) or _is_plain(tool, item, depth + 1)):
                return False
        return kind is list or set(map(type, value)) <= {str}
    if kind is float and not math.isfinite(value):
        raise _argument_error(tool, [f"{value} is not a JSON number"])
    return kind in (int, float, bool) or value is None


def _converted(tool: Tool, arguments: Json) -> Any:
    from pydantic_core import to_json

    try:
        return json.loads(to_json(arguments, fallback=os.fspath))
    except (ValueError, TypeError):
        raise _argument_error(tool, ["they hold a value that cannot be written as JSON"]) from None


def _restore_names(root: Json, originals: dict[str, str], schemas: list[Any], value: Any) -> Any:
    """Give renamed arguments their original names, but only where the schema declares them, not in free-form data."""
    if not isinstance(value, dict | list):
        return value
    nodes = _alternatives(root, schemas)
    if isinstance(value, list):
        inner = _children(nodes, 0)
        return [_restore_names(root, originals, inner, item) for item in value]
    named = [node[key] for node in nodes for key in ("properties", "required") if type(node.get(key)) in (dict, list)]
    restored = {}
    for key, item in value.items():
        if key in originals and any(originals[key] in names for names in named):
            key = key if originals[key] in value else originals[key]
        restored[key] = _restore_names(root, originals, _children(nodes, key), item)
    return restored


def _defaults(root: Json, errors: Iterable["ValidationError"]) -> Iterator[tuple[Path, Any]]:
    """Yield the default of each missing argument that has one. Zod lists such an argument as required."""
    for error in errors:
        if keyword(error) == "required":
            kind: Any = error.kind
            nodes, path = _alternatives(root, [root]), (*error.instance_path, kind.property)
            for step in path:
                nodes = _alternatives(root, _children(nodes, step))
            found = [node["default"] for node in nodes if "default" in node]
            if found and all(each == found[0] for each in found):
                yield path, copy.deepcopy(found[0])


def _children(nodes: list[Json], step: str | int) -> list[Any]:
    """Return the schemas that `nodes` give for one property, or for the items of a list."""
    if isinstance(step, int):
        return [node.get(key) for node in nodes for key in ("items", "prefixItems")]
    tables = [node["properties"] for node in nodes if isinstance(node.get("properties"), dict)]
    patterns = [node["patternProperties"] for node in nodes if isinstance(node.get("patternProperties"), dict)]
    others = [*(node.get("additionalProperties") for node in nodes), *(list(table.values()) for table in patterns)]
    return [table[step] for table in tables if step in table] or others


def _alternatives(root: Json, schemas: list[Any]) -> list[Json]:
    """Return these schemas and all that apply to the same value through references, unions and conditions."""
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


def _explain(tool: Tool, error: "ValidationError") -> str:
    form = portable_form(tool)
    shown = {old: new for new, old in form.originals.items()}

    def place(*more: str) -> str:
        steps = [*error.instance_path, *more]
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{shown.get(step, step)}" for step in steps)
        return shorten(path.removeprefix("."), 120)

    kind: Any = error.kind
    if keyword(error) == "required":
        return f"{place(kind.property)} is required"
    if keyword(error) == "additionalProperties" and (unexpected := getattr(kind, "unexpected", None)):
        near = None if error.instance_path else closest(unexpected[0], form.schema["properties"])
        names = ", ".join(map(place, unexpected[:5]))
        return f"there is no argument {names}" + (f" (did you mean {near}?)" if near else "")
    values, types = wanted_values(error), wanted_types(error)
    if values or types:
        wanted = [f"one of {_show(values, 400)}" if values else "", f"of type {' or '.join(types)}" if types else ""]
        problem = f"must be {' or '.join(filter(None, wanted))}, not {_show(error.instance)}"
    else:
        message = error.message
        problem = "is wrong: " + (message if len(message) <= 300 else f"{message[:100]} … {message[-180:]}")
    return f"{place() or 'the object'} {problem}"


def _show(value: Any, limit: int = 80) -> str:
    text = json.dumps(value, ensure_ascii=False, default=repr)
    return encodable(shorten(text, limit))
