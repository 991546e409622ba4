"""Each client's own files and forms, a team's gateway, and what release 0.1.0 left behind."""

import hashlib
import json
import re
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from pegboard.config.files import read_entries
from pegboard.errors import ConfigError
from pegboard.install.clients import devin_folder, find_client
from pegboard.install.listing import moved_files, read_servers, tables_in_use
from support.gateway import TOKEN, names, said, served

PLAIN = {"command": "server"}
URL = "https://tools.example/mcp"
WINDSURF = Path("~/.codeium/windsurf/mcp_config.json")


def test_devin_desktop_is_found_under_either_name_and_in_either_place(desk):
    new = devin_folder() / "mcp_config.json"
    assert find_client("Devin") is find_client("windsurf") and desk("windsurf").file == new
    desk("windsurf").write({"mcpServers": {"a": PLAIN}}, WINDSURF)
    assert desk("windsurf").file == WINDSURF.expanduser()
    desk("windsurf").write({"mcpServers": {"b": PLAIN}}, new)
    assert desk("windsurf").file == new
    assert f"{WINDSURF.expanduser()} has servers too" in desk("windsurf").install("--move")


def test_a_move_is_undone_after_the_client_has_renamed_its_file(desk):
    desk("windsurf").write({"mcpServers": {"a": PLAIN}}, WINDSURF)
    desk("windsurf").install("--move")
    devin_folder().parent.mkdir()
    WINDSURF.expanduser().parent.rename(devin_folder())
    desk("windsurf").install("--undo")
    assert desk("windsurf").servers == {"a": PLAIN}


def test_opencodes_entries_keep_their_meaning_and_their_form(desk, project, monkeypatch):
    monkeypatch.setenv("T", "a-token")
    local = {"type": "local", "command": ["git-server", "-v"], "environment": {"K": "{file:./key}"}, "timeout": 90_000}
    remote = {"type": "remote", "url": URL, "headers": {"Authorization": "Bearer {env:T}"}}
    file = desk("opencode").file.with_suffix(".jsonc")
    desk("opencode").write({"mcp": {"git": local, "wiki": remote, "off": {"enabled": False}}}, file)
    desk = desk("opencode").write("from-a-file\n", file.with_name("key"))
    desk.install("--move")

    git, wiki = (entry.resolve() for entry in desk.moved.values())
    assert (git.command, git.args, git.env, git.timeout_seconds) == ("git-server", ("-v",), {"K": "from-a-file"}, 90)
    assert wiki.headers == {"Authorization": "Bearer a-token"}
    assert desk.servers["pegboard"].keys() == {"type", "command", "environment", "timeout"}
    assert desk.gateway["timeout"] == 90_000

    desk.edit_moved(lambda servers: servers.update(git=servers["git"] | {"args": [], "pin": ["log"]}, new=PLAIN))
    desk.install("--undo")
    assert desk.servers["git"] == local | {"command": ["git-server"]}
    assert desk.servers["new"] == {"type": "local", "command": ["server"]} and desk.servers["wiki"] == remote


def test_a_shared_opencode_project_gets_no_path_of_this_machine(desk, project):
    entry = {"type": "local", "command": ["a"], "environment": {"API_KEY": "{file:.secrets/key}", "TOKEN": "{env:T}"}}
    desk = desk("opencode", "project").having(a=entry).write("the-key", ".secrets/key")
    desk.install("--move", "--command", "pegboard")
    assert desk.moved["a"].resolve().env["API_KEY"] == "the-key"
    assert not any(str(project) in path.read_text() for path in project.rglob("*.json"))


def test_zed_keeps_its_extensions_and_its_older_form(desk):
    older = {"command": {"path": "git-server", "args": ["-v"], "env": {"A": "1"}}, "settings": {}}
    servers = {"git": older, "slow": PLAIN | {"timeout": 200}, "extension": {"settings": {"url": "x"}}}
    desk = desk("zed").having(**servers)
    desk.install("--move")

    assert (desk.moved["git"].command, desk.moved["git"].env) == ("git-server", {"A": "1"})
    assert desk.moved["slow"].timeout_seconds == desk.gateway["timeout"] == 200 and "extension" in desk.servers
    desk.write("// Later.\n" + desk.file.read_text()).install("--undo")
    assert desk.servers == servers


