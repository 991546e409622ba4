"""One gateway for a team: who gets in, what each has, and what is recorded."""

import json
import os
import re
import time
from itertools import count
from types import SimpleNamespace

import anyio
import httpx2
import jwt
import mcp_types as types
import pytest
from mcp.shared.exceptions import MCPError

from pegboard.gateway.audit import MAX_NAMELESS_A_MINUTE
from pegboard.store import Store
from support.gateway import MODES, NEW, OLD, TOKEN, answering, config, names, rooted, said, served, until
from support.outside import wait_until
from support.team import DESK, PERSONAL, KeyServer, connected, http_client, records
from support.terminal import pegboard

pytestmark = [pytest.mark.slow, pytest.mark.anyio, pytest.mark.filterwarnings("ignore:.*(deprecated|removed)")]

GROUPS = {
    "staff": {"only": ["old__*", "mine__*", "calculate"]},
    "guests": {"only": ["old__pid", "old__kinds"]},
    "careful": {"only": [], "deny": ["old__pid", "old__review"]},
    "writers": {"only": ["new__*"]},
    "watchers": {"only": ["common__*"]},
    "on-call": {"only": ["mine__*", "broken__*"]},
}
numbers = count()


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    access, broken = folder / "access.json", {"command": "no-such-program"}
    access.write_text(json.dumps({"groups": GROUPS}))
    servers = config(
        folder, old=OLD | {"host_roots": True}, mine=PERSONAL, new=NEW, broken=broken, common=OLD | {"shared": True}
    )
    env = os.environ | {"PEGBOARD_HOME": str(folder)}
    with KeyServer() as issuer, Store(folder / "pegboard.db") as store:
        options = ["--config", servers, "--toolkit", "math", "--access", access, *issuer.options]
        with served(folder, *options, env=env) as gateway:

            def user(*groups):
                name = f"user{next(numbers)}"
                token = store.tokens.add(name, groups or ["staff"])

                def host(mode="legacy", variables=None, **options):
                    variables = {"owner": name} if variables is None else variables
                    return connected(gateway, http_client(token, **variables), mode, **options)

                return SimpleNamespace(name=name, token=token, host=host)

            yield SimpleNamespace(gateway=gateway, issuer=issuer, store=store, access=access, env=env, user=user)


def hearing(heard):
    async def hear(message):
        heard.append(getattr(message, "method", None))

    return {"message_handler": hear}


