"""A server means the same behind the gateway, or it stays where it is."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from pegboard.config.files import read_entries

pytestmark = pytest.mark.slow


KEY = "ghp_0123456789abcdefghijABCDEFGHIJ"
PLAIN = {"command": "server"}
TOOLS = json.dumps([{"name": name, "inputSchema": {"type": "object"}} for name in ("echo", "wipe")])


@pytest.mark.anyio
async def test_the_written_entry_starts_and_serves_the_moved_servers(each, project):
    name, exported = each.client.name, {"THE_KEY": "yours"}
    key = {"claude-code": "${THE_KEY}", "gemini": "$THE_KEY", "claude-desktop": "yours", "zed": "yours"}
    key["opencode"] = "{env:THE_KEY}"
    env = {"TOOLS": TOOLS, "WHO": "${1}" if each.client.dialect else "one", "KEY": key.get(name, "${env:THE_KEY}")}
    server = each.echo | {"env": env, each.client.key_names.get("deny", "disabledTools"): ["wipe"]}
    if name == "codex":
        server["env_vars"], exported = ["KEY"], {"KEY": exported["THE_KEY"]}
        del env["KEY"]
    each.having(notes=each.client.in_own_form(server)).install("--move")
    entry = each.gateway

    # As strict as any client: a bare PATH, and only the variables that the entry asks for.
    given = {
        k: re.sub(r"\$\{env:(\w+)\}|\$(\w+)", lambda m: exported[m[1] or m[2]], v) for k, v in entry["env"].items()
    }
    given |= exported if name in ("claude-code", "opencode") else {k: exported[k] for k in entry.get("env_vars", [])}
    start = StdioServerParameters(
        command=entry["command"], args=entry["args"], env=given | {"PATH": os.defpath, "HF_HUB_OFFLINE": "1"}
    )
    async with Client(start) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["notes__echo", "read_result"]
        seen = (await client.call_tool("notes__echo", {})).structured_content["env"]
    assert seen == {"WHO": env["WHO"], "KEY": "yours"}
    assert "Nothing to change" in each.run("--move") and "Nothing to change" in each.run()


@pytest.mark.anyio
async def test_a_moved_server_inherits_the_clients_variables_and_not_a_projects_keys(desk, project):
    desk = desk("claude-code").having(notes=desk.echo).write(f"KEY={KEY}", ".env")
    desk.install("--move")
    entry = desk.gateway
    env = entry["env"] | {"WHO": "exported", "HF_HUB_OFFLINE": "1"}
    async with Client(StdioServerParameters(command=entry["command"], args=entry["args"], env=env)) as client:
        assert (await client.call_tool("notes__echo", {})).structured_content["env"] == {"WHO": "exported"}


@pytest.mark.parametrize(
    ("client", "written", "meant"),
    [
        ("claude-desktop", "${A} $A", "${A} $A"),
        ("codex", "${A} $A", "${A} $A"),
        ("claude-code", "${A} $A ${B:-b} ${env:A} [${B}]", "a $A b ${env:A} []"),
        ("gemini", "${A} $A ${B:-b} [$B]", "a a b []"),
        ("vscode", "${env:A}[${env:B}]${/}", "a[]/"),
        ("zed", "${A} $A", "${A} $A"),
        ("opencode", "{env:A}[{env:B}] ${A} $A", "a[] ${A} $A"),
        ("windsurf", "${env:A}[${env:B}] ${A}", "a[] ${A}"),
    ],
)
def test_variables_keep_their_meaning(desk, monkeypatch, client, written, meant):
    monkeypatch.setenv("A", "a")
    desk = desk(client).having(s=PLAIN | {"env": {"X": written}})
    desk.install("--move")
    assert desk.moved["s"].resolve().env["X"] == meant


def test_folders_keep_their_meaning(desk, project, monkeypatch):
    code = desk("vscode").having(s=PLAIN | {"cwd": "tools", "args": ["${workspaceFolder}"]})
    cursor = desk("cursor").having(s=PLAIN | {"args": ["${workspaceFolder}"]})
    code.install("--move")
    cursor.install("--move")
    monkeypatch.chdir(other := project.parent)

    assert (code.moved["s"].resolve().cwd, code.moved["s"].resolve().args) == (str(other / "tools"), (str(other),))
    assert cursor.gateway["env"]["PEGBOARD_WORKSPACE"] == "${workspaceFolder}"
    monkeypatch.setenv("PEGBOARD_WORKSPACE", "/open/folder")
    assert cursor.moved["s"].resolve().args == ("/open/folder",)


def test_timeouts_filters_and_tokens_keep_their_meaning(desk):
    remote = {"url": "https://a.example/mcp", "bearer_token_env_var": "A_TOKEN", "env_http_headers": {"X": "B"}}
    codex = desk("codex").having(a=remote | {"tool_timeout_sec": 400, "enabled_tools": []})
    gemini = desk("gemini").having(a=PLAIN | {"timeout": 900_000, "includeTools": ["x"]}, b=PLAIN | {"timeout": None})
    codex.install("--move")
    gemini.install("--move")

    assert codex.moved["a"].timeout_seconds == codex.gateway["tool_timeout_sec"] == 400
    assert codex.moved["a"].denies("any") and sorted(codex.gateway["env_vars"]) == ["A_TOKEN", "B"]
    assert [entry.timeout_seconds for entry in gemini.moved.values()] == [900, 600]
    assert gemini.gateway["timeout"] == 900_000 and gemini.moved["a"].only == ("x",)


def test_gemini_gives_a_key_only_to_the_server_that_names_it(desk, monkeypatch):
    monkeypatch.setenv("A_TOKEN", KEY)
    desk = desk("gemini").having(a=PLAIN | {"env": {"A_TOKEN": "$A_TOKEN"}}, b=PLAIN)
    before = desk.data
    desk.install("--move")
    assert [entry.resolve().environment().get("A_TOKEN") for entry in desk.moved.values()] == [KEY, None]
    desk.install("--undo")
    assert desk.data == before


@pytest.mark.parametrize(
    ("client", "entry", "why"),
    [
        ("vscode", PLAIN | {"env": {"K": "${input:key}"}}, "only VS Code can fill in its ${input:key}"),
        ("vscode", PLAIN | {"sandboxEnabled": True}, "sandboxEnabled"),
        ("cursor", {"url": "https://a.example/mcp"}, "may hold its login"),
        ("claude-code", {"type": "http", "url": "http://localhost/mcp", "oauth": {"clientId": "c"}}, "its login"),
        ("claude-code", {"type": "http", "url": "https://a.example", "headersHelper": "x"}, "headersHelper"),
        ("windsurf", PLAIN | {"disabled": True}, "turned off"),
        ("codex", PLAIN | {"enabled": False}, "turned off"),
        ("codex", PLAIN | {"tools": {"wipe": {"approval_mode": "prompt"}}}, "ask before"),
        ("cursor", PLAIN | {"sandbox": "strict"}, "does not know its 'sandbox'"),
        ("cursor", {"args": []}, "no 'command'"),
        ("cursor", {"command": "uvx", "args": ["pegboard", "serve"]}, "a gateway itself"),
    ],
)
def test_what_only_the_client_can_run_stays(desk, client, entry, why):
    desk = desk(client).having(stays=entry, goes=PLAIN)
    assert re.search(f"Left stays in .*{re.escape(why)}", desk.install("--move"))
    assert desk.servers["stays"] == entry and list(desk.moved) == ["goes"]


def test_a_remote_server_moves_with_its_key_or_on_request(desk):
    keyed = {"serverUrl": "https://a.example/mcp", "headers": {"Authorization": "Bearer ${env:T}"}}
    desk = desk("windsurf").having(keyed=keyed, open={"serverUrl": "https://b.example/mcp"})
    desk.install("--move")
    assert list(desk.moved) == ["keyed"]
    assert "pegboard login open --config" in desk.install("--move", "--also", "open")
    assert list(desk.moved) == ["keyed", "open"]
    assert "pegboard login" not in desk.having(**desk.servers, plain=PLAIN).install("--move", "--also", "plain")


def test_a_move_adds_to_what_the_gateway_served(desk):
    desk = desk("cursor").having(weather=PLAIN).write({"mcpServers": {"own": PLAIN}}, "~/own.json")
    desk.install()
    desk.install("--move")
    assert desk.gateway["args"][1:-2] == ["--toolkit", "math", "--toolkit", "text", "--toolkit", "nyc"]
    assert "Left math" in desk.having(**desk.servers, math=PLAIN).install("--move")


CLAUDE, POLICY = "~/.claude/settings.json", "~/.gemini/policies/mine.toml"


@pytest.mark.parametrize(
    ("client", "file", "content"),
    [
        ("claude-code", CLAUDE, {"permissions": {"deny": ["Bash(rm:*)", "mcp__my_git__repo_wipe"]}}),
        ("claude-code", CLAUDE, {"permissions": {"deny": ["mcp__*__repo*", "mcp__my_git2", "mcp__my"]}}),
        ("cursor", "~/.cursor/cli-config.json", {"permissions": {"deny": ["Shell(rm)", "Mcp(my.git:repo*)"]}}),
        ("gemini", POLICY, {"rule": [{"mcpName": "my.git", "toolName": "repo_wipe", "decision": "deny"}]}),
        ("gemini", POLICY, {"rule": [{"toolName": ["mcp_my.git_repo_wipe", "mcp_b_log"], "decision": "deny"}]}),
    ],
)
def test_deny_rules_in_other_files_move_too(desk, client, file, content):
    desk = desk(client).having(**{"my.git": PLAIN}).write(content, file)
    desk.install("--move")
    assert [desk.moved["my.git"].denies(tool) for tool in ("repo_wipe", "repo.wipe", "log")] == [True, True, False]


def test_an_administrators_rule_for_a_whole_server_moves_too(desk, tmp_path):
    managed = tmp_path / "system/claude-code/managed-settings.json"
    desk = desk("claude-code").having(git=PLAIN, b=PLAIN).write({"permissions": {"deny": ["mcp__git"]}}, managed)
    desk.install("--move")
    assert [entry.denies("any") for entry in desk.moved.values()] == [True, False]


@pytest.mark.parametrize(
    ("client", "file", "content", "why"),
    [
        ("claude-code", CLAUDE, {"permissions": {"ask": ["mcp__git__push"]}}, "ask before"),
        ("claude-code", CLAUDE, {"hooks": {"PreToolUse": [{"matcher": "Bash|mcp__git__.*"}]}}, "hook"),
        ("claude-code", ".claude/settings.json", {"permissions": {"deny": ["mcp__git__push"]}}, "that project only"),
        ("claude-code", ".mcp.json", {"mcpServers": {"git": PLAIN}}, "one hides the other"),
        ("codex", ".codex/config.toml", {"mcp_servers": {"git": {"enabled": False}}}, "one hides the other"),
        ("codex", ".codex/hooks.json", {"hooks": {"PreToolUse": [{"matcher": "mcp__git__push"}]}}, "hook"),
        ("gemini", "~/.gemini/mcp-server-enablement.json", {"git": {"enabled": False}}, "turns it off"),
        ("gemini", ".gemini/settings.json", {"mcp": {"excluded": ["git"]}}, "turns it off"),
        ("gemini", POLICY, {"rule": [{"mcpName": "git", "argsPattern": "main", "decision": "deny"}]}, "only Gemini"),
        ("gemini", POLICY, {"rule": [{"mcpName": "git", "decision": "ask_user"}]}, "only Gemini"),
    ],
)
def test_a_server_stays_with_a_rule_that_cannot_move(desk, client, file, content, why):
    desk = desk(client).having(git=PLAIN, other=PLAIN).write(content, file)
    assert re.search(f"Left git in .*{why}", desk.install("--move"))
    assert list(desk.moved) == ["other"]


@pytest.mark.parametrize(
    ("matcher", "stays"),
    [
        *((matcher, False) for matcher in ("mcp__.*", "Edit|Write", "^(Edit|Write)$", ".*", "*", "Notebook.*")),
        *((matcher, True) for matcher in ("mcp__(git|b)__.*", ".*__push", "Bash|.*delete.*", "^.*(drop|delete).*")),
    ],
)
def test_a_hook_keeps_a_server_only_if_it_would_miss_the_gateway(desk, matcher, stays):
    desk = desk("claude-code").having(git=PLAIN).write({"hooks": {"PreToolUse": [{"matcher": matcher}]}}, CLAUDE)
    desk.install("--move")
    assert ("git" in desk.servers) == stays


def test_each_scope_gets_its_own_gateway(desk, project):
    one, two = str(project), str(project.with_name("other"))
    projects = {one: {"mcpServers": {"db": PLAIN}, "disabledMcpServers": ["off"]}, two: {"mcpServers": {}}}
    desk = desk("claude-code").write({"mcpServers": {"git": PLAIN, "off": PLAIN}, "projects": projects})
    desk.write({"permissions": {"deny": ["mcp__db__drop"]}}, ".claude/settings.local.json")
    desk.write({"mcpServers": {"team": PLAIN}}, ".mcp.json")
    before = desk.file.read_bytes()

    assert "add --scope project" in desk.install("--move")
    assert list(desk.moved) == ["git"] and "off" in desk.servers
    local = read_entries(desk.data["projects"][one]["mcpServers"]["pegboard-local"]["args"][-1])
    assert list(local) == ["db"] and local["db"].denies("drop")
    assert desk.data["projects"][two] == {"mcpServers": {}}
    desk.install("--undo")
    assert desk.file.read_bytes() == before


def test_a_shared_project_gets_no_key_and_works_from_another_checkout(desk, project, monkeypatch, tmp_path):
    desk = desk("vscode", "project").having(keyed=PLAIN | {"env": {"T": KEY}}, team=PLAIN | {"cwd": "tools"})
    before = desk.data
    assert "holds a key" in desk.install("--move", "--command", "pegboard")
    files = {path.name: path.read_text() for path in project.rglob("*.json")}
    assert [name for name, text in files.items() if KEY in text] == ["mcp.json"]
    assert not any(str(tmp_path.parent) in text for text in files.values())
    assert "Nothing to change" in desk.run("--move")

    monkeypatch.chdir(clone := project.rename(project.with_name("clone")))
    monkeypatch.setenv("PEGBOARD_HOME", str(tmp_path / "theirs"))
    desk.file = clone / ".vscode/mcp.json"
    config = desk.gateway["args"][-1].replace("${workspaceFolder}", str(clone))
    assert read_entries(config)["team"].resolve().cwd == str(clone / "tools")
    assert read_entries(config)["team"].workspace == str(clone)
    desk.install("--undo")
    assert desk.data == before and not (clone / ".pegboard").exists()


def test_undo_leaves_a_file_of_the_users_in_the_projects_folder(desk, project):
    desk = desk("cursor", "project").having(a=PLAIN)
    desk.install("--move")
    (project / ".pegboard/notes.txt").touch()
    desk.install("--undo")
    assert [path.name for path in (project / ".pegboard").iterdir()] == ["notes.txt"]


def test_a_file_that_git_ignores_moves_out_of_the_project(desk, project, home):
    subprocess.run(["git", "init", "--quiet"], check=True)
    desk = desk("cursor", "project").having(a=PLAIN | {"env": {"T": KEY}, "args": ["${workspaceFolder}"]})
    desk.write(".cursor/", ".gitignore").install("--move")
    assert desk.moved_file.is_relative_to(home) and desk.moved["a"].args == (str(project),)
    assert not Path(".pegboard").exists()


def test_a_projects_server_needs_approval_and_a_personal_rule_is_not_shared(desk):
    desk = desk("claude-code", "project").having(a=PLAIN, b=PLAIN, c=PLAIN)
    mine = {"enabledMcpjsonServers": ["a", "b"], "permissions": {"deny": ["mcp__b__x"]}}
    desk.write(mine, ".claude/settings.local.json").write(
        {"permissions": {"deny": ["mcp__a"]}}, ".claude/settings.json"
    )
    shown = desk.install("--move")
    assert re.search("Left b .*for you only", shown) and re.search("Left c .*not approved", shown)
    assert list(desk.moved) == ["a"] and desk.moved["a"].denies("x")


def test_undo_keeps_later_edits_on_both_sides(desk):
    first = PLAIN | {"args": ["$DIR"], "env": {"T": "old", "V": "$V"}}
    desk = desk("gemini").having(a=first, gone=PLAIN, again=PLAIN)
    desk.install("--move")
    moved_file = desk.moved_file

    def edit(servers):
        servers["a"]["env"]["T"] = "rotated"
        servers["a"] |= {"deny": ["wipe"], "args": [*servers["a"]["args"], "-v"]}
        servers["added"] = {"command": "added", "args": ["x"]}
        del servers["gone"]

    desk.edit_moved(edit)
    desk.write({"theme": "dark", "mcpServers": desk.servers | {"again": {"command": "newer"}, "late": PLAIN}})
    desk.install("--undo")

    assert desk.data["theme"] == "dark" and not moved_file.exists()
    assert desk.servers == {
        "a": PLAIN | {"args": ["$DIR", "-v"], "env": {"T": "rotated", "V": "$V"}, "excludeTools": ["wipe"]},
        "added": {"command": "added", "args": ["x"]},
        "again": {"command": "newer"},
        "late": PLAIN,
    }


def test_undo_does_not_drop_a_rule_that_the_client_cannot_hold(desk):
    desk = desk("cursor").having(a=PLAIN, b=PLAIN)
    desk.install("--move")
    desk.edit_moved(lambda servers: servers["a"].update(deny=["wipe"]))
    assert "Left a behind the gateway" in desk.install("--undo")
    assert sorted(desk.servers) == ["b", "pegboard"] and desk.moved["a"].denies("wipe")

    desk.edit_moved(lambda servers: servers["a"].pop("deny"))
    desk.install("--undo")
    assert desk.servers == {"a": PLAIN, "b": PLAIN}


@pytest.mark.parametrize(
    ("client", "off"),
    [*((name, {"enabled": False}) for name in ("codex", "opencode", "zed")), ("windsurf", {"disabled": True})],
)
def test_undo_gives_back_a_disabled_server_turned_off(desk, client, off):
    desk = desk(client)
    entry = desk.client.in_own_form(PLAIN)
    desk.having(a=entry, b=entry).install("--move")
    desk.edit_moved(lambda servers: (servers["a"].update(disabled=True), servers["b"].update(disabled=False)))
    desk.install("--undo")

    assert desk.servers == {"a": entry | off, "b": entry}


def test_undo_does_not_turn_on_a_server_that_the_client_cannot_turn_off(desk):
    desk = desk("claude-desktop").having(a=PLAIN)
    desk.install("--move")
    desk.edit_moved(lambda servers: servers["a"].update(disabled=True))

    assert "Left a behind the gateway" in desk.install("--undo")
    assert list(desk.servers) == ["pegboard"]


def test_undo_works_when_the_moved_file_is_lost(desk):
    desk = desk("codex").having(a=PLAIN)
    desk.install("--move")
    desk.moved_file.unlink()
    desk.install("--undo")
    assert desk.servers == {"a": PLAIN}


@pytest.mark.parametrize(
    "entry",
    [
        f'{{"command": "a", "env": {{"T": "${{T:-{KEY}}}"}}}}',
        f'{{"command": "a", "_note": "was {KEY}"}}',
        f'{{"command": "a" /* was {KEY} */}}',
    ],
)
def test_a_key_in_a_default_or_a_comment_reaches_no_other_shared_file(desk, project, entry):
    plain = '{"command": "b", "env": {"API_KEY": "$API_KEY", "TOKEN": "${TOKEN}"}}'
    desk = desk("gemini", "project").write(f'{{"mcpServers": {{"a": {entry}, "b": {plain}}}}}')
    before = desk.file.read_text()
    desk.install("--move")
    assert "b" in desk.moved and not any(KEY in path.read_text() for path in project.glob(".pegboard/*"))
    desk.install("--undo")
    assert desk.file.read_text() == before


def test_codex_passes_on_the_variables_of_the_users_own_servers(desk, home):
    desk = desk("codex").write({"mcpServers": {"own": PLAIN | {"env": {"T": "${MY_TOKEN}"}}}}, home / "mcp.json")
    desk.install()
    assert desk.gateway["env_vars"] == ["MY_TOKEN"]


def test_a_move_with_nothing_to_move_says_what_the_entry_serves(desk):
    assert "No server moves" in desk("cursor").run("--move", "--dry-run")
    assert "No server moves" not in desk("cursor").having(notes=PLAIN).run("--move", "--dry-run")
