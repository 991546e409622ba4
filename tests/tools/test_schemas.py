import copy
import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pegboard.errors import ArgumentError
from pegboard.tools.arguments import check_arguments
from pegboard.tools.formats import count_tokens, export, signature, tool_tokens
from pegboard.tools.schemas import schema_problem
from support.schemas import assert_schema_is_accepted, tool_with

pytestmark = pytest.mark.slow


TEXT = {"type": "string"}


def shown(schema):
    parameters = export(tool_with(schema), "openai")["function"]["parameters"]
    assert_schema_is_accepted(parameters)
    return parameters


@pytest.mark.parametrize("schema", [{"type": "object"}, {}, None, True, "junk", {"type": "string"}, {"properties": []}])
def test_a_schema_that_says_nothing(schema):
    assert shown(schema) == {"type": "object", "properties": {}}


@pytest.mark.parametrize(
    ("given", "repaired"),
    [
        ({"type": "array"}, {"type": "array", "items": {}}),
        ({"type": "array", "items": [TEXT, TEXT]}, {"type": "array", "prefixItems": [TEXT, TEXT], "items": TEXT}),
        ({"type": "float", "minimum": 0, "exclusiveMinimum": True}, {"type": "number", "exclusiveMinimum": 0}),
        ({"type": "string", "nullable": True}, {"type": ["string", "null"]}),
        ({"type": "whatever", "description": 5, "enum": [], "maximum": "9"}, {}),
        ({"pattern": "("}, {"description": "Must match ("}),
        ({"oneOf": [{"const": 1, "title": "Low"}]}, {"anyOf": [{"enum": [1], "description": "Low"}]}),
        ({"title": "A", "allOf": [TEXT, {"maxLength": 3}]}, {"type": "string", "maxLength": 3}),
        ({"$ref": "http://127.0.0.1:9/far.json", "description": "Far."}, {"description": "Far."}),
        ("string", TEXT),
    ],
)
def test_an_argument_is_repaired(given, repaired):
    assert shown({"properties": {"a": given}})["properties"]["a"] == repaired


def test_arguments_named_like_keywords_survive():
    properties = dict.fromkeys(["title", "type", "properties", "required", "default", "definitions"], TEXT)

    assert shown({"properties": properties})["properties"] == properties


def test_a_root_union_becomes_one_object_and_a_sentence():
    def branch(kind, name):
        return {"properties": {"by": {"const": kind}, name: TEXT}, "required": ["by", name]}

    tool = export(
        tool_with({"anyOf": [branch("id", "id"), branch("mail", "address")]}, description="Find."), "anthropic"
    )

    assert tool["input_schema"]["properties"] == {"by": {"enum": ["id", "mail"]}, "id": TEXT, "address": TEXT}
    assert tool["input_schema"]["required"] == ["by"]
    assert tool["description"] == 'Find.\nGive one of: (by="id", id); or (by="mail", address).'


def test_a_reference_to_itself_is_written_out_once():
    node = {"type": "object", "properties": {"name": TEXT, "child": {"$ref": "#/$defs/Node"}}}

    properties = shown({"$ref": "#/$defs/Node", "$defs": {"Node": node}})["properties"]

    assert properties == {
        "name": TEXT,
        "child": {"type": "object", "description": "The same shape again, with name, child."},
    }


@pytest.mark.parametrize(
    ("own", "kind"),
    [
        ({}, {}),
        ({"type": None}, {}),
        ({"type": ["object", "string"]}, {}),
        ({"type": "object", "nullable": True}, {"type": ["object", "null"]}),
    ],
)
def test_a_reference_that_is_only_named_takes_all_that_its_target_does(own, kind):
    node = own | {"properties": {"child": {"$ref": "#/$defs/Node"}}}

    properties = shown({"$ref": "#/$defs/Node", "$defs": {"Node": node}})["properties"]

    assert properties == {"child": kind | {"description": "The same shape again, with child."}}


def doubling(shape):
    levels = {f"d{n}": shape({"$ref": f"#/$defs/d{n + 1}"}) for n in range(60)}
    return {"properties": {"a": {"$ref": "#/$defs/d0"}, "b": TEXT}, "$defs": levels | {"d60": TEXT}}


@pytest.mark.parametrize(
    "schema",
    [
        doubling(lambda ref: {"properties": dict.fromkeys("abcdefgh", ref)}),
        doubling(lambda ref: {"allOf": [ref, ref]}),
        doubling(lambda ref: {"anyOf": [ref, ref]}),
        {"properties": {"a": {"$ref": "#/properties/a"}, "b": TEXT}},
        {"allOf": [{"$ref": "#"}], "properties": {"b": TEXT}},
    ],
)
def test_references_that_explode_or_loop_stay_small_and_the_rest_is_still_checked(schema):
    assert len(json.dumps(shown(schema))) < 200_000
    with pytest.raises(ArgumentError, match="b must be of type string"):
        check_arguments(tool_with(schema), {"a": 1, "b": 1})


def nested(levels):
    schema = TEXT
    for _ in range(levels):
        schema = {"type": "object", "properties": {"a": schema}}
    return schema