def request(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


# Who gets in


def test_a_bad_token_gets_401_and_is_told_where_to_log_in(team):
    gateway, issuer = team.gateway, team.issuer
    good = [TOKEN, team.user().token, issuer.token("ada")]
    bad = [None, "pegboard_" + "0" * 64, "wrong", jwt.encode(issuer.claims("ada"), None, "none")]
    bad += [
        issuer.token("ada", **wrong) for wrong in [{"exp": time.time() - 1}, {"aud": "x"}, {"iss": "https://x.test"}]
    ]

    assert [gateway.post(token).status_code for token in good + bad] == [200] * len(good) + [401] * len(bad)
    challenge = gateway.post(None).headers["www-authenticate"]
    path = re.fullmatch(rf'Bearer resource_metadata="http://127.0.0.1:{gateway.port}(.*)"', challenge)[1]
    assert {"resource": gateway.url, "authorization_servers": [issuer.url]}.items() <= gateway.get(path).json().items()
    behind_a_proxy = gateway.get(path, headers={"X-Forwarded-Proto": "https", "X-Forwarded-Host": "tools.test"})
    assert behind_a_proxy.json()["resource"] == "https://tools.test/mcp"


def test_a_session_belongs_to_whoever_began_it(team):
    ada, grace = team.user(), team.user()
    session = {"Mcp-Session-Id": team.gateway.post(ada.token).headers["mcp-session-id"]}
    tokens = [grace.token, TOKEN, team.store.tokens.add(ada.name), ada.token]

    assert [team.gateway.post(each, session, json=request("ping")).status_code for each in tokens] == [
        404,
        404,
        200,
        200,
    ]
    assert wait_until(lambda: records(team.gateway, user=grace.name, outcome="refused", status=404))


@pytest.mark.parametrize("mode", MODES)
async def test_revoking_ends_calls_in_flight_and_refuses_later_ones(team, mode, tmp_path):
    ada = team.user()
    async with ada.host(mode) as host, anyio.create_task_group() as group:

        async def revoke():
            await until((tmp_path / "begun").exists)
            team.store.tokens.revoke(ada.name)

        group.start_soon(revoke)
        assert "token was revoked" in await said(host, "old__wait", hold=str(tmp_path))
        await until((tmp_path / "cancelled").exists)
        (tmp_path / "go").touch()

    assert team.gateway.post(ada.token, json=request("tools/call", name="old__pid")).status_code == 401
    await until(lambda: records(team.gateway, user=ada.name, tool="old__pid", reason="The token has been revoked."))
    assert records(team.gateway, user=ada.name, tool="old__wait", outcome="cancelled")


async def test_a_stream_ends_with_its_token_but_a_call_outlasts_expiry(team, tmp_path):
    ada, short_lived = team.user(), team.issuer.token("brief", groups=["staff"], exp=time.time() + 8)

    async def listen(token, on_open):
        session = team.gateway.post(token).headers["mcp-session-id"]
        headers = {"Mcp-Session-Id": session, "Accept": "text/event-stream"}
        async with http_client(token) as http, http.stream("GET", team.gateway.url, headers=headers) as stream:
            assert stream.status_code == 200
            on_open()
            await stream.aread()

    async def let_go_after_expiry():
        await listen(short_lived, lambda: None)
        (tmp_path / "go").touch()

    with anyio.fail_after(60):
        async with (
            connected(team.gateway, http_client(short_lived), MODES[1]) as host,
            anyio.create_task_group() as group,
        ):
            await names(host)
            group.start_soon(let_go_after_expiry)
            assert str(tmp_path) in await said(host, "old__wait", hold=str(tmp_path))
        await listen(ada.token, lambda: team.store.tokens.revoke(ada.name))


def test_refusals_with_no_user_all_get_a_line_but_cannot_fill_the_traces(tmp_path):
    with served(tmp_path, "--toolkit", "math") as gateway, httpx2.Client(trust_env=False) as http:
        for _ in range(MAX_NAMELESS_A_MINUTE + 10):
            http.post(gateway.url, headers={"User-Agent": f"echoes {TOKEN}"})

    assert len(records(gateway, user=None, outcome="refused", status=401)) == MAX_NAMELESS_A_MINUTE + 10
    assert len(records(gateway, run=None)) == 10
    assert TOKEN not in gateway.log.read_text()
    with Store() as store:
        assert len(store.traces.list(limit=1000)) == MAX_NAMELESS_A_MINUTE


async def test_always_holds_for_the_user_who_said_it_and_no_other(tmp_path):
    asked = []

    def saying(name):
        async def answer(context, question):
            asked.append(name)
            return types.ElicitResult(action="accept", content={"always": True})

        return {"elicitation_callback": answer}

    with Store() as store:
        tokens = {name: store.tokens.add(name) for name in ("ada", "grace")}
    with served(tmp_path, "--config", config(tmp_path, desk=DESK), "--ask", token="") as gateway:
        for name in ("ada", "ada", "grace"):
            async with connected(gateway, http_client(tokens[name]), **saying(name)) as host:
                assert name in await said(host, "desk__note", text=name)

    assert asked == ["ada", "grace"]


def test_stored_tokens_are_enough_and_revoking_the_last_opens_nothing(tmp_path):
    with Store() as store:
        token = store.tokens.add("ada")
        store.tokens.revoke("ada")
        with served(tmp_path, "--config", config(tmp_path, old=OLD), token="") as gateway:
            tokens = [None, token, store.tokens.add("grace")]
            assert [gateway.post(each).status_code for each in tokens] == [401, 401, 200]
            assert gateway.get("/.well-known/oauth-protected-resource/mcp").status_code == 404


def test_an_open_gateway_needs_a_token_once_there_is_one(tmp_path):
    with Store() as store, served(tmp_path, "--toolkit", "math", token="") as gateway:
        assert gateway.post(None).status_code == 200
        token = store.tokens.add("ada")
        assert wait_until(lambda: gateway.post(None).status_code == 401)
        assert gateway.post(token).status_code == 200


def test_the_operator_is_warned_of_a_user_s_variable_only_if_no_user_can_give_it(tmp_path):
    with served(tmp_path, "--config", config(tmp_path, mine=PERSONAL, ours=PERSONAL | {"shared": True})) as gateway:
        servers = gateway.get("/ready", headers={"Authorization": f"Bearer {TOKEN}"}).json()["servers"]

    assert (servers["mine"]["state"], servers["ours"]["state"]) == ("per-user", "failed")
    assert "Take out one of the two" in gateway.log.read_text() and "'mine'" not in gateway.log.read_text()


def test_a_person_s_token_cannot_become_the_operator_s(team):
    done = pegboard("serve", "--http", "--port", 0, env=os.environ | {"PEGBOARD_TOKEN": team.user().token}, timeout=120)

    assert done.returncode == 1 and "could not be revoked" in done.stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [(["--http", "--issuer", "https://issuer.test"], "needs --audience"), (["--access", "a.json"], "needs --http")],
)
def test_an_option_that_would_do_nothing_is_refused(options, words):
    done = pegboard("serve", *options)

    assert done.returncode == 2 and words in done.stderr


