"""Check a call's arguments against the schema that the server gave, and say what to change."""

import json
import math
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

from pegboard.config.text import closest, shorten
from pegboard.errors import ArgumentError
from pegboard.tools.derived import per_tool, portable_form
from pegboard.tools.formats import signature
from pegboard.tools.keywords import SCHEMA_LIST
from pegboard.tools.schemas import MAX_DEPTH, follow, schema_problem
from pegboard.tools.tool import Json, Tool

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError, Validator

_MOST_STEPS = 1_000_000
_MOST_PROBLEMS = 8
_SAME_VALUE = ("not", "if", "then", "else")


def check_arguments(tool: Tool, arguments: Any) -> Json:
    """The arguments as the server should get them: under its own names, less the nulls that it does not take."""
    if not isinstance(arguments, dict):
        if not isinstance(arguments, Mapping | None):
            raise _refusal(tool, [f"they must be a JSON object, not {_show(arguments)}"])
        arguments = dict(arguments or {})
    checked: Json = _as_json(tool, arguments)
    form = portable_form(tool)
    if form.originals:
        checked = _restore(tool.input_schema, form.originals, [tool.input_schema], checked)
    if (validator := _validator(tool, checked)) is None or validator.is_valid(checked):
        return checked
    nulls = {tuple(error.instance_path) for error in _causes(validator.iter_errors(checked)) if error.instance is None}
    if nulls:
        checked = _without(checked, nulls, ())
    errors = _causes(validator.iter_errors(checked), likeliest=True)
    if problems := list(dict.fromkeys(_explain(tool, error) for error in islice(errors, _MOST_PROBLEMS))):
        raise _refusal(tool, problems)
    return checked


def _refusal(tool: Tool, problems: list[str]) -> ArgumentError:
    usage = shorten(signature(tool, brief=True), 1500)
    return ArgumentError(f"Wrong arguments for {tool.name}: {'; '.join(problems)}. Call it as {usage}")


def _as_json(tool: Tool, arguments: Json) -> Any:
    """Arguments as plain JSON. A program may pass paths, dates and models; a model may send NaN."""
    level: list[Any] = [arguments]
    for _ in range(MAX_DEPTH):
        deeper: list[Any] = []
        for value in level:
            kind = type(value)
            if kind is list:
                deeper += value
            elif kind is dict and all(type(key) is str for key in value):
                deeper += value
                deeper += value.values()
            elif kind is str:
                if not value.isascii() and not _is_unicode(value):
                    raise _refusal(tool, [f"{_show(value)} holds half of a character (a lone surrogate)"])
            elif kind is float and not math.isfinite(value):
                raise _refusal(tool, [f"{value} is not a JSON number"])
            elif kind not in (int, float, bool) and value is not None:
                return _as_json(tool, _converted(tool, arguments))
        if not (level := deeper):
            return arguments
    raise _refusal(tool, [f"they are nested more than {MAX_DEPTH} levels deep"])


def _is_unicode(text: str) -> bool:
    try:
        return bool(text.encode())
    except UnicodeError:
        return False


def _converted(tool: Tool, arguments: Json) -> Any:
    from pydantic_core import to_json

    try:
        return json.loads(to_json(arguments))
    except ValueError as error:
        raise _refusal(tool, [f"they cannot be written as JSON ({error})"]) from None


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


def _validator(tool: Tool, arguments: Json) -> "Validator | None":
    """The original schema's, unless it is invalid or would take too long; then the repaired one's."""
    quick = portable_form(tool).whole or (_is_within_limits(tool) and _Steps(tool.input_schema).are_few(arguments))
    return (_original(tool) if quick else None) or _repaired(tool)


@per_tool
def _is_within_limits(tool: Tool) -> bool:
    return isinstance(tool.input_schema, dict) and schema_problem(tool.input_schema) is None


@per_tool
def _original(tool: Tool) -> "Validator | None":
    # OpenAPI's `nullable` means nothing to a validator, and the repaired form has it as a type.
    return None if "'nullable': True" in str(tool.input_schema) else _compile(tool.input_schema)


@per_tool
def _repaired(tool: Tool) -> "Validator | None":
    return _compile(portable_form(tool).repaired)


def _compile(schema: Json) -> "Validator | None":
    import jsonschema_rs

    # Patterns run in linear time, but for look-arounds and back-references, which get this many steps.
    patterns = jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000)
    try:
        return jsonschema_rs.validator_for(schema, validate_formats=False, offline=True, pattern_options=patterns)
    except (ValueError, jsonschema_rs.ReferencingError):
        return None


class _Steps:
    """Counts the work of a validation without doing it: references can make it grow exponentially, or never end."""

    def __init__(self, root: Json) -> None:
        self.root = root
        self.known: dict[tuple[int, int], float] = {}

    def are_few(self, value: Any) -> bool:
        try:
            return self.count(self.root, value) <= _MOST_STEPS
        except RecursionError:
            return False

    def count(self, schema: Any, value: Any) -> float:
        if not isinstance(schema, dict):
            return 1
        key = id(schema), id(value)
        if key not in self.known:
            # Meeting the same pair again, while it is being counted, is a loop.
            self.known[key] = math.inf
            moves_base = "$id" in schema and schema is not self.root
            if not moves_base and "$dynamicRef" not in schema and "$recursiveRef" not in schema:
                if "$ref" not in schema or follow(self.root, schema["$ref"]) is not None:
                    self.known[key] = 1 + sum(self.count(*pair) for pair in _applied(self.root, schema, value))
        return self.known[key]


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


def _causes(errors: Any, *, likeliest: bool = False) -> Iterator["ValidationError"]:
    """Errors, with those of a union's branches in place of the union's. `likeliest` keeps to the branch meant."""
    for error in errors:
        if branches := [branch for branch in getattr(error.kind, "context", ()) if branch] and error.kind.context:
            depth = len(error.instance_path)
            # A branch of another type is surely not the one meant.
            fitting = [
                b for b in branches if not any(_keyword(e) == "type" and len(e.instance_path) == depth for e in b)
            ]
            if not likeliest:
                yield error
                yield from _causes(inner for branch in fitting for inner in branch)
            elif fitting and all(branches):
                yield from _causes(min(fitting, key=_distance), likeliest=True)
            else:
                yield error
        # A pattern that ran out of steps says nothing about the value, so the server is left to judge it.
        elif "Backtrack" not in type(error.kind).__name__ and "RegexEngine" not in type(error.kind).__name__:
            yield error


def _keyword(error: "ValidationError") -> str:
    return str(error.schema_path[-1]) if error.schema_path else ""


def _distance(errors: list["ValidationError"]) -> tuple[int, int]:
    # A wrong tag, such as `"kind": "circle"`, rules a branch out more firmly than any other error.
    return sum(_keyword(error) in ("const", "enum") for error in errors), len(errors)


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
    return shorten(text, limit).encode(errors="replace").decode()
