"""The JSON Schema keywords that hold plain values, and their repair. One bad keyword fails a provider's request."""

import math
import re
import warnings
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from pegboard.tools.tool import Json

# The keywords whose value is one subschema, a list of subschemas, or a mapping from names to subschemas.
SCHEMA = frozenset(
    {"items", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else"}
    | {"unevaluatedProperties", "unevaluatedItems"}
)
SCHEMA_LIST = frozenset({"anyOf", "oneOf", "allOf", "prefixItems"})
SCHEMA_MAP = frozenset({"properties", "patternProperties", "dependentSchemas"})

_TYPES = {name: name for name in ("string", "number", "integer", "boolean", "array", "object", "null")}
_TYPES |= {"str": "string", "text": "string", "float": "number", "double": "number", "int": "integer"}
_TYPES |= {"bool": "boolean", "list": "array", "tuple": "array", "dict": "object", "none": "null"}


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 0


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value)


def _is_json(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_is_json, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, str | bool) or _is_number(value)


@lru_cache(maxsize=1024)
def _is_pattern(text: str) -> bool:
    """Whether Python takes this as a regular expression, as some providers check. It is compiled, never run."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return len(text) <= 10_000 and bool(re.compile(text))
    except (re.error, RecursionError, OverflowError, ValueError):
        return False


_VALID: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("description", "format", "contentMediaType", "contentEncoding"), _is_text),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _is_number),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"), _is_count),
    **dict.fromkeys(("minContains", "maxContains"), _is_count),
    **dict.fromkeys(("uniqueItems", "deprecated"), lambda value: value is True),
    "multipleOf": lambda value: _is_number(value) and value > 0,
    "enum": lambda value: isinstance(value, list) and bool(value) and _is_json(value),
    "examples": lambda value: isinstance(value, list) and _is_json(value),
    "default": _is_json,
    "pattern": lambda value: isinstance(value, str) and _is_pattern(value),
}


def plain_keywords(node: Json, name: str | None = None) -> Json:
    """Return a schema's valid or repairable keywords, without its subschemas.

    `name` is the property that the schema describes, or None for a root schema.
    """
    out: Json = {}
    if node.get("type") is not None:
        given = node["type"] if isinstance(node["type"], list) else [node["type"]]
        types = list(dict.fromkeys(_TYPES.get(str(word).lower()) for word in given))
        if types and None not in types:
            out["type"] = types[0] if len(types) == 1 else types
    out |= {key: value for key, value in node.items() if key in _VALID and _VALID[key](value)}
    if "const" in node and _is_json(node["const"]):
        out["enum"] = [node["const"]]
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if node.get(exclusive) is True and bound in out:  # Draft 4
            out[exclusive] = out.pop(bound)
    if required := _required(node):
        out["required"] = required
    # Most titles are generated from the name, and only cost tokens.
    title = node.get("title")
    if name is not None and isinstance(title, str) and _letters(title) not in ("", _letters(name)):
        out.setdefault("description", title)
    if _is_text(node.get("pattern")) and "pattern" not in out:
        out["description"] = f"{out.get('description', '')} Must match {node['pattern']}".strip()
    return out


def _required(node: Json) -> list[str]:
    listed, properties = node.get("required"), node.get("properties")
    names = [name for name in listed if isinstance(name, str)] if isinstance(listed, list) else []
    if isinstance(properties, dict):  # Draft 3
        names += [
            name for name, child in properties.items() if isinstance(child, dict) and child.get("required") is True
        ]
    return list(dict.fromkeys(names))


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))
