"""`chat` follows the user's own config file."""

import json
from functools import partial

import pexpect
import pytest

from support.servers import Faulty
from support.terminal import enter_line, on_terminal

pytestmark = pytest.mark.slow


def test_the_next_turn_has_a_server_that_was_added_and_keeps_it_when_the_file_breaks(provider, home, tmp_path):
    provider.script = ["Reply one.", "Reply two.", "Reply three."]
    entry = Faulty(tmp_path / "faulty", count=1).entry(keep_alive=False)
    terminal = on_terminal("chat")
    enter = partial(enter_line, terminal)

    enter("one", "Reply one.")
    (home / "mcp.json").write_text(json.dumps({"mcpServers": {"added": entry}}))
    enter("two", "Reply two.")
    (home / "mcp.json").write_text('{"mcpServers": {')
    enter("three", "Reply three.")
    enter("/exit", "/exit")
    terminal.expect(pexpect.EOF)

    assert ["added__tool_0" in json.dumps(request) for request in provider.requests] == [False, True, True]
