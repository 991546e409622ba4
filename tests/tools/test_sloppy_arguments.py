"""What models send for arguments, and schemas that say more than their tools mean."""

import json
import re
from typing import Annotated

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import Field

from pegboard import Board
from pegboard.errors import ArgumentError
from pegboard.tools.arguments import check_arguments
from pegboard.tools.coercion import coerce_arguments
from support.schemas import tool_with

TEXT, INTEGER, NUMBER, BOOLEAN, NULL = ({"type": name} for name in ("string", "integer", "number", "boolean", "null"))
POINT = {"type": "object", "properties": {"x": INTEGER, "on": BOOLEAN}, "required": ["x"]}


def list_of(items):
    return {"type": "array", "items": items}


def either(*schemas):
    return {"anyOf": list(schemas)}


def read(properties, arguments, read_only=False, **more):
    tool = tool_with({"type": "object", "properties": properties, **more}, read_only=read_only)
    return check_arguments(tool, coerce_arguments(tool, arguments))


@pytest.mark.parametrize(
    ("schema", "sent", "meant"),
    [
        (INTEGER, "4000", 4000),
        (INTEGER, " -3\n", -3),
        (INTEGER, "4.0", 4),
        (INTEGER, "08", 8),
        (either(TEXT | {"pattern": "^[0-9-]+$"}, NULL), "null", None),
        (list_of(TEXT), """['', "it's", 'a" "b']""", ["", "it's", 'a" "b']),
        (INTEGER, "1e3", 1000),
        (INTEGER, "9007199254740993", 9007199254740993),
        (NUMBER, ".5", 0.5),
        (BOOLEAN, "true", True),
        (BOOLEAN, "False", False),
        (BOOLEAN, 0, False),
        (TEXT, 10019, "10019"),
        (either(INTEGER, NULL), "5", 5),
        (either(INTEGER, NUMBER), "5", 5),
        (either(INTEGER, NULL), "null", None),
        (either(INTEGER, list_of(INTEGER)), "5", 5),
        (INTEGER | {"nullable": True}, "5", 5),
        ({"enum": [1, 2]}, "2", 2),
        (INTEGER | {"enum": [1, 2]}, "2", 2),
        (TEXT | {"enum": ["celsius", "kelvin"]}, "Celsius", "celsius"),
        (TEXT | {"enum": ["true", "false"]}, True, "true"),
        (either(TEXT | {"enum": ["none", "all"]}, NULL), "None", "none"),
        (either({"const": "low"}, {"const": "high"}), "HIGH", "high"),
        (either({"const": "auto"}, INTEGER), "5", 5),
        (list_of(INTEGER), "[1, 2]", [1, 2]),
        (list_of(INTEGER), json.dumps('["1", 2]'), [1, 2]),
        (list_of(INTEGER), "3", [3]),
        (list_of(TEXT), "['a', 'b']", ["a", "b"]),
        (list_of(TEXT), "New York", ["New York"]),
        (either(list_of(TEXT), NULL), "a", ["a"]),
        (list_of(POINT), {"x": "1"}, [{"x": 1}]),
        (list_of(POINT), '{"x": 1, "on": "true"}', [{"x": 1, "on": True}]),
        (list_of(POINT), ['{"x": 1}', {"x": 2, "on": ""}], [{"x": 1}, {"x": 2}]),
        (either(POINT, NULL), "{'x': '1', 'on': True}", {"x": 1, "on": True}),
        ({"type": "object", "additionalProperties": INTEGER}, {"a": "1"}, {"a": 1}),
    ],
)
def test_a_value_with_one_reading_is_taken(schema, sent, meant):
    assert repr(read({"a": schema}, {"a": sent})) == repr({"a": meant})


