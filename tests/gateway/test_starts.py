"""Which servers a gateway starts, and when those that it started for a host end."""

import os
from contextlib import AsyncExitStack

import anyio
import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from support.gateway import OLD, TOKEN, config, names, on_stdio, rooted, said, served, until
from support.servers import Faulty, alive

pytestmark = [pytest.mark.slow, pytest.mark.anyio]


def started(folder):
    return {path.stem: len(path.read_text().split()) for path in folder.glob("*.starts")}


async def test_three_hosts_with_ten_servers_list_everything_and_start_only_the_one_that_they_call(
    tmp_path, monkeypatch
):
    servers = {f"s{n}": OLD | {"env": {"STARTS": str(tmp_path / f"s{n}.starts")}} for n in range(10)}
    path = config(tmp_path, **servers)
    async with on_stdio("--config", path, "--all-tools") as host:
        tools = await names(host)
        await host.list_prompts()
    assert started(tmp_path) == dict.fromkeys(servers, 1)

    for number, mode in enumerate(["legacy", "auto", "legacy"]):
        if number:  # The first host is in the folder that was seen, and the others are not.
            (folder := tmp_path / f"project{number}").mkdir()
            monkeypatch.chdir(folder)
        async with on_stdio("--config", path, "--all-tools", mode=mode) as host:
            assert "Be old." in host.instructions
            assert await names(host) == tools
            assert len((await host.list_prompts()).prompts) == 10
            assert len((await host.list_resources()).resources) == 10
            assert (await host.list_resource_templates()).resource_templates == []
            assert await said(host, f"s{number}__echo") == "{}"
            assert (await host.get_prompt(f"s{number}__review")).messages

    assert started(tmp_path) == dict.fromkeys(servers, 1) | {"s0": 2, "s1": 2, "s2": 2}


async def test_the_handshake_waits_for_no_server_and_a_borrowed_catalog_gives_way(tmp_path, monkeypatch):
    faulty = Faulty(tmp_path / "faulty", slow=True, count=1)
    path = config(tmp_path, s=faulty.entry())
    async with on_stdio("--config", path) as host:  # The server cannot answer until the handshake has ended.
        assert not host.instructions
        faulty.touch("go")
        assert await names(host) == ["s__tool_0", "read_result"]

    faulty.set(count=2)
    monkeypatch.chdir(faulty.folder)
    async with on_stdio("--config", path) as host:
        assert await names(host) == ["s__tool_0", "read_result"]
        await host.call_tool("s__tool_0")
        assert await names(host) == ["s__tool_0", "s__tool_1", "read_result"]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gateway")
    with served(folder, "--config", config(folder, old=OLD | {"host_roots": True})) as running:
        yield running


async def test_the_servers_of_hosts_with_roots_end_when_the_last_with_those_roots_leaves(gateway):
    async with gateway.host("legacy", **rooted("file:///0")) as staying:
        kept = int(await said(staying, "old__pid"))
        async with AsyncExitStack() as stack:
            hosts = [
                await stack.enter_async_context(gateway.host("legacy", **rooted(f"file:///{n}"))) for n in range(4)
            ]
            pids = [int(await said(host, "old__pid")) for host in hosts]
        assert pids[0] == kept
        assert len(set(pids)) == 4

        await until(lambda: not any(map(alive, pids[1:])))
        assert int(await said(staying, "old__pid")) == kept
    await until(lambda: not alive(kept))


async def test_a_host_that_only_hangs_up_has_left_too(gateway):
    async with httpx2.AsyncClient(headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False, timeout=60) as http:
        transport = streamable_http_client(gateway.url, http_client=http, terminate_on_close=False)
        async with Client(transport, mode="legacy", **rooted("file:///rude")) as host:
            pid = int(await said(host, "old__pid"))

    await until(lambda: not alive(pid))


async def test_a_host_with_no_session_has_left_after_the_idle_time(tmp_path):
    path = config(tmp_path, old=OLD | {"host_roots": True})
    with served(tmp_path, "--config", path, env=os.environ | {"PEGBOARD_IDLE_SECONDS": "2"}) as gateway:
        async with gateway.host("2026-07-28", **rooted("file:///modern")) as host:
            pid = int(await said(host, "old__pid"))

            with anyio.fail_after(20):  # Any other connection that may hold state would stay for 24 s.
                await until(lambda: not alive(pid))
            assert "state from earlier calls was lost" in (await host.call_tool("old__pid")).content[-1].text
