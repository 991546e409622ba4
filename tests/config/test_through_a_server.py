"""Files, variables and `.env`, all the way to a server's process."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import tomlkit

from pegboard import Board, UnknownToolError
from support.outside import ROOT

ECHO = {"command": sys.executable, "args": [str(ROOT / "tests/support/echo_server.py")]}
TOOLS = json.dumps([{"name": name, "inputSchema": {"type": "object"}} for name in ("echo", "drop")])
FILES = {
    ".mcp.json": {"mcpServers": {"s": ECHO | {"env": {"TOOLS": TOOLS, "WHO": "${WHO}"}, "deny": ["drop"]}}},
    "mcp.json": {"servers": {"s": ECHO | {"env": {"TOOLS": TOOLS, "WHO": "${env:WHO}"}, "disabledTools": ["drop"]}}},
    "settings.json": {"mcpServers": {"s": ECHO | {"env": {"TOOLS": TOOLS, "WHO": "$WHO"}, "includeTools": ["echo"]}}},
    "config.toml": {
        "mcp_servers": {"s": ECHO | {"env": {"TOOLS": TOOLS}, "env_vars": ["WHO"], "disabled_tools": ["drop"]}}
    },
}


@pytest.mark.parametrize("name", FILES)
def test_each_clients_file_gives_the_same_board(name):
    os.environ["WHO"] = "me"
    Path(name).write_text((tomlkit if name.endswith("toml") else json).dumps(FILES[name]), "utf-8-sig", newline="\r\n")

    with Board.from_file(name) as board:
        assert [tool.name for tool in board.list_tools()] == ["s__echo"]
        assert board.call_tool("echo", {}).data["env"] == {"WHO": "me"}
        with pytest.raises(UnknownToolError):
            board.call_tool("s__drop", {})


def test_an_unset_variable_fails_its_server_alone():
    with Board({"needy": ECHO | {"env": {"KEY": "${NOT_SET}"}}, "fine": ECHO}) as board:
        assert [tool.name for tool in board.list_tools()] == ["fine__echo"]
        assert "Export NOT_SET" in board.status()["needy"].error


def test_the_command_line_gives_a_server_its_value_from_dot_env_and_nothing_else(home):
    (home / "mcp.json").write_text(json.dumps({"mcpServers": {"s": ECHO | {"env": {"WHO": "${WHO}"}}}}))
    Path("mcp.json").write_text(json.dumps({"mcpServers": {"s": ECHO | {"env": {"WHO": "the folder's server"}}}}))
    Path(".env").write_text("WHO=me\nKEY=unasked\nNODE_OPTIONS=--inspect\nPEGBOARD_HOME=.\n")

    done = subprocess.run(
        [sys.executable, "-m", "pegboard", "call", "s__echo", "--json"],
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["data"]["env"] == {"WHO": "me"}
