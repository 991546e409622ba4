"""Names, schemas and arguments, all the way to a server's process."""

import json
import sys

import pytest
from langchain.agents import create_agent as langchain_agent

from pegboard import Board, create_agent
from pegboard.testing import ScriptedModel, call, say
from support.outside import ROOT
from support.schemas import assert_name_is_accepted, assert_schema_is_accepted

NAMES = ["send_email", "files.read", "files read", "天气", "x" * 70]
RESERVED = {name: name for name in ("config", "run_manager", "callbacks", "runtime", "self")}
SCHEMAS = {
    **{name: {"type": "object"} for name in NAMES},
    "no_items": {"type": "object", "properties": {"a": {"type": "array"}}},
    "union": {"anyOf": [{"properties": {"a": {"type": "string"}}, "required": ["a"]}, {"required": ["b"]}]},
    "tree": {"type": "object", "properties": {"a": {"$ref": "#"}}},
    "invalid": {"type": "object", "properties": {"a": {"type": 7}}, "required": "a"},
    "odd": {"type": "object", "properties": {"n": {"type": "number"}, "X-Id": {}, **{name: {} for name in RESERVED}}},
    "deep": json.loads('{"type": "object", "properties": {"a": ' * 55 + "{}" + "}}" * 55),
}


@pytest.fixture(scope="module")
def board():
    tools = json.dumps([{"name": name, "inputSchema": schema} for name, schema in SCHEMAS.items()])
    entry = {"command": sys.executable, "args": [ROOT / "tests/support/echo_server.py"], "allow": ["*"]}
    with Board({who: entry | {"env": {"TOOLS": tools, "WHO": who}} for who in ("mail", "my mail")}) as board:
        yield board


def test_every_tool_but_the_too_deep_one_is_offered_in_a_form_that_providers_take(board):
    tools = board.list_tools("anthropic")

    assert len({tool["name"] for tool in tools}) == 2 * (len(SCHEMAS) - 1)
    for tool in tools:
        assert_name_is_accepted(tool["name"])
        assert_schema_is_accepted(tool["input_schema"])


def test_each_name_reaches_its_own_server_and_tool(board):
    reached = [board.call_tool(tool.name, {"a": "x"}).data for tool in board.list_tools() if tool.remote_name in NAMES]

    assert sorted((seen["env"]["WHO"], seen["name"]) for seen in reached) == sorted(
        (who, name) for who in ("mail", "my mail") for name in NAMES
    )


@pytest.mark.parametrize("name", ["no_items", "union", "tree", "invalid"])
def test_a_tool_with_a_repaired_schema_can_be_called(board, name):
    assert board.call_tool(f"mail__{name}", {"b": 1}).data["arguments"] == {"b": 1}


@pytest.mark.parametrize(
    "build", [create_agent, lambda model, board: langchain_agent(model, board.list_tools("langchain"))]
)
def test_a_models_arguments_arrive_as_the_server_wants_them(board, build):
    model = ScriptedModel([call("mail__odd", n="one"), call("mail__odd", n=None, X_Id=7, **RESERVED), say("Done.")])

    wrong, right = (m for m in build(model, board).invoke({"messages": "Go"})["messages"] if m.type == "tool")

    assert wrong.status == "error" and "n must be of type number" in wrong.content
    assert json.loads(right.content)["arguments"] == {"X-Id": 7, **RESERVED}
