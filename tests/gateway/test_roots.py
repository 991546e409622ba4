"""A client of an HTTP gateway does not choose which of the gateway's folders a server may use."""

import pytest

from support.gateway import MODES, NEW, OLD, config, rooted, said, served

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("mode", MODES)]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gateway")
    path = config(folder, old=OLD | {"args": [*OLD["args"], "100"]}, new=NEW, open=OLD | {"host_roots": True})
    with served(folder, "--config", path) as running:
        yield running


async def test_only_a_server_with_host_roots_gets_them(gateway, mode):
    async with gateway.host(mode, **rooted("file:///private")) as host:
        seen = [await said(host, f"{server}__roots") for server in ("open", "old", "new")]

    assert seen == ["file:///private", "", ""]


async def test_a_script_is_held_to_the_same_rule(gateway, mode):
    async with gateway.host(mode, **rooted("file:///private")) as host:
        seen = {
            server: await said(host, "run_code", code=f"call_tool('{server}__roots', {{}})")
            for server in ("open", "old", "new")
        }

    assert [server for server, text in seen.items() if "private" in text] == ["open"]
