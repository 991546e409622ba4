"""The gateway as a host starts it."""

import json
import signal
import subprocess
from pathlib import Path

import anyio
import mcp_types as types
import pytest

from pegboard import Board
from support.gateway import MODES, NEW, OLD, SERVE, answering, config, handshake, names, on_stdio, said
from support.outside import wait_until
from support.terminal import pegboard

pytestmark = [
    pytest.mark.slow,
    pytest.mark.anyio,
    pytest.mark.filterwarnings("ignore::mcp.shared.exceptions.MCPDeprecationWarning"),
]
MANY = OLD | {"args": [*OLD["args"], "150"], "deny": ["pid"]}


def lines(*calls):
    requests = [
        {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
        for id, (name, arguments) in enumerate(calls, 1)
    ]
    return "".join(json.dumps(request) + "\n" for request in [handshake(), *requests])


def test_the_toolkits_are_served_with_only_protocol_on_stdout_and_calls_are_traced(monkeypatch):
    monkeypatch.setenv("LOG_LEVEL", "DEBUG")
    with subprocess.Popen(SERVE, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as gateway:
        print("junk\n" + lines(("reverse", {"text": "héllo"})), end="", file=gateway.stdin, flush=True)
        replies = [json.loads(gateway.stdout.readline())]
        while replies[-1].get("id") != 1:
            replies.append(json.loads(gateway.stdout.readline()))
        rest, _ = gateway.communicate(timeout=60)

    assert replies[-1]["result"]["content"][0]["text"] == "olléh"
    assert (rest, gateway.returncode) == ("", 0)
    assert "reverse" in pegboard("runs", "--json").stdout


@pytest.mark.parametrize("mode", MODES)
async def test_a_stored_catalog_is_listed_with_no_start_and_then_the_host_is_heard(tmp_path, mode):
    starts, folders = tmp_path / "starts", ["file:///one"]
    path = config(tmp_path, old=OLD | {"env": {"STARTS": str(starts)}})
    with Board.from_file(path) as board:
        board.list_tools()
    starts.write_text("")

    async def roots(context):
        return types.ListRootsResult(roots=[types.Root(uri=uri) for uri in folders])

    async with on_stdio("--config", path, mode=mode, list_roots_callback=roots, **answering("Ada")) as host:
        assert "old__pid" in await names(host)
        assert starts.read_text() == ""
        assert await said(host, "old__ask", ask=["Who?"]) == "Ada"
        assert await said(host, "old__roots") == "file:///one"
        folders[0] = "file:///two"
        if mode == "legacy":
            await host.send_roots_list_changed()
        assert await said(host, "old__roots") == "file:///two"
    assert len(starts.read_text().split()) == 1


async def test_a_question_reaches_the_host_where_the_stored_catalog_was_out_of_date(tmp_path):
    script = tmp_path / "server.py"
    script.write_text(Path(NEW["args"][0]).read_text())
    entry = NEW | {"args": [str(script)]}
    path = config(tmp_path, one=entry, two=entry)
    with Board.from_file(path) as board:
        board.list_tools()
    script.write_text(Path(OLD["args"][0]).read_text().replace('"roots", "ask"', '"greet", "ask"'))
    script.write_text(script.read_text().replace('case "ask"', 'case "ask" | "greet"'))

    async with on_stdio("--config", path, mode="2026-07-28", **answering("Ada")) as host:
        with anyio.fail_after(120):
            assert await said(host, "one__ask", ask=["A tool that was not listed?"]) == "Ada"
            assert await said(host, "two__greet", ask=["A server of another revision?"]) == "Ada"


async def test_past_the_threshold_reads_and_writes_have_a_tool_each(tmp_path):
    write = {"name": "old__append", "arguments": {"path": str(tmp_path / "file")}}
    async with on_stdio("--config", config(tmp_path, old=MANY)) as host:
        reads = {tool.name: tool.annotations.read_only_hint for tool in (await host.list_tools()).tools}
        found = await said(host, "search_tools", query="echo")

        assert reads == dict.fromkeys(["search_tools", "call_read_tool", "run_code", "read_result"], True) | {
            "call_tool": False
        }
        assert "[read-only] old__echo" in found and "Be old." in found
        assert await said(host, "call_read_tool", name="old__echo", arguments={"a": 1}) == '{"a": 1}'
        assert await said(host, "call_tool", name="old__echo", a=1) == '{"a": 1}'
        assert await said(host, "call_tool", name="old__echo", arguments='{"a": 1}') == '{"a": 1}'
        assert "7" in await said(host, "run_code", code="call_tool('old__echo', {'a': 7})")
        for name, arguments in [
            ("call_read_tool", write),
            ("call_read_tool", {"name": "call_tool", "arguments": write}),
            ("run_code", {"code": f"call_tool('old__append', {write['arguments']})"}),
            ("call_tool", {"name": "old__pid"}),
        ]:
            assert (await host.call_tool(name, arguments)).is_error
        await host.call_tool("call_tool", write)
    assert (tmp_path / "file").read_text() == "once\n"


async def test_every_tool_can_be_listed_instead(tmp_path):
    async with on_stdio("--config", config(tmp_path, old=MANY), "--all-tools", "--no-prefix") as host:
        listed = await names(host)
    assert {"filler_149", "read_result"} <= set(listed) and not {"search_tools", "pid"} & set(listed)


def test_sigterm_lets_a_call_finish_though_stdin_is_open(tmp_path):
    command = [*SERVE, "--config", config(tmp_path, old=OLD)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as gateway:
        print(lines(("old__wait", {"hold": str(tmp_path)})), end="", file=gateway.stdin, flush=True)
        wait_until((tmp_path / "begun").exists)
        gateway.send_signal(signal.SIGTERM)
        (tmp_path / "go").touch()

        assert gateway.wait(60) == 0
        assert json.loads(gateway.stdout.readlines()[-1])["result"]["isError"] is False


def test_a_call_that_outlasts_the_input_is_answered(tmp_path):
    command = [*SERVE, "--config", config(tmp_path, old=OLD), "--grace-seconds", "600"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as gateway:
        print(lines(("old__wait", {"hold": str(tmp_path)})), end="", file=gateway.stdin, flush=True)
        wait_until((tmp_path / "begun").exists)
        output, _ = gateway.communicate(timeout=60)

    result = json.loads(output.splitlines()[-1])["result"]
    assert result["isError"] and "outcome is unknown" in result["content"][0]["text"]
    assert gateway.returncode == 0
