"""A gateway follows its config file and `.env`."""

import json
import os

import anyio
import mcp_types as types
import pytest

from pegboard.store import Store
from support.gateway import OLD, SERVE, TOKEN, config, names, on_stdio, said, served, until
from support.outside import free_port
from support.servers import alive
from support.team import PERSONAL, connected, http_client

pytestmark = [pytest.mark.slow, pytest.mark.anyio]


class Heard(list):
    """The kinds of notification that a host has had."""

    async def add(self, message):
        self.append(type(message))


async def servers_of(host):
    return {name.partition("__")[0] for name in await names(host) if "__" in name}


async def test_only_changed_servers_restart_calls_finish_and_the_host_is_told(tmp_path):
    heard, held = Heard(), {}
    path = config(tmp_path, kept=OLD, changed=OLD, removed=OLD)

    async def hold():
        held["pid"] = await said(host, "changed__pid", hold=str(tmp_path))

    async with on_stdio("--config", path, mode="legacy", message_handler=heard.add) as host:
        before = {name: await said(host, f"{name}__pid") for name in ("kept", "changed", "removed")}
        await host.list_prompts()
        async with anyio.create_task_group() as group:
            group.start_soon(hold)
            await until((tmp_path / "begun").exists)
            heard.clear()

            config(tmp_path, kept=OLD, changed=OLD | {"env": {"NEW": "1"}}, added=OLD)

            await until(lambda: {types.ToolListChangedNotification, types.PromptListChangedNotification} <= {*heard})
            assert await servers_of(host) == {"kept", "changed", "added"}
            assert await said(host, "kept__pid") == before["kept"]
            assert await said(host, "changed__pid") != before["changed"]
            (tmp_path / "go").touch()

        assert held["pid"] == before["changed"]
        await until(lambda: not alive(int(before["changed"])) and not alive(int(before["removed"])))
        prompts = [prompt.name for prompt in (await host.list_prompts()).prompts]
        assert prompts == ["kept__review", "changed__review", "added__review"]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("gateway"), free_port()
    with served(folder, "--config", config(folder, old=OLD), "--port", port) as running:
        yield running


@pytest.fixture
def folder(gateway):
    return gateway.log.parent


async def test_the_very_next_call_obeys_a_new_deny(gateway, folder, tmp_path):
    config(folder, old=OLD)
    arguments = {"path": str(tmp_path / "written")}
    async with gateway.host() as host:
        pid = await said(host, "old__pid")
        await host.call_tool("old__append", arguments)

        config(folder, old=OLD | {"deny": ["append"]})

        assert (await host.call_tool("old__append", arguments)).is_error
        assert (tmp_path / "written").read_text() == "once\n"
        assert "old__append" not in await names(host)
        assert await said(host, "old__pid") == pid


async def test_a_half_saved_file_leaves_the_board_with_one_message(gateway, folder):
    path = config(folder, old=OLD)
    async with gateway.host() as host:
        pid = await said(host, "old__pid")

        path.write_text(path.read_text()[:-5])

        assert [await said(host, "old__pid") for _ in range(3)] == [pid] * 3
        assert gateway.log.read_text().count("not valid JSON") == 1
        config(folder, old=OLD, more=OLD)
        assert await servers_of(host) == {"old", "more"}


async def test_a_key_in_dotenv_starts_and_restarts_only_the_server_that_uses_it(gateway, folder):
    config(folder, old=OLD, keyed=OLD | {"env": {"KEY": "${WIKI_KEY}"}})
    async with gateway.host() as host:
        pid, pids = await said(host, "old__pid"), []
        assert await servers_of(host) == {"old"}
        assert "${WIKI_KEY}, which is not set" in gateway.log.read_text()

        for text in ("WIKI_KEY=one", "WIKI_KEY=one\nOTHER=1", "WIKI_KEY=another"):
            (folder / ".env").write_text(text)
            assert await servers_of(host) == {"old", "keyed"}
            pids.append(int(await said(host, "keyed__pid")))

        assert pids[0] == pids[1] != pids[2]
        assert await said(host, "old__pid") == pid


@pytest.mark.filterwarnings("ignore::mcp.shared.exceptions.MCPDeprecationWarning")
async def test_a_subscription_moves_to_the_new_server(gateway, folder):
    config(folder, old=OLD)
    heard = Heard()
    async with gateway.host("legacy", message_handler=heard.add) as host:
        await names(host)
        subscribe = types.SubscribeRequest(params=types.SubscribeRequestParams(uri="old://page"))
        await host.session.send_request(subscribe, types.EmptyResult)

        config(folder, old=OLD | {"env": {"NEW": "1"}})
        await until(lambda: types.ResourceUpdatedNotification in heard)
        heard.clear()
        await host.call_tool("old__grow", {"name": "grown"})

        await until(lambda: {types.ResourceUpdatedNotification, types.PromptListChangedNotification} <= {*heard})


async def test_an_edit_that_adds_the_gateway_itself_makes_no_cycle(gateway, folder):
    by_url = {"url": gateway.url, "headers": {"Authorization": f"Bearer {TOKEN}"}}
    by_command = {"command": SERVE[0], "args": [*SERVE[1:], "--config", str(folder / "mcp.json")]}
    async with gateway.host() as host:
        for count, entry in enumerate((by_url, by_command), 1):
            config(folder, old=OLD, me=entry)

            await until(lambda count=count: gateway.log.read_text().count("leads back to this gateway") == count)
            assert await servers_of(host) == {"old"}


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    with Store(folder / "pegboard.db") as store:
        tokens = {name: store.tokens.add(name, []) for name in ("ann", "bob")}
    env = os.environ | {"PEGBOARD_HOME": str(folder)}
    with served(folder, "--config", config(folder, mine=PERSONAL), env=env) as running:
        yield running, folder, tokens


async def test_each_users_servers_follow_with_their_own_variables(team):
    gateway, folder, tokens = team
    config(folder, mine=PERSONAL)
    heard = Heard()

    async def environment(host, server):
        return json.loads(await said(host, f"{server}__environment"))

    async with (
        connected(gateway, http_client(tokens["ann"], owner="ann"), message_handler=heard.add) as ann,
        connected(gateway, http_client(tokens["bob"], owner="bob")) as bob,
    ):
        before = [await environment(host, "mine") for host in (ann, bob)]
        heard.clear()

        config(folder, mine=PERSONAL, added=PERSONAL)
        await until(lambda: types.ToolListChangedNotification in heard)
        assert "added__only_for_ann" in await names(ann)
        assert [(await environment(host, "mine"))["pid"] for host in (ann, bob)] == [each["pid"] for each in before]

        config(folder, mine=PERSONAL | {"env": PERSONAL["env"] | {"NEW": "1"}})
        after = [await environment(host, "mine") for host in (ann, bob)]
        assert [(each["OWNER"], each["NEW"]) for each in after] == [("ann", "1"), ("bob", "1")]
        await until(lambda: not any(alive(each["pid"]) for each in before))


async def test_a_user_whose_variable_leads_back_to_the_gateway_costs_no_one_else_the_server(team, gateway):
    teams, folder, tokens = team
    config(gateway.log.parent, old=OLD)
    config(folder, wiki={"url": "${user:URL}", "headers": {"Authorization": f"Bearer {TOKEN}"}})

    async with connected(teams, http_client(tokens["ann"], url=teams.url)) as ann:
        assert await servers_of(ann) == set()
    assert "Left out server 'wiki' for user 'ann'" in teams.log.read_text()
    async with connected(teams, http_client(tokens["bob"], url=gateway.url)) as bob:
        assert await servers_of(bob) == {"wiki"}
