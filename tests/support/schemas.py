"""What every model provider asks of a tool, written apart from the code that shapes tools."""

import json
import re

from jsonschema import Draft202012Validator

from pegboard.tools import Tool

_META = Draft202012Validator(Draft202012Validator.META_SCHEMA)


def tool_with(schema, **fields):
    return Tool(**{"name": "t", "remote_name": "t", "input_schema": schema, **fields})


def assert_name_is_accepted(name):
    assert re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}", name), name


def assert_schema_is_accepted(schema, is_draft_2020=_META.is_valid):
    json.dumps(schema, allow_nan=False)
    assert is_draft_2020(schema), schema
    assert schema["type"] == "object" and isinstance(schema["properties"], dict)
    assert not schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "const", "not"}
    for node in subschemas(schema):
        assert not node.keys() & {"$ref", "$defs", "definitions", "$schema"}
        assert "array" not in node.get("type", "") or isinstance(node["items"], dict)
        for name in node.get("properties", ()):
            assert re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_]{0,63}", name), name


def subschemas(node):
    if isinstance(node, dict):
        yield node
        children = [*node.get("properties", {}).values(), *map(node.get, ("items", "additionalProperties", "not"))]
        for child in children + [
            child for key in ("anyOf", "oneOf", "allOf", "prefixItems") for child in node.get(key, ())
        ]:
            yield from subschemas(child)
