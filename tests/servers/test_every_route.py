"""Sloppy arguments, structured content and notes, as an agent, a script and a host meet them with a real server."""

import json
import re
import subprocess

import pytest

from pegboard import create_agent
from pegboard.board import Call
from pegboard.board.board import call_path_of
from pegboard.testing import ScriptedModel, call, say
from support.gateway import MODES, SERVE, config, handshake, on_stdio
from support.servers import SDK_SERVER

pytestmark = pytest.mark.slow


LARGE = {
    "name": "large",
    "inputSchema": {"type": "object", "properties": {"size": {"type": "integer"}}, "required": ["size"]},
    "annotations": {"readOnlyHint": True},
}


def results_of(board, *steps):
    messages = create_agent(ScriptedModel([*steps, say("Done.")]), board).invoke({"messages": "Go"})["messages"]
    return [message for message in messages if message.type == "tool"]


def found(data):
    return json.dumps({"content": [{"type": "text", "text": "Found them"}], "structuredContent": data})


def restart(board, faulty):
    board.call_tool("s__increment")
    faulty.kill()


def test_a_models_number_in_quotes_is_taken_and_a_programs_is_not(board_of, make_faulty):
    board = board_of(make_faulty(extra=[LARGE]).entry())

    taken, refused = results_of(board, call("s__large", size="3"), call("s__large", size="three"))

    assert taken.text == "xxx" and 'size must be of type integer, not "three"' in refused.text
    assert board.call_tool("s__large", {"size": "3"}).is_error


@pytest.mark.anyio
@pytest.mark.parametrize("mode", MODES)
async def test_a_host_may_be_sloppy_too_and_hears_of_a_restart(make_faulty, tmp_path, mode):
    faulty = make_faulty(extra=[LARGE])
    async with on_stdio("--config", config(tmp_path, s=faulty.entry()), mode=mode) as host:
        assert (await host.call_tool("s__large", {"size": "3"})).content[0].text == "xxx"
        faulty.kill()
        data, note = (await host.call_tool("s__large", {"arguments": '{"size": "2"}'})).content

    assert data.text == "xx" and "was restarted" in note.text


def test_a_host_may_pass_on_arguments_that_are_still_encoded():
    request = {"id": 1, "method": "tools/call", "params": {"name": "reverse", "arguments": '{"text": "abc"}'}}
    with subprocess.Popen([*SERVE, "--toolkit", "text"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as gateway:
        for message in (handshake(), {"method": "notifications/initialized"}, request):
            gateway.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            gateway.stdin.flush()
            reply = gateway.stdout.readline() if "id" in message else None

    assert json.loads(reply)["result"]["content"][0]["text"] == "cba"


def test_an_agent_reads_structured_content_and_its_thread_stays_small(board_of, faulty):
    many = {"rows": [{"id": number} for number in range(30_000)]}
    steps = (call("s__verbatim", result=found(data)) for data in ({"order": "A-17"}, many))

    small, large = results_of(board_of(faulty.entry()), *steps)

    assert small.text == 'Found them\n{"order": "A-17"}'
    assert "stored as result_" in large.text and len(large.model_dump_json()) < 5000


def test_a_script_gets_the_data_and_the_model_gets_the_note(board_of, faulty):
    restart(board := board_of(faulty.entry()), faulty)

    result = call_path_of(board).run(Call("run_code", {"code": "len(s__echo(text='[1, 2, 3]'))"}, origin="model"))

    assert result.body == "3" and "was restarted" in result.model_text


def test_a_stored_result_is_written_without_the_note_on_a_restart(board_of, faulty, tmp_path):
    board = board_of({"s": faulty.entry(), "files": SDK_SERVER | {"allow": ["*"]}})
    restart(board, faulty)

    shown = call_path_of(board).run(Call("s__large", {"size": 900_000}, origin="model"))
    arguments = {"path": str(tmp_path / "copy"), "line": re.search(r"result_\w+", shown.text)[0]}
    call_path_of(board).run(Call("files__append", arguments, origin="model"))

    assert "was restarted" in shown.model_text
    assert (tmp_path / "copy").read_text() == "x" * 900_000 + "\n"
