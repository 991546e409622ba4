"""A server's JSON Schema, in a form that every provider accepts.

The form is valid Draft 2020-12 with an object at its root, no references, `items` on every array and plain argument
names. It may allow more than the original, which is what arguments are checked against.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any
from urllib.parse import unquote

from pegboard.tools.keywords import SCHEMA, SCHEMA_LIST, SCHEMA_MAP, plain_keywords
from pegboard.tools.names import plain_letters
from pegboard.tools.tool import Json

MAX_DEPTH = 100
"""Levels of JSON in a schema. An object inside an object takes two."""
MAX_VALUES = 200_000
"""JSON values in a schema."""
INLINED_CHARACTERS = 60_000
"""How much text references may add to a schema. Past that, the deeper ones are given by type and description."""

_ARGUMENT_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]{0,63}")
_ROOT_KEEPS = ("properties", "required", "additionalProperties", "patternProperties", "description")


@dataclass(frozen=True)
class Portable:
    """The forms of one tool's input schema that are derived from the server's."""

    schema: Json
    """What a model is shown."""
    repaired: Json
    """The form to validate with if the original is unusable. It keeps the server's names and the root's `anyOf`."""
    originals: dict[str, str]
    """The server's name for each renamed argument."""
    fully_inlined: bool
    """Whether every reference was written out in full."""


def schema_problem(schema: Any) -> str | None:
    """Return the size limit that a schema exceeds, as a reason to leave its tool out, or None."""
    level, count = [schema], 0
    for _ in range(MAX_DEPTH + 1):
        containers = [
            item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)
        ]
        if not containers:
            return None
        if (count := count + sum(map(len, containers))) > MAX_VALUES:
            return f"its schema holds more than {MAX_VALUES:,} values"
        level = [item for container in containers for item in container]
    return f"its schema is nested more than {MAX_DEPTH} levels deep"


def portable(schema: Any) -> Portable:
    """Convert a schema to the form that every provider accepts.

    This never fails: a part that cannot be understood is replaced by one that allows any value.
    """
    if not isinstance(schema, dict) or schema_problem(schema):
        anything: Json = {"type": "object", "properties": {}}
        return Portable(anything, anything, {}, fully_inlined=False)
    budget = INLINED_CHARACTERS + len(str(schema))
    for max_nesting in (16, 8, 4, 3, 2, 1):
        inliner = _Inliner(schema, max_nesting, budget)
        converted = inliner.convert(schema, (id(schema),), 0, None)
        if inliner.budget >= 0:
            break
    root, renames = _as_root(converted), _renames(inliner.names)
    repaired = _root_keywords(converted)
    if branches := list(filter(_is_object, converted.get("anyOf", ()))):
        repaired["anyOf"] = branches
    return Portable(
        _renamed(root, renames) if renames else root,
        repaired,
        {new: old for old, new in renames.items()},
        inliner.fully_inlined,
    )


def follow(root: Json, reference: Any) -> Any:
    """Return what a `$ref` inside the document points to, or None. A remote reference is never fetched."""
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        return None
    target: Any = root
    for step in unquote(reference).split("/")[1:]:
        try:
            target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            return None
    return target