@pytest.mark.parametrize(
    ("schema", "sent", "feedback"),
    [
        *((INTEGER, sent, "a must be of type integer") for sent in ("many", "4.5", "1,000", "1e400", "٣", True, [1])),
        (INTEGER, "-1e23", "a must be of type integer"),
        (NUMBER, "NaN", "a must be of type number"),
        (INTEGER | {"maximum": 5}, "6", "greater than the maximum of 5"),
        (BOOLEAN, 2, "a must be of type boolean"),
        *((TEXT, sent, "a must be of type string") for sent in (3.10, ["a"], {"a": 1}, True)),
        (either(INTEGER, BOOLEAN), "1", "a must be of type integer or boolean"),
        ({"enum": ["MB", "Mb"]}, "mb", "a must be one of"),
        *((list_of(TEXT), sent, "a must be of type array") for sent in ("a, b", "a\nb", '["a", "b', {"0": "a"}, {})),
        *((list_of(TEXT), sent, "a must be of type array") for sent in ("a|b", "a\u3001b", '"a" "b"', "<i>a</i>")),
        (list_of(TEXT), "['a' 'b']", "a must be of type array"),
        (list_of(list_of(TEXT)), ["name", "age"], "a[0] must be of type array"),
        *((INTEGER, sent, "a must be of type integer") for sent in ("0755", "4.000")),
        (TEXT, 1234567890123456800, "a must be of type string"),
        ({"enum": ["1d", "1M"]}, "1m", "a must be one of"),
        ({"enum": ["3.1", "3.10"]}, 3.10, "a must be one of"),
        (list_of(INTEGER), '[1, "two"]', "a[1] must be of type integer"),
        (list_of(INTEGER), [1, ""], "a[1] must be of type integer"),
        (list_of(NUMBER), "[NaN]", "not a JSON number"),
        (POINT, "{x: 1}", "a must be of type object"),
        (POINT, "[" * 50_000, "a must be of type object"),
        (POINT, {"x": ""}, "a.x is required"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_value_that_is_wrong_or_in_doubt_is_refused(schema, sent, feedback):
    with pytest.raises(ArgumentError, match=re.escape(feedback)):
        read({"a": schema}, {"a": sent})


@pytest.mark.parametrize("schema", [INTEGER, BOOLEAN, list_of(TEXT), POINT, {"enum": ["a"]}, {"pattern": "^[0-9]+$"}])
@pytest.mark.parametrize("nothing", [None, "", "null"])
def test_nothing_for_an_optional_argument_leaves_it_out(schema, nothing):
    assert read({"a": {"type": "string"} | schema}, {"a": nothing}, read_only=True) == {}


@pytest.mark.parametrize("schema", [TEXT | {"minLength": 1, "default": "*"}, either(list_of(TEXT), NULL)])
def test_a_write_does_not_take_an_empty_text_or_list_for_none(schema):
    with pytest.raises(ArgumentError, match=r"a (is wrong|must be)"):
        read({"a": schema}, {"a": ""})
    assert read({"n": INTEGER, "kind": {"enum": ["a"]}}, {"n": "", "kind": ""}) == {}


def test_null_is_not_the_choice_that_is_spelled_so():
    assert read({"a": {"enum": ["null", "file"]}}, {"a": None}) == {}


@given(st.one_of(st.text(), st.sampled_from(["5", "[1]", "null", "", "true", '{"a": 1}'])))
def test_a_value_that_fits_is_never_changed(text):
    properties = {"a": TEXT, "b": either(INTEGER, TEXT), "c": {}, "d": list_of(TEXT), "n": INTEGER}
    fitting = {"a": text, "b": text, "c": text, "d": [text]}

    assert read(properties, fitting | {"n": "1"}) == fitting | {"n": 1}


MEANT = {"filePath": "a", "dryRun": True}


@pytest.mark.parametrize(
    "sent",
    [
        json.dumps(MEANT),
        json.dumps(json.dumps(MEANT)),
        [MEANT],
        {"arguments": MEANT},
        {"parameters": json.dumps(MEANT)},
        {"file_path": "a", "dry-run": "true"},
    ],
)
def test_the_arguments_are_found_however_they_are_wrapped(sent):
    assert read({"filePath": TEXT, "dryRun": BOOLEAN}, sent) == MEANT


def test_names_that_may_be_meant_as_they_stand_are_kept():
    assert read({"input": {}, "a": TEXT}, {"input": {"a": "x"}}) == {"input": {"a": "x"}}
    assert read({"dryRun": BOOLEAN}, {"dry_run": 1}, additionalProperties=True) == {"dry_run": 1}
    assert read({"dryRun": BOOLEAN}, {"dry_run": 1, "dryRun": False}) == {"dry_run": 1, "dryRun": False}
    with pytest.raises(ArgumentError, match="must be a JSON object"):
        read({"a": TEXT}, "the blue one")


def test_a_required_argument_with_a_default_gets_it_at_any_depth():
    scale = {"enum": ["css", "device"], "default": "css"}
    shot = {"type": "object", "properties": {"scale": scale}, "required": ["scale"]}
    more = {"required": ["scale"], "$defs": {"shot": shot}}
    properties = {"scale": scale, "shots": list_of({"$ref": "#/$defs/shot"}), "zoom": {"default": 1}}

    assert read(properties, {}, **more) == read(properties, {"scale": None}, **more) == {"scale": "css"}
    assert read(properties, {"shots": [{}, {"scale": "device"}]}, **more)["shots"] == [
        {"scale": "css"},
        {"scale": "device"},
    ]


def test_a_default_that_breaks_its_own_schema_is_not_sent():
    with pytest.raises(ArgumentError, match="a is required"):
        read({"a": TEXT | {"default": None}}, {}, required=["a"])


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": r"^[\w ]+$"}, "José"),
        (either(TEXT | {"pattern": r"^\d+$"}, NULL), "٣"),
        ({"pattern": r"^(?!_)\w+$"}, "名前"),
        ({"pattern": "^#[0-9a-f]{6}$"}, "#FFAA00"),  # Zod drops the flag of /.../i.
        ({"propertyNames": {"pattern": r"^\w+$"}}, {"é": 1}),
        ({"minLength": 2}, "👍"),
        ({"multipleOf": 0.1}, 0.1 + 0.2),
        ({"uniqueItems": True}, [1, 1]),
        ({"oneOf": [NUMBER, INTEGER]}, 1),
        ({"contentEncoding": "base64"}, "_-8"),
        ({"contentMediaType": "application/json"}, "{a: 1}"),
        (INTEGER, 2**100),
    ],
)
def test_what_the_tool_itself_may_take_is_left_to_it(schema, value):
    assert read({"a": schema}, {"a": value}, **{"$schema": "http://json-schema.org/draft-07/schema#"}) == {"a": value}


def test_a_function_is_as_strict_as_its_own_pattern():
    board = Board()

    @board.tool
    def greet(name: Annotated[str, Field(pattern=r"^[\w ]+$")], code: Annotated[str, Field(pattern="^[A-Z]+$")] = "A"):
        return name

    assert board.call_tool("greet", {"name": "José"}).text == "José"
    assert "does not match" in board.call_tool("greet", {"name": "José!"}).text
    assert "should match pattern" in board.call_tool("greet", {"name": "Ann", "code": "a"}).text
