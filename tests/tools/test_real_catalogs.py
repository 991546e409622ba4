"""Thousands of tools that other people wrote."""

import json

import jsonschema_rs
import pytest
from langchain_core.utils.function_calling import convert_to_openai_tool

from pegboard import Board
from pegboard.board.board import toolset_core
from pegboard.board.langchain.exported import as_langchain_tool
from pegboard.errors import ArgumentError
from pegboard.tools import Tool
from pegboard.tools.arguments import check_arguments
from pegboard.tools.coercion import coerce_arguments
from pegboard.tools.formats import export, signature
from pegboard.tools.names import assign_names
from pegboard.tools.schemas import schema_problem
from support.outside import shared_data
from support.schemas import assert_name_is_accepted, assert_schema_is_accepted, subschemas

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tools():
    files = sorted(shared_data("tools").glob("*.tools.jsonl"))
    rows = [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
    names = assign_names([(row["server"], row["name"]) for row in rows])
    return [
        Tool(name=name, remote_name=row["name"], description=row["description"] or "", input_schema=row["inputSchema"])
        for name, row in zip(names, rows, strict=True)
    ]


def test_all_load_with_distinct_names(tools):
    assert len({tool.name for tool in tools}) == len(tools) > 4700
    assert not any(schema_problem(tool.input_schema) for tool in tools)


def test_all_pass_the_providers_rules_in_every_format(tools):
    core = toolset_core(Board())
    for tool in tools:
        langchain = convert_to_openai_tool(as_langchain_tool(core, tool))["function"]
        for form, key in [
            (export(tool, "openai")["function"], "parameters"),
            (export(tool, "anthropic"), "input_schema"),
            (export(tool, "mcp"), "inputSchema"),
            (langchain, "parameters"),
        ]:
            assert_name_is_accepted(form["name"])
            assert form["description"]
            assert_schema_is_accepted(form[key], jsonschema_rs.meta.is_valid)


def test_no_argument_description_or_choice_is_lost(tools):
    for tool in tools:
        shown = export(tool, "anthropic")
        text = json.dumps(shown, ensure_ascii=False)
        assert len(shown["input_schema"]["properties"]) >= len(tool.input_schema.get("properties") or ())
        for node in subschemas(tool.input_schema):
            for kept in [(node.get("description") or "").strip(), *node.get("enum", ())]:
                assert json.dumps(kept, ensure_ascii=False).strip('"') in text, tool.name
        assert all(name in signature(tool, brief=True) for name in shown["input_schema"]["properties"])


def test_every_required_argument_is_asked_for_unless_it_has_a_default(tools):
    for tool in tools:
        required, properties = tool.input_schema.get("required") or [], tool.input_schema.get("properties") or {}
        defaults = {name: properties[name]["default"] for name in required if "default" in properties.get(name, ())}
        try:
            assert check_arguments(tool, {}) == defaults and defaults.keys() == set(required), tool.name
        except ArgumentError as refusal:
            assert required and "is required" in str(refusal), tool.name
            if defaults.keys() == set(required):
                assert not jsonschema_rs.is_valid(tool.input_schema, defaults), tool.name


SAMPLES = {"integer": 7, "number": 1.5, "boolean": False, "array": [], "object": {}}


def test_a_value_in_quotes_is_taken_and_a_word_in_its_place_is_refused(tools):
    tried = 0
    for tool in tools:
        for name, schema in export(tool, "anthropic")["input_schema"]["properties"].items():
            if (sample := SAMPLES.get(str(schema.get("type")))) is None or "enum" in schema or "anyOf" in schema:
                continue
            tried += 1
            assert list(coerce_arguments(tool, {name: json.dumps(sample)}).values()) == [sample], (tool.name, name)
            assert list(coerce_arguments(tool, {name: "a few, or so"}).values()) == ["a few, or so"], (tool.name, name)
    assert tried > 3000
