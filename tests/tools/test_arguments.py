import datetime
import socket
from pathlib import PurePosixPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pegboard.errors import ArgumentError
from pegboard.tools.arguments import check_arguments
from pegboard.tools.formats import export
from support.schemas import tool_with

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def having(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def check(schema, arguments):
    return check_arguments(tool_with(schema), arguments)


def test_a_null_that_cannot_be_null_is_left_out_at_any_depth():
    row = having(n=NUMBER, keep={"type": ["number", "null"]})
    schema = having(n=NUMBER, rows={"type": "array", "items": row}, maybe={"anyOf": [row, {"type": "null"}]})
    arguments = {"n": None, "rows": [{"n": None, "keep": None}], "maybe": {"n": None}}

    assert check(schema, arguments) == {"rows": [{"keep": None}], "maybe": {}}
    assert arguments["n"] is None


def test_a_null_that_openapi_allows_is_kept():
    assert check(having(n=NUMBER | {"nullable": True}), {"n": None}) == {"n": None}


def test_nulls_for_the_other_branch_of_a_root_union_are_left_out():
    closed = {"additionalProperties": False}
    schema = {"oneOf": [having(["id"], id=NUMBER) | closed, having(["mail"], mail=TEXT) | closed]}

    assert check(schema, {"id": None, "mail": "a"}) == {"mail": "a"}


SHAPES = [having(["kind", "r"], kind={"const": "circle"}, r=NUMBER), having(["kind"], kind={"const": "dot"})]
SCHEMA = having(
    ["city"],
    city=TEXT,
    days={"type": "integer", "maximum": 16},
    unit={"enum": ["c", "f"]},
    tags={"type": "array", "items": TEXT},
    note={"anyOf": [TEXT, {"type": "null"}]},
    shape={"oneOf": SHAPES},
) | {"additionalProperties": False}


@pytest.mark.parametrize(
    ("arguments", "feedback"),
    [
        ({"city": None}, "city is required"),
        ({"days": "3"}, 'days must be of type integer, not "3"'),
        ({"days": 40}, "days is wrong: 40 is greater than the maximum of 16"),
        ({"unit": "k"}, 'unit must be one of ["c", "f"], not "k"'),
        ({"tags": ["a", None]}, "tags[1] must be of type string, not null"),
        ({"note": 1}, "note must be of type string or null, not 1"),
        ({"shape": {"kind": "circle"}}, "shape.r is required"),
        ({"dais": 1}, "there is no argument dais (did you mean days?)"),
        ({"days": float("nan")}, "nan is not a JSON number"),
        ({"city": "\ud83d"}, "lone surrogate"),
        ({"city": object()}, "cannot be written as JSON"),
    ],
)
def test_feedback_names_the_argument_and_shows_the_call(arguments, feedback):
    with pytest.raises(ArgumentError) as refusal:
        check(SCHEMA, {"city": "Chennai"} | arguments)

    assert feedback in str(refusal.value)
    assert "Call t(city: string, days?: integer (<=16)" in str(refusal.value)


def test_feedback_stays_short():
    with pytest.raises(ArgumentError) as refusal:
        check(SCHEMA, {"city": ["x" * 100_000], "tags": [1] * 5000})

    assert len(str(refusal.value)) < 1000


def test_arguments_are_an_object():
    assert check({}, None) == {}
    with pytest.raises(ArgumentError, match="must be a JSON object"):
        check({}, "[1")


def test_a_programs_own_values_become_json():
    arguments = {"path": PurePosixPath("/a"), "day": datetime.date(2020, 1, 2), "pair": (1, 2)}

    assert check(having(path=TEXT), arguments) == {"path": "/a", "day": "2020-01-02", "pair": [1, 2]}


def test_arguments_that_contain_themselves_are_refused():
    loop = {}
    loop["a"] = loop["b"] = loop

    with pytest.raises(ArgumentError, match="nested more than 100"):
        check({}, loop)


def test_renamed_arguments_go_back_but_free_keys_stay():
    row = {"properties": {"Content-Type": TEXT}}
    schema = {"properties": {"Content-Type": TEXT, "rows": {"items": {"$ref": "#/$defs/r"}}, "free": {}}}
    schema["$defs"] = {"r": row}
    given, wanted = {"Content_Type": "a"}, {"Content-Type": "a"}

    assert check(schema, given | {"rows": [given], "free": given}) == wanted | {"rows": [wanted], "free": given}
    assert check(schema, wanted) == wanted
    with pytest.raises(ArgumentError, match="Content_Type must be"):
        check(schema, {"Content_Type": 1})


@given(st.lists(st.text("a_-.1é名 ", max_size=4), unique=True, max_size=8))
def test_any_argument_names_reach_the_server_as_it_wrote_them(names):
    tool = tool_with({"properties": {name: {"const": name} for name in names}, "required": names})
    shown = export(tool, "anthropic")["input_schema"]["properties"]

    assert check_arguments(tool, {new: child["enum"][0] for new, child in shown.items()}) == {n: n for n in names}


def test_the_original_is_checked_where_the_model_saw_less():
    tree = having(name=TEXT, child={"$ref": "#"})

    with pytest.raises(ArgumentError, match=r"child\.child\.name must be"):
        check(tree, {"child": {"child": {"name": 1}}})
    with pytest.raises(ArgumentError, match="is required"):
        check({"anyOf": [having(["a"]), having(["b"])]}, {})


def test_an_invalid_schema_is_checked_as_far_as_it_can_be():
    schema = having(n={"type": "float", "required": True})

    assert check(schema, {"n": 1.5}) == {"n": 1.5}
    with pytest.raises(ArgumentError, match="n must be of type number"):
        check(schema, {"n": "x"})


def test_a_loose_check_takes_what_any_one_alternative_takes():
    schema = {"anyOf": [having(["id"], id=NUMBER), having(["name"], name={"type": "str"})]}

    assert check(schema, {"name": "Ann", "id": "seven"}) == {"name": "Ann", "id": "seven"}
    with pytest.raises(ArgumentError):
        check(schema, {"id": "seven"})


def test_a_remote_reference_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/schema"

        assert check(having(a={"$ref": url}), {"a": 1}) == {"a": 1}
        assert check(having(a=NUMBER) | {"$schema": url}, {"a": 1}) == {"a": 1}
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_patterns_hold_and_none_can_stall_a_call():
    for pattern, text in [("^(a+)+$", "a" * 100_000 + "!"), (r"^(?!\.)", ".a")]:
        with pytest.raises(ArgumentError, match="does not match"):
            check(having(a={"pattern": pattern}), {"a": text})
    # These would take hours, so they are the server's to judge.
    for pattern, text in [(r"^(?=a)(a+)+\1$", "a" * 60 + "!"), ("(?=.*x)(?=.*y)b", "a" * 5_000_000)]:
        assert check(having(a={"pattern": pattern}), {"a": text}) == {"a": text}