class _Inliner:
    """Inlines references, up to `max_nesting` inside one another, until `budget` characters have been added."""

    def __init__(self, root: Json, max_nesting: int, budget: int) -> None:
        self.root, self.max_nesting, self.budget = root, max_nesting, budget
        self.names: set[str] = set()
        self.fully_inlined = True

    def convert(self, node: Any, inside: tuple[int, ...], depth: int, name: str | None) -> Json:
        """Convert one subschema. `inside` holds the ids of the referenced schemas around it, to detect recursion."""
        if isinstance(node, str):
            node = {"type": node}
        if not isinstance(node, dict):
            self.budget -= len(name or "") + 1
            return {"not": {}} if node is False else {}
        out = plain_keywords(node, name)
        if len(inside) > 1:
            self.budget -= len(str(out)) + len(name or "") + len(node)

        def convert(child: Any, name: str = "") -> Json:
            return self.convert(child, inside, depth + 1, name)

        for key, value in node.items():
            if key in SCHEMA_MAP and isinstance(value, dict):
                out[key] = {str(inner): convert(child, str(inner)) for inner, child in value.items()}
            elif (key in SCHEMA_LIST or key == "items") and isinstance(value, list):
                if value:
                    out["prefixItems" if key == "items" else key] = [convert(child) for child in value]
            elif key in SCHEMA:
                is_switch = isinstance(value, bool) and key.endswith("Properties")
                out[key] = value if is_switch else convert(value)
        self.names.update(out.get("properties", ()), out.get("required", ()))
        if node.keys() & {"$dynamicRef", "$recursiveRef", "dependencies", "additionalItems"} or (
            depth and "$id" in node
        ):
            self.fully_inlined = False
        parts = out.pop("allOf", [])
        if "$ref" in node:
            parts.insert(0, self._inline(node["$ref"], inside, depth))
        for part in parts:
            out = _merge_all_of(out, part)
        return _finish(out, nullable=node.get("nullable") is True)

    def _inline(self, reference: Any, inside: tuple[int, ...], depth: int) -> Json:
        target = follow(self.root, reference)
        if isinstance(target, bool):
            return self.convert(target, inside, depth, "")
        if not isinstance(target, dict):
            self.fully_inlined = False
            return {}
        name = reference.rpartition("/")[2]
        if id(target) not in inside and len(inside) <= self.max_nesting and depth < MAX_DEPTH // 4 and self.budget >= 0:
            return self.convert(target, (*inside, id(target)), depth + 1, name if depth else None)
        self.fully_inlined = False
        fields = islice(target["properties"], 20) if isinstance(target.get("properties"), dict) else ()
        what = "The same shape again" if id(target) in inside else f"A {name[:64]}"
        description = ", with ".join(filter(None, [what, ", ".join(str(field)[:40] for field in fields)])) + "."
        self.budget -= len(description)
        kind = target.get("type") if isinstance(target.get("type"), str) else None
        return _finish(
            plain_keywords({"type": kind, "description": description}), nullable=target.get("nullable") is True
        )


def _finish(schema: Json, *, nullable: bool = False) -> Json:
    if "oneOf" in schema and "anyOf" not in schema:
        schema["anyOf"] = schema.pop("oneOf")
    types = schema.get("type", [])
    types = [types] if isinstance(types, str) else types
    if "array" in types and "items" not in schema:
        # Some providers drop `prefixItems`, so a short tuple's types are repeated here.
        members = schema.get("prefixItems")
        schema["items"] = _merge_any_of(members) if members and len(str(members)) < 500 else {}
    if nullable and types and "null" not in types:
        schema["type"] = [*types, "null"]
        if "enum" in schema and None not in schema["enum"]:
            schema["enum"] = [*schema["enum"], None]
    return schema


def _merge_all_of(first: Json, second: Json) -> Json:
    """Merge two schemas of an `allOf` into one. Where they disagree, the first wins."""
    merged = second | first
    if "properties" in first and "properties" in second:
        ours, theirs = first["properties"], second["properties"]
        merged["properties"] = ours | {name: _merge_all_of(ours.get(name, {}), child) for name, child in theirs.items()}
        merged.pop("additionalProperties", None)
    if "required" in first and "required" in second:
        merged["required"] = list(dict.fromkeys(first["required"] + second["required"]))
    if "description" in first and second.get("description", first["description"]) != first["description"]:
        merged["description"] = f"{first['description']} {second['description']}"
    return merged


