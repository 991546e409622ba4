import json
import os
from dataclasses import replace
from pathlib import Path

import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st

from pegboard.config.entries import parse_entries
from pegboard.config.files import read_entries
from pegboard.errors import ConfigError

URL = "http://127.0.0.1:9/mcp"
LOCAL = {"command": "npx", "args": ["-y", "pkg"]}


def read(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    text = content if isinstance(content, str | bytes) else json.dumps(content, indent=2)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_entries(path)


def dialect(root, variable, bearer, **remote):
    servers = {"local": LOCAL | {"env": {"KEY": variable}}, "remote": remote | {"headers": {"Authorization": bearer}}}
    return {root: servers} if root else servers


CODEX = f"""
model = "any"
[mcp_servers.local]
command = "npx"
args = ["-y", "pkg"]
env_vars = ["KEY"]
[mcp_servers.remote]
url = "{URL}"
bearer_token_env_var = "KEY"
env_http_headers = {{ X-Optional = "UNSET" }}
"""
OPENCODE = {
    "local": {"type": "local", "command": ["npx", "-y", "pkg"], "environment": {"KEY": "{env:KEY}"}, "enabled": True},
    "remote": {"type": "remote", "url": URL, "headers": {"Authorization": "Bearer {env:KEY}"}, "oauth": False},
}
DIALECTS = {
    "claude_desktop_config.json": dialect("mcpServers", "k3y", "Bearer k3y", url=URL) | {"globalShortcut": ""},
    ".mcp.json": dialect("mcpServers", "${KEY}", "Bearer ${UNSET:-k3y}", url=URL, type="http", alwaysLoad=True),
    ".cursor/mcp.json": dialect("mcpServers", "${env:KEY}", "Bearer ${env:KEY}", url=URL),
    ".vscode/mcp.json": dialect("servers", "${input:key}", "Bearer ${env:KEY}", url=URL, type="http") | {"inputs": []},
    ".vscode/settings.json": {"editor.tabSize": 2, "mcp": dialect("servers", "${env:KEY}", "Bearer k3y", url=URL)},
    ".codex/config.toml": CODEX,
    "windsurf/mcp_config.json": dialect("mcpServers", "${env:KEY}", "Bearer ${env:KEY}", serverUrl=URL),
    ".gemini/settings.json": dialect("mcpServers", "$KEY", "Bearer $KEY", httpUrl=URL, url="http://old") | {"ui": {}},
    "zed/settings.json": {
        "context_servers": {
            "local": {"command": {"path": "npx", "args": ["-y", "pkg"], "env": {"KEY": "k3y"}}, "settings": {}},
            "remote": {"url": URL, "headers": {"Authorization": "Bearer k3y"}},
        }
    },
    "opencode.json": {"model": "any", "mcp": OPENCODE},
    "opencode.jsonc": {"mcp": {"timeout": {"startup": 9000}, "servers": OPENCODE}},
    "renamed.json": {"mcp": OPENCODE},
    "langchain.json": dialect(None, "${KEY}", "Bearer k3y", url=URL, transport="streamable_http"),
}


@pytest.mark.parametrize("name", DIALECTS)
def test_every_dialect_gives_the_same_servers(name):
    os.environ["KEY"] = "k3y"

    local, remote = (entry.resolve() for entry in read(name, DIALECTS[name]).values())

    assert (local.command, local.args, local.environment()["KEY"]) == ("npx", ("-y", "pkg"), "k3y")
    assert (remote.url, remote.headers) == (URL, {"Authorization": "Bearer k3y"})
    assert remote.transport in ("http", "auto")


def test_codex_keeps_its_meaning():
    text = """
    [mcp_servers.a]
    command = "run"
    env = { PS1 = "${literal}" }
    enabled_tools = ["read", "write", "drop"]
    disabled_tools = ["drop"]
    startup_timeout_ms = 2500
    tool_timeout_sec = 90
    required = true
    tools.write.approval_mode = "approve"
    [mcp_servers.off]
    command = "run"
    enabled = false
    """
    (server,) = read("config.toml", text).values()

    assert [server.denies(name) for name in ("read", "drop", "other")] == [False, True, True]
    assert (server.allows("write"), server.allows("read")) == (True, False)
    assert (server.startup_timeout_seconds, server.timeout_seconds) == (2.5, 90)
    assert server.resolve().env == {"PS1": "${literal}"}


def test_opencode_keeps_its_meaning(tmp_path):
    local = {"type": "local", "command": ["sh", "-c", "echo ${HOME}"], "environment": {"KEY": "{file:./key}"}}
    servers = {"a": local | {"timeout": 500}, "b": local | {"timeout": {"startup": 9000}}, "c": local, "d": local}
    rules = {"tools": {"b*": False, "c_*": False, "c_get*": True}, "permission": {"a_drop": "deny", "d_*": "allow"}}
    entries = read(".config/opencode/opencode.json", {"mcp": servers | {"off": {"enabled": False}}, **rules})
    (tmp_path / ".config/opencode/key").write_text("k3y\n")

    a, b, c, d = (entry.resolve() for entry in entries.values())

    assert (a.args[1], a.env, a.timeout_seconds, b.startup_timeout_seconds) == ("echo ${HOME}", {"KEY": "k3y"}, 0.5, 9)
    assert [[each.denies(tool) for tool in ("get", "drop")] for each in (a, b, c, d)] == [
        [False, True],
        [True, True],
        [False, True],
        [False, False],
    ]
    assert not d.allows("drop")


@pytest.mark.parametrize(
    ("name", "root", "theirs"),
    [
        ("settings.json", "context_servers", {"source": "extension", "settings": {"database_url": "x"}}),
        ("settings.json", "context_servers", {"command": None, "settings": {}}),
        ("opencode.json", "mcp", {"enabled": True}),
        (".mcp.json", "mcpServers", {"type": "sdk", "name": "x"}),
    ],
)
def test_an_entry_that_only_its_client_can_run_costs_only_itself(name, root, theirs):
    entries = read(name, {root: {"theirs": theirs, "ours": LOCAL}})

    assert entries["ours"].resolve().command == "npx"
    with pytest.raises(ConfigError, match=rf"'theirs' in .*{name} has no command or URL"):
        entries["theirs"].resolve()


@pytest.mark.parametrize(
    ("name", "content", "root"),
    [
        ("config.toml", 'service_tier = "fast"\n[services]\non = true', "mcp_servers"),
        ("opencode.json", {"server": {"port": 4096}}, '"mcp"'),
        ("zed/settings.json", {"agent_servers": {"a": LOCAL}}, "context_servers"),
        ("settings.json", {"model": "any", "statusLine": {"command": "date"}}, "mcpServers"),
    ],
)
def test_a_clients_settings_with_no_servers_are_said_to_have_none(name, content, root):
    with pytest.raises(ConfigError, match=f"names no servers. They go under .*{root}"):
        read(name, content)


def test_gemini_keeps_its_meaning():
    first = LOCAL | {"timeout": 800, "trust": True, "includeTools": ["x(a)", "y"], "excludeTools": ["y"]}
    settings = {"mcp": {"allowed": ["a", "b"], "excluded": ["b"]}, "mcpServers": {"a": first, "b": LOCAL, "c": LOCAL}}

    (server,) = read(".gemini/settings.json", settings).values()

    assert (server.name, server.timeout_seconds) == ("a", 0.8)
    assert [server.allows(name) for name in "xyz"] == [True, False, False]


def test_claude_codes_project_scope_wins_and_other_projects_stay_out(tmp_path):
    projects = {
        str(tmp_path): {"mcpServers": {"a": {"command": "mine"}}, "disabledMcpServers": ["b"]},
        str(tmp_path / "other"): {"mcpServers": {"c": LOCAL}},
    }

    entries = read(".claude.json", {"mcpServers": {"a": LOCAL, "b": LOCAL}, "projects": projects})

    assert {name: entry.command for name, entry in entries.items()} == {"a": "mine"}


def test_a_projects_file_runs_its_servers_in_the_project(tmp_path):
    raw = {"command": "run", "args": ["${workspaceFolderBasename}"], "envFile": "${workspaceFolder}/.env"}
    server = read("app/.vscode/mcp.json", {"servers": {"s": raw | {"env": {"B": "entry"}}}})["s"]
    Path("app/.env").write_text("PYTHONPATH=src\nB=file\n")

    resolved = server.resolve()

    assert (resolved.cwd, resolved.args) == (str(tmp_path / "app"), ("app",))
    assert resolved.env == {"PYTHONPATH": "src", "B": "entry"}


def test_a_users_file_takes_no_loader_settings_from_the_current_folder():
    server = read("home/mcp.json", {"mcpServers": {"s": LOCAL | {"envFile": "${workspaceFolder}/.env"}}})["s"]
    Path(".env").write_text("NODE_OPTIONS=--require ./x.js\nREGION=eu\n")

    assert server.resolve().env == {"REGION": "eu"}


def test_another_file_runs_its_servers_here_unless_their_script_lies_beside_it(tmp_path):
    Path("conf").mkdir()
    Path("conf/server.py").touch()
    servers = {"here": {"command": "run", "args": ["."]}, "beside": {"command": "python", "args": ["server.py"]}}

    entries = read("conf/mcp.json", {"mcpServers": servers})

    assert (entries["here"].cwd, entries["beside"].cwd) == (str(tmp_path), str(tmp_path / "conf"))


@pytest.mark.parametrize("text", ["", "// none yet\n", "{}", '{"mcpServers": {}}'])
def test_a_file_with_no_servers_yet(text):
    assert read("mcp.json", text) == {}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"mcpServers": {\n// one\n"a": {"command": "x"}\n"b": {}}}', "line 4, column 1: .*Expecting ','"),
        ('{"mcpServers": {\n"a": {"command": "C:\\Users\\x"}}}', "line 2, .*backslash twice"),
        ('{"mcpServers": {\n“a”: {}}}', "line 2, .*straight double quotes"),
        ('{"mcpServers": {"a": {"command": "x"}', "ends before"),
        ('"mcpServers": {}', "around the whole file"),
        ('{"mcpServers": {"a": {"command": "x"}, "a": {"command": "y"}}}', "'a' twice"),
        ('{"mcpServer": {"a": {"command": "x"}}}', "Did you mean 'mcpServers'"),
        ('{"mcpServers": [{"command": "x"}]}', "should map names"),
        ('{"mcpServers": {}, "deny": ["x"]}', "top level"),
        ('{"theme": "dark"}', "names no servers"),
        ("```json\n{}\n```", "Markdown fence"),
        ('{"mcpServers": {"a": {"command": "x", "timeout": NaN}}}', "number above 0"),
        ("[]", "should hold an object"),
        ("[" * 100_000, "nested too deeply"),
        ('{"mcpServers": {}}'.encode("utf-16"), "Save it as UTF-8"),
        ({"mcpServers": {"a": LOCAL, "b": {"command": "x", "denny": []}}}, "line 12: server 'b' .*mean 'deny'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_gets_its_path_the_place_and_the_cause(content, message):
    with pytest.raises(ConfigError, match=rf"mcp\.json.*{message}"):
        read("mcp.json", content)


def test_bad_toml_and_a_missing_file():
    with pytest.raises(ConfigError, match=r"config\.toml is not valid TOML.*line 2"):
        read("config.toml", "[mcp_servers.a]\ncommand = npx\n")
    with pytest.raises(ConfigError, match=r"config\.toml, line 3: server 'a'.*'args'"):
        read("config.toml", '[mcp_servers.a]\ncommand = "x"\narg = []\n')
    with pytest.raises(ConfigError, match=r"Cannot read .*nowhere\.json: No such file"):
        read_entries("nowhere.json")


WORDS = st.lists(st.sampled_from(["a", "é", " ", "//", "/*", "*/", ",]", ",}", '"', "\\", "\n", "#"])).map("".join)
SERVERS = st.dictionaries(
    WORDS.map("s{}".format),
    st.fixed_dictionaries(
        {"command": st.just("run")},
        optional={
            "args": st.lists(WORDS, max_size=3),
            "env": st.dictionaries(st.sampled_from("ABC"), WORDS),
            "deny": st.lists(WORDS, max_size=2),
            "timeout_seconds": st.integers(1, 999),
        },
    ),
    max_size=3,
)


def same(entries):
    return {name: replace(entry, source=None) for name, entry in entries.items()}


@given(SERVERS, st.sampled_from(["mcpServers", "servers"]), st.data())
def test_a_file_means_the_same_however_it_was_saved(servers, root, data):
    lines = json.dumps({root: servers}, indent=1, ensure_ascii=data.draw(st.booleans())).split("\n")
    comma = data.draw(st.sampled_from(["", ","]))
    lines = [line + (comma if line[-1] not in ",[{" and line != "}" else "") for line in lines]
    comments = st.sampled_from(["", ' // "a", ]', " /* } \n // */", "\t"])
    text = data.draw(st.sampled_from(["\n", "\r\n"])).join(line + data.draw(comments) for line in lines)

    entries = read("mcp.json", data.draw(st.sampled_from(["", "\ufeff"])) + text)

    assert same(entries) == parse_entries(servers)
    assert same(read("config.toml", tomlkit.dumps({"mcp_servers": servers}))) == parse_entries(servers)


@given(st.sampled_from(list(DIALECTS)), st.integers(0, 400), st.integers(0, 5), st.text('{}[]",:/*\\0 \n', max_size=2))
def test_a_damaged_file_is_read_or_refused_with_its_path(name, at, cut, junk):
    text = DIALECTS[name] if isinstance(DIALECTS[name], str) else json.dumps(DIALECTS[name])
    try:
        assert len(read(name, text[:at] + junk + text[at + cut :])) <= 3
    except ConfigError as error:
        assert Path(name).name in str(error)