def test_the_limits():
    assert schema_problem(nested(49)) is None
    assert export(tool_with(nested(49)), "anthropic")["input_schema"] == nested(49)
    assert "more than 100 levels" in schema_problem(nested(50))
    assert "more than 200,000 values" in schema_problem({"enum": list(range(200_001))})
    assert shown(nested(5000)) == {"type": "object", "properties": {}}
    assert check_arguments(tool_with(nested(5000)), {"a": 1}) == {"a": 1}


def test_the_forms_are_made_once_and_the_mcp_one_keeps_the_servers_words():
    definition = {"title": "T", "annotations": {"openWorldHint": False}, "outputSchema": {"type": "object"}}
    tool = tool_with({}, read_only=True, definition=definition)

    assert export(tool, "mcp") is export(tool, "mcp")
    assert export(tool, "mcp") == definition | {
        "name": "t",
        "description": "T",
        "inputSchema": {"type": "object", "properties": {}},
        "annotations": {"openWorldHint": False, "readOnlyHint": True},
    }


def test_a_signature_is_enough_for_a_call():
    edit = {"type": "object", "properties": {"old": TEXT | {"description": "Exact text."}}, "required": ["old"]}
    properties = {
        "edits": {"type": "array", "items": edit},
        "mode": {"enum": ["fast", "safe"], "default": "safe"},
        "tries": {"anyOf": [{"type": "integer", "minimum": 1}, {"type": "null"}], "default": None},
    }
    tool = tool_with({"properties": properties, "required": ["edits"]}, description="Edit a file.\nCarefully.")
    head = 't(edits: list[{old: string}], mode?: "fast"|"safe" = "safe", tries?: integer (>=1)|null)'

    assert signature(tool) == f"{head}\nEdit a file.\nCarefully.\n- edits[].old: Exact text."
    assert signature(tool, brief=True) == f"{head}: Edit a file."
    assert count_tokens(signature(tool)) < tool_tokens(tool)


def test_dense_text_counts_as_more_tokens_than_prose():
    texts = ["", "the weather in Chennai is warm ", "9fceb02d0ae598e95dc970b74767f19", "天气" * 15 + "。"]
    empty, prose, digest, chinese = (count_tokens(text * 100) for text in texts)

    assert empty == 0
    assert 600 <= prose <= 900 < 1600 < digest < chinese


def test_reading_a_config_and_exporting_imports_nothing_heavy(tmp_path):
    (tmp_path / "mcp.json").write_text('{"mcpServers": {"a": {"command": "run"}}}')
    code = """
import sys
from pegboard.config.files import read_entries
from pegboard.tools import Tool, arguments, formats, functions
read_entries("mcp.json")["a"].resolve()
formats.export(Tool(name="t", remote_name="t"), "openai")
print(*sys.modules)"""

    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()

    assert not {"pydantic", "jsonschema_rs", "langchain_core", "mcp", "dotenv", "docstring_parser"} & set(loaded)


NAMES = st.sampled_from(["a", "b", "a-b", "a_b", "a.b", "1", "", "名", "type", "$ref", "x" * 70])
JUNK = st.sampled_from([None, True, False, -1, 2, 1.5, float("nan"), "", "a", "(", [], ["a", 1], {}, {"a": 1}])
PLAIN = ["type", "enum", "const", "default", "required", "pattern", "minimum", "exclusiveMinimum", "minItems", "title"]
PLAIN += ["description", "nullable", "multipleOf", "properties", "items", "anyOf", "$ref", "$id", "$schema", "examples"]
TYPES = st.sampled_from(["object", "array", "string", "integer", "null", ["array", "null"]])
REFERENCES = st.sampled_from(["#", "#/$defs/a", "#/properties/a", "#/anyOf/0", "#/nowhere"])


def schemas_around(inner):
    part = st.one_of(
        st.tuples(
            st.sampled_from(["properties", "properties", "$defs", "patternProperties"]),
            st.dictionaries(NAMES, inner, max_size=3),
        ),
        st.tuples(st.sampled_from(["anyOf", "oneOf", "allOf", "items", "prefixItems"]), st.lists(inner, max_size=3)),
        st.tuples(st.sampled_from(["items", "additionalProperties", "not", "if", "then"]), inner),
        st.tuples(st.just("type"), TYPES),
        st.tuples(st.just("required"), st.lists(NAMES, max_size=2)),
        st.tuples(st.just("$ref"), REFERENCES),
        st.tuples(st.sampled_from(PLAIN), JUNK),
    )
    return st.lists(part, min_size=1, max_size=4).map(dict)


SCHEMAS = schemas_around(st.recursive(JUNK | st.builds(dict, type=TYPES), schemas_around, max_leaves=8))
VALUES = st.recursive(
    JUNK, lambda inner: st.dictionaries(NAMES, inner, max_size=3) | st.lists(inner, max_size=2), max_leaves=4
)


@settings(max_examples=300)
@given(SCHEMAS, st.dictionaries(NAMES, VALUES, max_size=3))
def test_any_schema_gets_a_form_that_providers_accept_and_any_call_an_answer(schema, arguments):
    before = repr((schema, arguments))
    tool = tool_with(schema)

    assert json.dumps(shown(schema)) == json.dumps(shown(copy.deepcopy(schema)))
    assert signature(tool).startswith("t(")
    try:
        assert len(check_arguments(tool, arguments)) <= len(arguments)
    except ArgumentError as error:
        assert str(error).startswith("Wrong arguments for t: ")
    assert repr((schema, arguments)) == before