# What is each user's own


@pytest.mark.parametrize("mode", MODES)
async def test_each_user_has_their_own_state_tools_instructions_and_results(team, mode):
    ada, grace = team.user(), team.user()
    async with ada.host(mode) as hers, grace.host(mode) as other:
        await hers.call_tool("mine__note", {"text": "one"})
        assert await said(other, "mine__note", text="two") == "two"
        assert [name for name in await names(other) if "only_for" in name] == [f"mine__only_for_{grace.name}"]
        id = re.search(r"result_\w+", await said(hers, "mine__large", text="private"))[0]
        assert "no stored result" in await said(other, "read_result", id=id)
    async with ada.host("legacy") as again, grace.host("legacy") as other:
        assert await said(again, "mine__note", text="three") == "one three"
        assert "private" in await said(again, "read_result", id=id)
        assert f"for {ada.name}." in again.instructions and f"for {ada.name}." not in other.instructions


async def test_users_with_the_same_roots_share_no_process(team):
    async with team.user().host(**rooted("file:///a")) as one, team.user().host(**rooted("file:///a")) as other:
        assert await said(one, "old__pid") != await said(other, "old__pid")


async def test_a_question_can_be_answered_only_by_whoever_was_asked(team):
    ada, grace, arguments = team.user(), team.user(), {"text": "Who?"}
    answer = {"question": types.ElicitResult(action="accept", content={"name": "Ada"})}
    async with ada.host(MODES[1], **answering("")) as hers, grace.host(MODES[1], **answering("")) as other:
        asked = await hers.session.call_tool("mine__ask", arguments, allow_input_required=True)
        reply = {"input_responses": answer, "request_state": asked.request_state}
        with pytest.raises(MCPError, match="no longer waiting"):
            await other.session.call_tool("mine__ask", arguments, **reply)
        assert (await hers.session.call_tool("mine__ask", arguments, **reply)).content[0].text == "Ada"
    await until(lambda: records(team.gateway, user=grace.name, tool="mine__ask", outcome="refused"))


async def test_every_user_of_a_shared_server_hears_of_its_changes(team):
    first, second = [], []
    async with team.user("watchers").host(**hearing(first)) as host, team.user("watchers").host(**hearing(second)):
        with anyio.fail_after(60):  # A host opens its stream in the background.
            while not all("notifications/prompts/list_changed" in heard for heard in (first, second)):
                await host.call_tool("common__grow", {"name": f"new_{next(numbers)}"})
                await anyio.sleep(0.2)