def test_a_clients_servers_can_be_read_before_and_after_a_move(desk):
    desk = desk("claude-code").having(git=PLAIN, odd=PLAIN | {"headersHelper": "x"})
    desk.write({"permissions": {"deny": ["mcp__git__wipe"]}}, "~/.claude/settings.json")
    user, _ = tables_in_use(desk.client)
    before = read_servers(user)
    assert before.entries["git"]["deny"] == ["wipe"] and list(before.left) == ["odd"]
    assert moved_files(desk.client) == []

    desk.install("--move")
    assert read_servers(user) == before and moved_files(desk.client) == [desk.moved_file]


# A team's gateway


def test_a_teams_entry_holds_no_token_and_stands_beside_the_users_own(each, monkeypatch, home):
    monkeypatch.setenv("PEGBOARD_TOKEN", TOKEN)
    each.having(git=each.client.in_own_form(PLAIN))
    before = each.file.read_bytes()
    shown = each.install("--url", "https://tools.example") + each.install("--move")

    assert list(each.servers) == ["pegboard-team", "pegboard"] and TOKEN not in each.file.read_text() + shown
    holders = [path for path in home.rglob("*") if path.is_file() and TOKEN in path.read_text()]
    if each.client.name in ("claude-desktop", "zed"):
        assert [path.stat().st_mode & 0o777 for path in holders] == [0o600]
    team = read_entries(holders[0])["team"] if holders else read_entries(each.file)["pegboard-team"]
    assert (team.url, team.resolve().headers) == (URL, {"Authorization": f"Bearer {TOKEN}"})
    assert "Nothing to change" in each.run("--url", URL)

    each.install("--undo", "--url", URL)
    assert list(each.servers) == ["pegboard"] and not any(path.exists() for path in holders)
    each.install("--url", URL, "--login")
    assert "Authorization" not in each.file.read_text() and "PEGBOARD_TOKEN" not in each.file.read_text()
    each.install("--undo")
    assert each.file.read_bytes() == before


def test_a_users_headers_are_kept_but_never_sent_to_another_url(desk):
    desk = desk("cursor").having(**{"pegboard-team": {"url": URL, "headers": {"Pegboard-Var-Wiki": "${env:W}"}}})
    desk.install("--url", URL)
    assert list(desk.servers["pegboard-team"]["headers"]) == ["Pegboard-Var-Wiki", "Authorization"]
    assert "anyone on the network" in desk.install("--url", "http://other.example/mcp")
    assert list(desk.servers["pegboard-team"]["headers"]) == ["Authorization"]


@pytest.mark.parametrize(
    ("client", "url", "cause"),
    [
        ("cursor", "tools.example/mcp", "does not begin with http"),
        ("cursor", "https://me:hunter2@tools.example/mcp", "holds a key"),
        ("cursor", "https://tools.example/${HOME}", "percent-encoded"),
        ("zed", URL, "Export PEGBOARD_TOKEN"),
    ],
)
def test_a_url_that_cannot_be_used(desk, client, url, cause):
    with pytest.raises(ConfigError, match=cause):
        desk(client).install("--url", url)
    assert not desk(client).file.exists()


@pytest.mark.slow
@pytest.mark.anyio
async def test_a_client_with_no_variables_reaches_the_team_through_a_local_gateway(desk, tmp_path, monkeypatch):
    with served(tmp_path, "--toolkit", "text") as team:
        monkeypatch.setenv("PEGBOARD_TOKEN", TOKEN)
        (desk := desk("claude-desktop")).install("--url", team.url)
        async with Client(StdioServerParameters(**desk.servers["pegboard-team"])) as host:
            assert "reverse" in await names(host)
            assert await said(host, "reverse", text="abc") == "cba"


# Release 0.1.0


@pytest.mark.parametrize("client", ["claude-code", "codex", "gemini", "windsurf"])
def test_a_move_by_release_0_1_0_is_undone(desk, home, client, monkeypatch):
    """Each recording holds the files as that release left them, with its own paths taken out."""
    monkeypatch.delenv("CODEX_HOME")
    recorded = json.loads(Path(__file__).with_name("moved_by_0.1.0.json").read_text())[client]
    file = Path(recorded["file"]).expanduser()
    servers_file = home / "clients" / client / f"user-{digest(file)}.json"
    desk(client).write(recorded["after"].replace("SERVERS_FILE", str(servers_file)), file)
    desk(client).write(recorded["servers"], servers_file).write(
        recorded["undo"], servers_file.with_suffix(".undo.json")
    )

    desk(client).install("--undo")

    assert re.sub(r"\s", "", file.read_text()) == re.sub(r"\s", "", recorded["before"])
    assert not any(servers_file.parent.iterdir())


def digest(file):
    """How that release named the file of a user's moved servers."""
    return hashlib.sha256(ascii((str(file), ())).encode()).hexdigest()[:8]
