"""Permissions stay per tool on a large board: pinned tools, tools that need a prompt or have an app, and `--ask`."""

import json
import re
import sys

import mcp_types as types
import pytest

from pegboard import Board, create_agent
from pegboard.testing import ScriptedModel, call, say
from support.gateway import HERE, MODES, NEW, TOKEN, config, names, on_stdio, said, served

pytestmark = [pytest.mark.slow, pytest.mark.anyio]

SEARCHING = ["search_tools", "call_read_tool", "call_tool", "run_code", "read_result"]
CONFIRM = {"anthropic/requiresUserInteraction": True}
APP_SERVER = """
from mcp.server.mcpserver import MCPServer

class Unlisted(MCPServer):
    async def list_resources(self):
        return []

server = Unlisted("app")
server.add_tool(lambda: "Drawn", name="chart", meta={"ui": {"resourceUri": "ui://chart"}})
server.resource("ui://chart", name="page")(lambda: "<p>A chart")
server.run()
"""


def tool(name, meta=None, *, read_only=False):
    definition = {"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": read_only}}
    return definition | ({"_meta": meta} if meta else {})


def echo(*tools, more=0, **settings):
    tools = [*tools, *(tool(f"other_{number}") for number in range(more))]
    entry = {"command": sys.executable, "args": [str(HERE / "echo_server.py")], "env": {"TOOLS": json.dumps(tools)}}
    return entry | settings


def large(**settings):
    return echo(
        tool("note"),
        tool("pay", CONFIRM),
        tool("peek", CONFIRM, read_only=True),
        tool("chart", {"ui": {"resourceUri": "ui://chart"}}, read_only=True),
        tool("redraw", {"ui": {"visibility": ["app"]}}),
        more=100,
        **settings,
    )


class Person:
    """Gives the next of these answers to each of the gateway's questions, and a name to a server's."""

    def __init__(self, *answers):
        self.answers, self.asked = list(answers), []

    async def __call__(self, context, params):
        if params.message == "Your name?":
            return types.ElicitResult(action="accept", content={"name": "Ada"})
        self.asked.append(params.message)
        action, always = (answer, False) if (answer := self.answers.pop(0)) != "always" else ("accept", True)
        return types.ElicitResult(action=action, content={"always": always} if action == "accept" else None)


async def test_some_tools_are_listed_beside_search_and_a_prompt_cannot_be_got_round(tmp_path):
    async with on_stdio("--config", config(tmp_path, s=large(pin=["no*"]))) as host:
        listed = {tool.name: tool for tool in (await host.list_tools()).tools}
        assert set(listed) == {*SEARCHING, "s__note", "s__pay", "s__peek", "s__chart", "redraw"}
        assert listed["s__pay"].meta == CONFIRM and listed["s__chart"].meta["ui"] == {"resourceUri": "ui://chart"}
        for name in list(listed)[len(SEARCHING) :]:
            assert not (await host.call_tool(name, {})).is_error

        for way, arguments in [
            ("call_tool", {"name": "s__pay"}),
            ("call_tool", {"name": "pay"}),
            ("call_tool", {"name": "call_tool", "arguments": {"name": "s__pay"}}),
            ("call_read_tool", {"name": "s__peek"}),
            ("run_code", {"code": "s__peek()"}),
        ]:
            result = await host.call_tool(way, arguments)
            assert result.is_error and "under its own name" in result.content[0].text
        assert (await host.call_tool("call_tool", {"name": "s__redraw"})).is_error
        assert not (await host.call_tool("call_tool", {"name": "s__note"})).is_error


async def test_an_apps_page_is_read_though_its_server_does_not_list_it(tmp_path):
    script = tmp_path / "server.py"
    script.write_text(APP_SERVER)
    entry = {"command": sys.executable, "args": [str(script)]}

    async with on_stdio("--config", config(tmp_path, app=entry, new=NEW)) as host:
        assert "app__chart" in await names(host)
        assert (await host.read_resource("ui://chart")).contents[0].text == "<p>A chart"