async def test_a_missing_variable_fails_one_server_and_names_its_header(team):
    ada, heard = team.user(), []
    http = http_client(ada.token)
    async with connected(team.gateway, http, **hearing(heard)) as host:
        assert "Pegboard-Var-Owner" in await said(host, "mine__note", text="one")
        assert (await said(host, "old__pid")).isdigit()
        http.headers["Pegboard-Var-Owner"] = "late"
        assert await said(host, "mine__only_for_late") == "late"
        await until(lambda: "notifications/tools/list_changed" in heard)


async def test_a_variable_reaches_its_server_and_nothing_else_and_a_token_reaches_none(team):
    ada, key = team.user(), "k-5e1f0c77b2a94d08"
    async with ada.host(variables={"owner": "ada", "api_key": key}) as host:
        seen = await said(host, "mine__environment")
    await until(lambda: team.store.traces.list(user=ada.name, status="ok"))

    assert json.loads(seen)["API_KEY"] not in ("none", key)  # It arrived, and was redacted on the way back.
    assert ada.token not in seen
    for path in filter(lambda path: path.is_file(), team.access.parent.rglob("*")):
        assert not any(secret.encode() in path.read_bytes() for secret in (key, ada.token)), path


# Access


@pytest.mark.parametrize("mode", MODES)
async def test_access_holds_on_every_way_in(team, mode):
    guest = team.user("guests")
    async with guest.host(mode) as host:
        assert await names(host) == ["old__kinds", "old__pid", "read_result"]
        assert "old__" not in (await said(host, "search_tools", query="echo")).replace("old__pid", "").replace(
            "old__kinds", ""
        )
        for tool, arguments in [
            ("old__echo", {}),
            ("echo", {}),
            ("calculate", {"expression": "1"}),
            ("call_tool", {"name": "old__echo"}),
            ("call_read_tool", {"name": "old__echo"}),
            ("run_code", {"code": "old__echo()"}),
            ("read_resource", {"uri": "old://page", "server": "old"}),
        ]:
            assert (await host.call_tool(tool, arguments)).is_error, tool
        assert not (await host.call_tool("run_code", {"code": "old__pid()"})).is_error
        assert (await host.list_resources()).resources == (await host.list_prompts()).prompts == []
        await host.call_tool("old__kinds")  # Its result links to old://unlisted.
        prompt = types.PromptReference(type="ref/prompt", name="old__review")
        for ask in (
            lambda: host.read_resource("old://page"),
            lambda: host.read_resource("old://unlisted"),
            lambda: host.get_prompt("old__review"),
            lambda: host.get_prompt("review"),
            lambda: host.complete(prompt, {"name": "a", "value": ""}),
        ):
            with pytest.raises(MCPError, match=r"No server lists|no prompt"):
                await ask()
    await until(lambda: records(team.gateway, user=guest.name, tool="completion/complete", outcome="refused"))
    assert len(records(team.gateway, user=guest.name, tool="resources/read", outcome="refused")) == 2


async def test_groups_add_up_and_none_gives_nothing(team):
    from_issuer = http_client(team.issuer.token("lin", groups=["staff", "careful"]))
    async with connected(team.gateway, from_issuer) as host:
        assert {"old__echo", "calculate"} <= set(listed := await names(host)) and "old__pid" not in listed
        assert (await host.list_prompts()).prompts == [] and (await host.list_resources()).resources
    async with team.user("unlisted").host() as host:
        assert await names(host) == ["read_result"] and not host.instructions
    assert "has none of their groups, ('unlisted',)" in team.gateway.log.read_text()
    async with team.gateway.host() as operator:
        assert {"old__pid", "calculate"} <= set(await names(operator))


