"""A client of an HTTP gateway does not choose which of the gateway's folders a server may use."""

import pytest

from support.gateway import MODES, NEW, OLD, config, rooted, said, served
from support.outside import npx

pytestmark = [pytest.mark.slow, pytest.mark.anyio]
each_era = pytest.mark.parametrize("mode", MODES)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gateway")
    path = config(folder, old=OLD | {"args": [*OLD["args"], "100"]}, new=NEW, open=OLD | {"host_roots": True})
    with served(folder, "--config", path) as running:
        yield running


@each_era
async def test_only_a_server_with_host_roots_gets_them(gateway, mode):
    async with gateway.host(mode, **rooted("file:///private")) as host:
        seen = [await said(host, f"{server}__roots") for server in ("open", "old", "new")]

    assert seen == ["file:///private", "", ""]


@each_era
async def test_a_script_is_held_to_the_same_rule(gateway, mode):
    async with gateway.host(mode, **rooted("file:///private")) as host:
        seen = {
            server: await said(host, "run_code", code=f"call_tool('{server}__roots', {{}})")
            for server in ("open", "old", "new")
        }

    assert [server for server, text in seen.items() if "private" in text] == ["open"]


async def test_the_filesystem_server_stays_in_the_folder_that_it_was_given(tmp_path):
    for name in ("public", "private"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "notes.txt").write_text(f"Notes that are {name}.")
    arguments = ["-y", "@modelcontextprotocol/server-filesystem@2026.8.31", str(tmp_path / "public")]
    path = config(tmp_path, files={"command": npx(), "args": arguments, "startup_timeout_seconds": 240})

    with served(tmp_path, "--config", path) as gateway:
        async with gateway.host("legacy", **rooted((tmp_path / "private").as_uri())) as host:
            public = await said(host, "files__read_text_file", path=str(tmp_path / "public" / "notes.txt"))
            private = await said(host, "files__read_text_file", path=str(tmp_path / "private" / "notes.txt"))

    assert public == "Notes that are public."
    assert "Access denied" in private