async def test_the_first_list_waits_for_a_required_server(tmp_path, monkeypatch):
    def late(**settings):
        entry = echo(tool("note"), **settings)
        return entry | {"command": "sh", "args": ["-c", 'sleep 1; exec "$@"', "-", entry["command"], *entry["args"]]}

    impatient = "import pegboard.gateway.board_view as v, runpy; v.LISTING_SECONDS = 0; runpy.run_module('pegboard')"
    monkeypatch.setattr("support.gateway.SERVE", [sys.executable, "-c", impatient, "serve"])
    never = {"command": "sleep", "args": ["600"], "startup_timeout_seconds": 600}

    async with on_stdio("--config", config(tmp_path, s=late(required=True), never=never)) as host:
        assert "s__note" in await names(host)


def test_an_agent_is_shown_a_pinned_tool_and_can_call_it():
    with Board({"s": echo(tool("note"), tool("hidden"), pin=["note"], allow=True)}, max_tools=1) as board:
        shown = [each["function"]["name"] for each in board.for_model().definitions()]
        model = ScriptedModel([call("s__note"), say("Done.")])
        messages = create_agent(model, board).invoke({"messages": "Go"})["messages"]

    assert {"search_tools", "s__note"} <= set(shown) and "s__hidden" not in shown
    assert [message.status for message in messages if message.type == "tool"] == ["success"]


@pytest.mark.parametrize("mode", MODES)
async def test_the_gateway_asks_about_each_write_that_is_not_allowed(tmp_path, mode):
    log, person = tmp_path / "log", Person("decline", "cancel", "accept", "always")
    path = config(tmp_path, new=NEW, s=echo(tool("note"), tool("wipe"), more=100, allow=["note"]))

    async def append(host, line):
        return await said(host, "call_tool", name="new__append", arguments={"path": str(log), "line": line})

    async with on_stdio("--config", path, "--ask", mode=mode, elicitation_callback=person) as host:
        assert not any([(await host.call_tool(name, {})).is_error for name in ("new__pid", "s__note")])
        assert not person.asked
        assert all(["The user refused" in await append(host, line) for line in ("a", "b")])
        assert [await append(host, line) for line in "cde"] == ["appended"] * 3
    assert len(person.asked) == 4 and "new__append" in person.asked[0] and '"line": "a"' in person.asked[0]

    async with on_stdio("--config", path, "--ask", mode=mode) as host:  # This one cannot ask.
        assert await append(host, "f") == "appended"
        assert '"allow": ["wipe"]' in await said(host, "s__wipe")
    assert log.read_text().split() == list("cdef")


@pytest.mark.parametrize("mode", MODES)
async def test_a_write_whose_server_has_a_question_is_asked_about_once(tmp_path, mode):
    script = tmp_path / "server.py"
    script.write_text("from sdk_server import *\nserver.add_tool(greet, name='sign')\nserver.run()")
    entry = {"command": sys.executable, "args": [str(script)], "env": {"PYTHONPATH": str(HERE)}}
    person = Person("accept", "decline")

    async with on_stdio("--config", config(tmp_path, s=entry), "--ask", mode=mode, elicitation_callback=person) as host:
        assert await said(host, "s__sign") == "Hello, Ada"
        assert "The user refused" in await said(host, "s__sign")
    assert len(person.asked) == 2


async def test_a_personal_gateway_finds_and_calls_a_teams_tools_by_name(tmp_path):
    (mine := tmp_path / "mine").mkdir()
    with served(tmp_path, "--config", config(tmp_path, s=large()), "--toolkit", "text") as team:
        async with team.host() as other:
            assert "s__note" not in await names(other)
        entry = {"url": team.url, "headers": {"Authorization": f"Bearer {TOKEN}"}}
        async with on_stdio("--config", config(mine, team=entry)) as host:
            assert set(await names(host)) == {*SEARCHING, "team__s__pay", "team__s__peek", "team__s__chart", "redraw"}
            found = await said(host, "search_tools", query="reverse text")
            assert "[read-only] team__reverse" in found and "call_tool" not in found
            assert not (await host.call_tool("call_tool", {"name": "team__s__note"})).is_error

            text = "".join(f"line {number}\n" for number in range(15_000))
            preview = await said(host, "call_read_tool", name="team__reverse", arguments={"text": text[::-1]})
            id = re.search(r"result_\w+", preview)[0]
            assert "line 7777" in await said(host, "read_result", id=id, query="7777")
