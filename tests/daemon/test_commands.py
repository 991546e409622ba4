"""Kept servers under `call`, `ask`, `chat`, `serve` and the subcommands of `servers`."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import mcp_types as types
import pytest

from support.gateway import NEW, answering, config, names, on_stdio, rooted, said, until
from support.kept import background_processes, is_handed_over, is_running, own_servers, started, state, wait_for_end
from support.outside import free_port, listening, wait_until
from support.providers import call, echo
from support.stateful_server import entry
from support.terminal import on_terminal, pegboard

pytestmark = pytest.mark.slow

KEY = "sk-kept-0123456789abcdefghij"


def test_ask_and_chat_share_a_server_with_call_and_keep_their_own_approvals(provider):
    own_servers(s=entry())
    provider.script = [call("s__note", line="allowed"), echo, call("s__note", line="refused"), echo]

    assert pegboard("ask", "--yes", "Note it").stdout == "Noted.\n"
    assert "Noted." not in pegboard("chat", input="Note it\n").stdout

    assert state()["notes"] == ["allowed"]


def test_a_question_for_a_kept_server_loads_no_mcp_sdk(provider, monkeypatch):
    own_servers(s=entry())
    provider.script = [call("s__note", line="quick"), echo]
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")

    done = pegboard("ask", "--yes", "Note it")

    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.stdout == "Noted.\n"
    assert "langgraph" in imported and "mcp" not in imported


def test_restart_logs_and_stop(monkeypatch):
    monkeypatch.setenv("API_KEY", KEY)
    broken = {"command": sys.executable, "args": ["-c", "raise SystemExit('No licence')"]}
    own_servers(s=entry(inherit_env=["API_KEY"]), t=entry(), once=entry(keep_alive=False), broken=broken)
    assert pegboard("servers", "logs", "s").returncode == 1
    first = state()["pid"]

    crashed = pegboard("call", "s__crash")
    second = state()["pid"]
    log = pegboard("servers", "logs", "s").stdout
    assert crashed.returncode == 1 and first != second
    assert log.splitlines() == [
        "Ready to take notes",
        "Giving up, with the key [redacted-secret]",
        "[The server exited with code 1.]",
        "Ready to take notes",
    ]
    assert KEY not in crashed.stderr

    assert pegboard("servers", "restart", "s").stdout == "Restarted s, with 6 tools.\n"
    assert not is_running(second) and is_running(third := int(Path("starts").read_text().split()[-1]))
    assert "is not kept between commands" in pegboard("servers", "restart", "once").stderr
    assert "No licence" in pegboard("call", "broken__anything").stderr

    assert pegboard("servers", "restart", "t").stdout == "Started t, with 6 tools.\n"
    assert pegboard("servers", "stop", "s").stdout == "Stopped s.\n"
    assert not is_running(third) and len(background_processes()) == 1
    assert "These are: t." in pegboard("servers", "stop", "s").stderr
    pegboard("servers", "stop", "t")
    assert background_processes() == []
    assert "No licence" in pegboard("servers", "logs", "broken").stdout


def test_a_handed_over_call_has_questions_progress_and_ctrl_c(tmp_path):
    own_servers(s=entry(), n=NEW)
    pegboard("call", "n__pid")

    assert is_handed_over("n__pid")
    assert pegboard("call", "n__work").stderr == "1/2 step 1\n2/2 step 2\n"
    assert pegboard("call", "n__greet").stdout == "decline\n"
    assert "neither key=value" in pegboard("call", "n__pid", "oops").stderr
    with started("call", "n__hang", f"folder={tmp_path}") as hanging:
        wait_until(Path("begun").exists)
        hanging.send_signal(signal.SIGINT)
        assert hanging.communicate() == ("", "") and hanging.returncode == 130
    wait_until(Path("cancelled").exists)
    for _ in ("by the command", "handed over"):
        with on_terminal("call", "s__greet") as terminal:
            terminal.expect("Answer it")
            terminal.sendline("y")
            terminal.expect(">")
            terminal.sendline("Ann")
            terminal.expect("Hello, Ann")


@pytest.mark.anyio
async def test_hosts_share_only_a_server_that_says_keep_alive(tmp_path):
    path = config(tmp_path, s=entry(), n=NEW | {"keep_alive": True})
    notices = []

    async def on_message(message):
        notices.append(getattr(message, "method", None))

    async with (
        on_stdio("--config", path, mode="legacy", message_handler=on_message, **answering("Ann")) as first,
        on_stdio("--config", path, **answering("Bob"), **rooted("file:///work")) as second,
    ):
        own = [json.loads(await said(host, "s__state"))["pid"] for host in (first, second)]
        shared = [await said(host, "n__pid") for host in (first, second)]
        assert own[0] != own[1] and shared[0] == shared[1]
        assert [await said(host, "n__greet") for host in (first, second)] == ["Hello, Ann", "Hello, Bob"]
        for _ in ("by the command", "handed over"):
            assert await said(second, "n__roots") == "file:///work"
            assert json.loads(pegboard("call", "n__roots", "--json", "--config", path).stdout)["data"] == {"result": ""}
        assert (await second.read_resource("notes://today")).contents[0].text == "Buy milk"
        assert (await second.get_prompt("n__review", {"code": "x"})).messages[0].content.text == "Review x"
        assert [each.uri for each in (await second.list_resources()).resources] == ["notes://today"]
        completed = await second.complete(types.PromptReference(name="n__review"), {"name": "code", "value": "Mon"})
        assert completed.completion.values == ["Monday"]

        subscribe = types.SubscribeRequest(params=types.SubscribeRequestParams(uri="notes://today"))
        await first.session.send_request(subscribe, types.EmptyResult)
        await said(second, "n__grow", name="fresh")
        await until(lambda: {"notifications/tools/list_changed", "notifications/resources/updated"} <= {*notices})
        assert "n__fresh" in await names(first)

    wait_for_end(*own)
    assert pegboard("call", "n__pid", "--config", path).stdout == f"{shared[0]}\n"


def test_a_remote_server_is_kept_until_a_logout():
    port = free_port()
    own_servers(far={"url": f"http://127.0.0.1:{port}/mcp"})
    with subprocess.Popen([NEW["command"], *NEW["args"], str(port)], stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: listening(port))
            assert pegboard("call", "far__pid").stdout == f"{server.pid}\n"
            assert is_handed_over("far__pid")
            [process] = background_processes()
            own_servers(far={"url": f"http://127.0.0.1:{port}/mcp", "rate_limit": "9/hour"})
            other_settings = os.environ | {"PEGBOARD_REDIS_URL": f"redis://127.0.0.1:{free_port()}"}
            assert "'far' will end with this command" in pegboard("call", "far__pid", env=other_settings).stderr

            pegboard("logout", "far")

            wait_for_end(process)
        finally:
            server.kill()


def test_a_rate_limit_counts_the_calls_of_all_commands():
    own_servers(s=entry(rate_limit="2/hour"))

    calls = [pegboard("call", "s__state", env=os.environ | {"RUN": run}) for run in "112"]

    assert [done.returncode for done in calls] == [0, 0, 1] and "`rate_limit`" in calls[2].stderr
