"""A tool in the forms that providers, hosts and prompts take, and what each costs in tokens."""

import json
import string
from typing import Any

from pegboard._text import shorten
from pegboard.tools.derived import per_tool, portable_form
from pegboard.tools.tool import Json, Tool, ToolFormat

_BOUNDS = {"minimum": ">=", "maximum": "<=", "exclusiveMinimum": ">", "exclusiveMaximum": "<", "pattern": "matches "}
_BOUNDS |= {"minItems": "items>=", "maxItems": "items<=", "maxLength": "length<=", "format": ""}


def export(tool: Tool, format: ToolFormat | str) -> Json:
    """A tool's definition in a provider's format. The object is cached and shared, so copy it before changing it."""
    return _FORMS[format](tool)


@per_tool
def _openai(tool: Tool) -> Json:
    description, schema = _shown(tool)
    return {"type": "function", "function": {"name": tool.name, "description": description, "parameters": schema}}


@per_tool
def _openai_responses(tool: Tool) -> Json:
    # This API is strict unless told otherwise, and a strict model has to fill in every optional argument.
    return {"type": "function", **_openai(tool)["function"], "strict": False}


@per_tool
def _anthropic(tool: Tool) -> Json:
    description, schema = _shown(tool)
    return {"name": tool.name, "description": description, "input_schema": schema}


@per_tool
def _mcp(tool: Tool) -> Json:
    description, schema = _shown(tool)
    rest = {
        key: tool.definition[key] for key in ("title", "outputSchema", "icons", "_meta") if tool.definition.get(key)
    }
    annotations = (tool.definition.get("annotations") or {}) | {"readOnlyHint": tool.read_only}
    return {"name": tool.name, "description": description, "inputSchema": schema, "annotations": annotations, **rest}


_FORMS = {"openai": _openai, "openai-responses": _openai_responses, "anthropic": _anthropic, "mcp": _mcp}


@per_tool
def _shown(tool: Tool) -> tuple[str, Json]:
    """The description and the portable schema that a model is shown."""
    schema = dict(portable_form(tool).schema)
    description = (tool.description or "").strip() or str(tool.definition.get("title") or tool.remote_name)
    # Some providers drop the description at a schema's root.
    if (more := schema.pop("description", "").strip()) not in description:
        description = f"{description}\n{more}"
    return description, schema


def signature(tool: Tool, brief: bool = False) -> str:
    """A tool as a function's signature: enough for a correct call, in fewer tokens than its schema.

    `brief` keeps the types, and of the descriptions only the first line of the tool's.
    """
    description, schema = _shown(tool)
    head = call_form(tool)
    if brief:
        return f"{head}: {shorten(''.join(description.splitlines()[:1]), 160)}"
    return "\n".join([head, description, *(f"- {path}: {note}" for path, note in _notes(schema, "").items())])


def call_form(tool: Tool) -> str:
    """The name and the types alone, such as `search(query: string, limit?: integer = 5)`."""
    return f"{tool.name}({_fields(portable_form(tool).schema)})"


def _fields(schema: Json) -> str:
    fields, required = [], set(schema.get("required", ()))
    for name, child in schema["properties"].items():
        default = "" if child.get("default") is None else f" = {_json(child['default'])}"
        fields.append(f"{name}{'' if name in required else '?'}: {_type(child)}{default}")
    return ", ".join(fields)


def _type(schema: Json) -> str:
    if "enum" in schema:
        return "|".join(map(_json, schema["enum"]))
    if "anyOf" in schema and not schema.get("properties"):
        inherited = {key: schema[key] for key in ("type", "items") if key in schema and len(str(schema[key])) < 200}
        return "|".join(dict.fromkeys(_type(inherited | branch) for branch in schema["anyOf"]))
    types = schema.get("type", "object" if "properties" in schema else "any")
    text = "|".join(_one_type(name, schema) for name in ([types] if isinstance(types, str) else types))
    # Generators write the limits of a 64-bit number on every integer.
    bounds = [f"{sign}{schema[key]}" for key, sign in _BOUNDS.items() if key in schema and not _is_huge(schema[key])]
    return f"{text} ({', '.join(bounds)})" if bounds else text


def _one_type(name: str, schema: Json) -> str:
    if name == "array":
        return (
            f"[{', '.join(map(_type, schema['prefixItems']))}]"
            if "prefixItems" in schema
            else f"list[{_type(schema.get('items', {}))}]"
        )
    if name == "object" and schema.get("properties"):
        return f"{{{_fields(schema)}}}"
    if name == "object" and isinstance(values := schema.get("additionalProperties"), dict) and values:
        return f"{{[key]: {_type(values)}}}"
    return name


def _is_huge(value: Any) -> bool:
    return not isinstance(value, str) and abs(value) >= 2**53 - 1


def _notes(schema: Json, path: str) -> dict[str, str]:
    notes = {path: " ".join(schema["description"].split())} if "description" in schema else {}
    children = [(f"{path}.{name}" if path else name, child) for name, child in schema.get("properties", {}).items()]
    children += [(path, branch) for branch in schema.get("anyOf", ())]
    children += [(f"{path}[]", schema["items"])] if "items" in schema else []
    for inner, child in children:
        for place, note in _notes(child, inner).items():
            notes[place] = note if notes.get(place, note) == note else f"{notes[place]} Or: {note}"
    return notes


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _class_of(byte: int) -> str:
    classes = {"a": string.ascii_lowercase, "A": string.ascii_uppercase, "0": string.digits, " ": " \t\r", "n": "\n"}
    return next((name for name, members in classes.items() if chr(byte) in members), "." if byte < 128 else "u")


_CLASSES = "".join(map(_class_of, range(256))).encode()
_WEIGHTS = {b"a": 0.16, b"A": 0.35, b"0": 0.4, b".": 0.7, b"n": 0.7, b"u": 0.36, b" ": 0.05, b"..": -0.55}
_WEIGHTS |= {b" a": 0.42, b" 0": 1.5, b".0": 0.7, b"aA": 1.2, b"a0": 0.8, b"0a": 0.8, b"A0": 0.8, b"0A": 0.8}


def count_tokens(text: str) -> int:
    """An estimate that needs no vocabulary. It weighs kinds of character, and the changes that break a word."""
    classes = text.encode(errors="replace").translate(_CLASSES)
    return int(sum(classes.count(kind) * weight for kind, weight in _WEIGHTS.items()) + 0.99)


@per_tool
def tool_tokens(tool: Tool) -> int:
    """About what a tool's definition costs in each request."""
    return count_tokens(_json(_openai(tool)))
