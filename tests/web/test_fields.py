import json

import pytest

from pegboard.errors import ArgumentError
from pegboard.tools import Tool
from pegboard.web.fields import fields_of
from pegboard.web.forms import arguments_of

TEXT, NUMBER, WHOLE = {"type": "string"}, {"type": "number"}, {"type": "integer"}
TITLED = [{"const": "r", "title": "Red"}, {"const": "g", "title": "Green"}]


def tool(schema, required=True, **root):
    whole = {"type": "object", "properties": {"x": schema}, "required": ["x"] * required, **root}
    return Tool(name="t", remote_name="t", input_schema=whole)


@pytest.mark.parametrize(
    ("schema", "typed", "meant"),
    [
        *((NUMBER, typed, meant) for typed, meant in [(".5", 0.5), (" +3 ", 3), ("5.", 5.0), ("\u22121e2", -100.0)]),
        *((WHOLE, typed, meant) for typed, meant in [("007", 7), ("1e3", 1000), (str(2**70), 2**70), ("1.5", 1.5)]),
        (TEXT, '["x"]', '["x"]'),
        (TEXT, " ", " "),
        ({"type": ["string", "array"]}, '["x"]', ["x"]),
        ({"type": ["string", "array"]}, "[draft] x", "[draft] x"),
        ({"type": ["string", "array"]}, "12", "12"),
        ({"anyOf": [TEXT, NUMBER]}, "12", 12),
        ({"anyOf": [TEXT, NUMBER]}, '"12"', "12"),
        ({"anyOf": [TEXT, NUMBER]}, "1.10", "1.10"),
        ({"anyOf": [TEXT, {"type": "null"}]}, "", None),
        ({**TEXT, "default": "png"}, "", "png"),
        ({}, "plain", "plain"),
    ],
)
def test_what_is_typed_gets_its_type(schema, typed, meant):
    assert json.dumps(arguments_of(tool(schema), {"argument:x": typed})) == json.dumps({"x": meant})


@pytest.mark.parametrize("typed", ["1,000", "1e999", "nan", "1_0", "", "9" * 5000])
def test_what_is_no_number_is_refused(typed):
    with pytest.raises(ArgumentError, match=r"x (must be a number|is required)"):
        arguments_of(tool(NUMBER), {"argument:x": typed})


@pytest.mark.parametrize(
    ("schema", "multiple"),
    [
        ({**TEXT, "oneOf": TITLED}, False),
        ({**TEXT, "enum": ["r", "g"], "enumNames": ["Red", "Green"]}, False),
        ({"anyOf": [{"$ref": "#/$defs/Colour"}, {"type": "null"}]}, False),
        ({"type": "array", "items": {"anyOf": TITLED}}, True),
        ({"anyOf": [{"type": "array", "items": {"$ref": "#/$defs/Colour"}}, {"type": "null"}]}, True),
    ],
)
def test_choices_have_their_titles(schema, multiple):
    [field] = fields_of(tool(schema, **{"$defs": {"Colour": {"oneOf": TITLED}}}))

    assert [(each.value, each.label) for each in field.choices] == [("r", "Red"), ("g", "Green")]
    assert field.multiple == multiple


def test_unticking_every_default_sends_an_empty_list():
    choices = {"type": "array", "items": {"enum": ["r", "g"]}}

    assert arguments_of(tool({**choices, "default": ["r"]}, required=False), {}) == {"x": []}
    assert arguments_of(tool(choices, required=False), {}) == {}