async def test_the_access_file_is_followed_on_open_sessions_and_a_broken_one_changes_nothing(team):
    def save(**rules):
        team.access.write_text(json.dumps({"groups": GROUPS | {"changing": rules}}))

    heard = []
    save(only=["old__*"])
    async with team.user("changing").host(**hearing(heard)) as host:
        pid = await said(host, "old__pid")
        await host.get_prompt("old__review")
        await host.subscribe_resource("old://page")
        heard.clear()

        save(only=["old__pid", "old__grow"])
        await until(lambda: "notifications/tools/list_changed" in heard)
        assert (await host.call_tool("old__echo")).is_error and await said(host, "old__pid") == pid
        with pytest.raises(MCPError):
            await host.get_prompt("old__review")

        save(onyl=["old__pid"])
        await host.call_tool("old__grow", {"name": "more"})  # This also updates old://page.
        assert await names(host) == ["old__grow", "old__pid", "read_result"]
        assert "Did you mean 'only'?" in team.gateway.log.read_text()

        save(only=["old__*"], deny=["pid"])
        assert await said(host, "old__echo") == "{}"
    assert "notifications/resources/updated" not in heard
    assert "'pid', which fits no server" in team.gateway.log.read_text()


# The record, and /ready


@pytest.mark.parametrize("mode", MODES)
async def test_each_call_is_one_line_and_one_run(team, mode):
    ada = team.user()
    async with ada.host(mode, client_info=types.Implementation(name='an "editor"\n', version="1")) as host:
        await host.call_tool("call_tool", {"name": "old__echo", "arguments": {"text": "an argument"}})
        await host.call_tool("calculate", {"expression": "1 / 0"})
        await host.call_tool("new__pid")
        await host.call_tool("run_code", {"code": "old__pid()"})
        await host.read_resource("old://page")
    await until(lambda: len(records(team.gateway, user=ada.name)) >= 6)
    await until(lambda: len(team.store.traces.list(user=ada.name, status="ok")) == 3)
    lines = records(team.gateway, user=ada.name)
    runs = json.loads(pegboard("runs", "--user", ada.name, "--json", env=team.env).stdout)

    assert [f"{line['tool']} {line['outcome']}" for line in lines] == [
        *("old__echo ok", "calculate error", "new__pid refused", "old__pid ok", "run_code ok", "resources/read ok")
    ]
    assert {line["client"] for line in lines} == {'an "editor"\n'}
    assert {tuple(line) for line in lines} == {("time", "user", "client", "tool", "outcome", "ms", "run")}
    assert {run["id"] for run in runs} == {line["run"] for line in lines}
    assert "an argument" not in team.gateway.log.read_text()


async def test_a_user_s_secret_hides_neither_their_call_nor_another_s_words(team):
    ada, grace, asked = team.user(), team.user(), []
    tool = f"mine__only_for_{ada.name}"
    async with ada.host(variables={"owner": ada.name, "api_key": tool}) as host:
        await host.call_tool(tool)
        async with grace.host(**answering("Grace", asked)) as other:
            await other.call_tool("mine__ask", {"text": tool})

    assert asked == [tool]
    await until(lambda: records(team.gateway, user=ada.name, tool=tool))


async def test_ready_gives_the_state_of_each_of_the_caller_s_servers(team):
    async def ready(token, **variables):
        async with http_client(token, **variables) as http:
            with anyio.fail_after(60):
                while "starting" in (answer := await http.get(team.gateway.url.replace("/mcp", "/ready"))).text:
                    pass
        report = answer.json()
        return answer.status_code, report["status"], {name: each["state"] for name, each in report["servers"].items()}

    token = team.user("on-call").token
    assert team.gateway.get("/ready").status_code == 401
    assert await ready(token, owner="ada") == (200, "degraded", {"mine": "ready", "broken": "failed"})
    assert await ready(token) == (503, "down", {"mine": "failed", "broken": "failed"})
    assert await ready(team.user("guests").token) == (200, "ok", {"old": "ready"})
    assert {"mine": "per-user", "broken": "failed", "new": "ready"}.items() <= (await ready(TOKEN))[2].items()