def _as_root(schema: Json) -> Json:
    """Make a schema a plain object. Its alternatives become optional properties, explained in the description."""
    branches = [_as_root(branch) for key in ("anyOf", "oneOf") for branch in schema.get(key, ()) if _is_object(branch)]
    conditional = [_as_root(schema[key]) for key in ("then", "else") if key in schema]
    root = _root_keywords(schema)
    if not branches and not conditional:
        return root
    own = root["properties"]
    choices: dict[str, list[Json]] = {}
    for branch in branches + conditional:
        for name, child in branch["properties"].items():
            choices.setdefault(name, []).append(child)
    root["properties"] = own | {
        name: _merge_all_of(own.get(name, {}), _merge_any_of(found)) for name, found in choices.items()
    }
    if branches:
        needs = set.intersection(*(set(branch.get("required", ())) for branch in branches))
        common = [name for name in branches[0].get("required", ()) if name in needs]
        if required := list(dict.fromkeys([*schema.get("required", []), *common])):
            root["required"] = required
        forms = list(dict.fromkeys(map(_describe_branch, branches)))
        if len(forms) > 1:
            root["description"] = f"{root.get('description', '')} Give one of: {'; or '.join(forms)}.".strip()
    return root


def _root_keywords(schema: Json) -> Json:
    return {"type": "object", "properties": {}} | {key: schema[key] for key in _ROOT_KEEPS if key in schema}


def _is_object(schema: Json) -> bool:
    return "object" in schema.get("type", "object")


def _describe_branch(branch: Json) -> str:
    def part(name: str) -> str:
        values = branch["properties"].get(name, {}).get("enum", ())
        fixed = f"={json.dumps(values[0], ensure_ascii=False)}" if len(values) == 1 else ""
        return f"{name}{fixed}{'' if name in branch.get('required', ()) else '?'}"

    return "(" + ", ".join(map(part, dict.fromkeys([*branch["properties"], *branch.get("required", ())]))) + ")"


def _merge_any_of(schemas: list[Json]) -> Json:
    distinct = list({json.dumps(schema, sort_keys=True, default=str): schema for schema in schemas}.values())
    if len(distinct) == 1:
        return distinct[0]
    if all("enum" in schema and schema.keys() <= {"enum", "type"} for schema in distinct):
        values = {repr(value): value for schema in distinct for value in schema["enum"]}
        if all(schema.get("type") == distinct[0].get("type") for schema in distinct):
            return distinct[0] | {"enum": list(values.values())}
    return {"anyOf": distinct}


def _renames(names: set[str]) -> dict[str, str]:
    """Map each argument name that a provider could refuse to a safe one that is not otherwise in the schema."""
    renames, taken = {}, set(names)
    counts: dict[str, int] = {}
    for name in sorted(name for name in names if not _ARGUMENT_NAME.fullmatch(name)):
        stem = plain_letters(name) or "argument"
        new = stem = (f"_{stem}" if stem[0].isdigit() else stem)[:56]
        while new in taken:
            counts[stem] = counts.get(stem, 1) + 1
            new = f"{stem}_{counts[stem]}"
        renames[name] = new
        taken.add(new)
    return renames


def _renamed(schema: Any, renames: dict[str, str]) -> Any:
    if not isinstance(schema, dict):
        return schema
    out = dict(schema)
    for key, value in schema.items():
        if key == "properties":
            out[key] = dict(_renamed_properties(value, renames))
        elif key == "required":
            out[key] = [renames.get(name, name) for name in value]
        elif key in SCHEMA_MAP:
            out[key] = {name: _renamed(child, renames) for name, child in value.items()}
        elif key in SCHEMA_LIST:
            out[key] = [_renamed(child, renames) for child in value]
        elif key in SCHEMA:
            out[key] = _renamed(value, renames)
    return out


def _renamed_properties(properties: Json, renames: dict[str, str]) -> Iterator[tuple[str, Json]]:
    for name, child in properties.items():
        child = _renamed(child, renames)
        if name in renames:
            # Keep the old name in view: descriptions refer to it, and a non-Latin name leaves no trace in the new one.
            child["description"] = f"({name}) {child.get('description', '')}".strip()
        yield renames.get(name, name), child
