"""The client's file changes by one entry, safely, and in no other way."""

import json
import os
import re
from pathlib import Path
from unittest import mock

import pytest
import tomlkit
from hypothesis import given, settings
from hypothesis import strategies as st

from pegboard.config.files import without_comments
from pegboard.errors import ConfigError
from pegboard.install import saving
from pegboard.install.jsonc import JsonText
from support.terminal import on_terminal, pegboard

KEY = "ghp_0123456789abcdefghijABCDEFGHIJ"
JSONC = """\
// Mine.
{
\t"theme": "café \\u00e9", /* kept */ "size": 1.50,
\t"servers": {
\t\t// About git.
\t\t"git": {
\t\t\t"command": "uvx", // inside
\t\t\t"args": ["mcp-server-git"]
\t\t},
\t\t// About the wiki.
\t\t"wiki": {"url": "https://wiki.example/mcp"}, // beside
\t\t"time": {"command": "time-server"},
\t},
}
"""
TOML = """\
model = "o3"  # mine

# About git.
[mcp_servers.git]
command = 'uvx'  # inside
args = [
  "mcp-server-git",
]

[mcp_servers.git.env]
A = "1"

# About the wiki.
[mcp_servers.wiki]
url = "https://wiki.example/mcp"

[mcp_servers.time]
command = "time-server"

# About profiles.
[profiles.fast]
model = "mini"
"""


def test_a_second_install_changes_nothing_and_undo_leaves_no_file(each):
    assert "+ pegboard" in each.install()
    written = each.file.read_bytes()
    assert Path(each.gateway["command"]).is_absolute()
    assert each.gateway["args"] == ["serve", *["--all-tools"] * (each.client.name in ("claude-code", "codex"))]
    assert each.file.stat().st_mode & 0o077 == 0

    assert "Nothing to change" in each.run()
    assert each.file.read_bytes() == written
    each.install("--undo")
    assert not each.file.exists()


@pytest.mark.parametrize(
    ("platform", "path"),
    [("darwin", "Library/Application Support"), ("win32", "appdata"), ("linux", "xdg_config_home")],
)
def test_desktop_clients_are_found_on_each_platform(desk, monkeypatch, platform, path):
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", platform)
        files = [desk("vscode").file, desk("claude-desktop").file]
    assert files == [Path.home() / path / name for name in ("Code/User/mcp.json", "Claude/claude_desktop_config.json")]


@pytest.mark.parametrize(("client", "text"), [("vscode", JSONC), ("codex", TOML)], ids=["json", "toml"])
@pytest.mark.parametrize(("bom", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_all_else_stays_as_it_was_written(desk, client, text, bom, newline):
    text = bom + text.replace("\n", newline)
    desk = desk(client).write(text)
    desk.install()
    lines = iter(desk.file.read_bytes().decode().splitlines(keepends=True))
    assert all(line in lines for line in text.splitlines(keepends=True))

    desk.install("--move")
    moved = desk.file.read_bytes().decode()
    assert list(desk.servers) == ["wiki", "pegboard"]
    assert moved.startswith(text[:9]) and moved.count("\n") == moved.count(newline)
    assert re.findall("About .*[.]", moved) == re.findall("About .*[.]", text)
    assert client == "codex" or '\t\t"pegboard": {' + newline + '\t\t\t"type"' in moved

    desk.install("--undo")
    assert desk.file.read_bytes().decode() == text


@pytest.mark.parametrize(("client", "text"), [("vscode", JSONC), ("codex", TOML)], ids=["json", "toml"])
def test_undo_after_an_edit_puts_servers_back_under_their_comments(desk, client, text):
    desk = desk(client).write(text)
    desk.install("--move")
    desk.write(desk.file.read_text().replace("ine", "ine, edited", 1))
    desk.install("--undo")

    assert sorted(desk.file.read_text().split()) == sorted(text.replace("ine", "ine, edited", 1).split())
    assert re.search(r"About git\.\s+\S*git", desk.file.read_text())
    assert re.search(r"About the wiki\.\s+\S*wiki", desk.file.read_text())


@pytest.mark.parametrize(
    "text",
    [
        'mcp_servers = { a = { command = "a" }, b = { command = "b" } }\nmodel = "o3"\n',
        '[mcp_servers]\na = { command = "a" }  # one\nb.command = "b"\n',
        'mcp_servers.a.command = "a"\nmcp_servers.b.command = "b"\n[other]\nx = 1',
        '[mcp_servers.a]\ncommand = "a"\n[other]\n[mcp_servers.b]\ncommand = "b"\n[mcp_servers.a.env]\nX = "1"',
    ],
)
def test_toml_in_any_style(desk, text):
    desk = desk("codex").write(text)
    before = desk.data
    desk.install()
    desk.install("--move")
    assert list(desk.servers) == ["pegboard"] and sorted(desk.moved) == ["a", "b"]
    desk.write("# later\n" + desk.file.read_text()).install("--undo")
    assert desk.data == before


def test_toml_is_not_parsed_again_for_each_server_that_moves(desk):
    desk = desk("codex").write("\n".join(f'[mcp_servers.s{number}]\ncommand = "a"\n' for number in range(30)))
    before = desk.file.read_text()

    with mock.patch("pegboard.install.toml.tomlkit", wraps=tomlkit) as library:
        desk.install("--move")

    assert len(desk.moved) == 30 and library.parse.call_count < 10
    desk.install("--undo")
    assert desk.file.read_text() == before


COMMENTS = ['/* "}, */', "// ,{\n"]
GAPS = st.lists(st.sampled_from([" ", "\n", "\n  ", *COMMENTS]), max_size=3).map("".join)


@settings(max_examples=300)
@given(st.data(), st.lists(st.sampled_from("abcd"), unique=True), st.booleans())
def test_json_edits_hold_in_any_layout(data, names, trailing):
    def gap():
        return data.draw(GAPS)

    def read():
        assert all(editor.text.count(comment) == text.count(comment) for comment in COMMENTS)
        return json.loads(without_comments(editor.text))["s"]

    members = ",".join(f'{gap()}"{name}": ["{name},"]{gap()}' for name in names)
    text = f'{{"s":{gap()}{{{members}{"," * bool(trailing and names)}{gap()}}}{gap()}}}'
    editor, expected = JsonText(text), {name: [f"{name},"] for name in names}
    sources = {name: editor.remove(("s", name)) for name in names if data.draw(st.booleans())}
    editor.put(("s", "new"), {"x": [1]})
    assert read() == {name: expected[name] for name in names if name not in sources} | {"new": {"x": [1]}}
    for name, source in sources.items():
        editor.restore(("s", name), expected[name], source, names[names.index(name) + 1 :])
    editor.remove(("s", "new"))
    assert read() == expected


def test_a_link_and_a_mode_are_kept_and_copies_are_private(desk, home, tmp_path):
    desk = desk("cursor").having(git={"command": "git-server", "env": {"GITHUB_TOKEN": KEY, "X": "hush-hush"}})
    before, real = desk.file.read_bytes(), desk.file.rename(tmp_path / "dotfile.json")
    desk.file.symlink_to(real)
    real.chmod(0o640)
    shown = desk.install("--move")

    assert desk.file.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    assert Path(re.search("Backup: (.*)", shown)[1]).read_bytes() == before
    assert KEY not in shown and "hush-hush" not in shown
    assert [path for path in home.rglob("*") if path.stat().st_mode & 0o077] == []
    assert os.listdir(desk.file.parent) == ["mcp.json"]  # noqa: PTH208


def test_a_change_at_the_last_moment_is_kept(desk, monkeypatch):
    desk, back_up, counts = desk("claude-code").having(a={"command": "a"}), saving._back_up, iter([1])

    def meddle(change):
        if change.path == desk.file and (count := next(counts, None)):
            desk.write(desk.data | {"numStartups": count})
        return back_up(change)

    monkeypatch.setattr(saving, "_back_up", meddle)
    desk.install("--move")
    assert desk.data["numStartups"] == 1 and list(desk.moved) == ["a"]


def test_a_failed_write_leaves_nothing_behind(desk, home):
    desk = desk("cursor").having(a={"command": "a"})
    desk.file.chmod(0o444)
    with pytest.raises(ConfigError, match="is read-only"):
        desk.install("--move")
    assert list(desk.servers) == ["a"]
    assert [path for path in home.rglob("*") if path.is_file()] == []


def test_a_terminal_is_asked_and_gets_only_the_change_that_it_saw(desk):
    desk = desk("cursor").having(a={"command": "a"})
    for answer, meanwhile, said in [("n", {}, "Abort"), ("y", {"b": {"command": "b"}}, "changed meanwhile")]:
        with on_terminal("install", "cursor", "--move") as terminal:
            terminal.expect_exact("Make this change?")
            desk.having(**desk.servers, **meanwhile)
            terminal.sendline(answer)
            terminal.expect_exact(said)
    assert list(desk.servers) == ["a", "b"]


def test_nothing_is_written_without_a_yes(desk):
    desk = desk("cursor")
    done = pegboard("install", "cursor", input="y\n")
    assert done.returncode == 2 and "--yes" in done.stderr and "+ pegboard" in done.stdout
    assert "+ pegboard" in desk.install("--dry-run")
    assert not desk.file.exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"mcpServers": {', "line 1.*ends before"),
        ('{"mcpServers": []}', "should map names"),
        ('{"mcpServers": {"pegboard": {"url": "https://ours.example/mcp"}}}', "Rename it"),
    ],
)
def test_a_file_that_cannot_be_used_is_left_alone(desk, text, cause):
    desk = desk("cursor").write(text)
    with pytest.raises(ConfigError, match=cause):
        desk.install()
    assert desk.file.read_text() == text


@pytest.mark.parametrize("text", ["", "// none yet", "{}", '{"mcpServers": null}', '{"a":1}'])
def test_a_file_with_no_servers(desk, text):
    desk = desk("cursor").write(text)
    desk.install()
    assert list(desk.servers) == ["pegboard"]
    desk.install("--undo")
    assert desk.file.read_text() == text if "null" not in text else desk.servers == {}


def test_the_board_is_fixed_and_the_users_additions_are_kept(desk, project):
    desk = desk("cursor")
    desk.write("", "server.py").install("--toolkit", "docs:.", "--server", "mine=python server.py")
    assert str(project / "server.py") in desk.gateway["args"][2] and f"docs:{project}" in desk.gateway["args"]

    desk.having(pegboard=desk.gateway | {"args": [*desk.gateway["args"], "--all-tools"], "env": {"A": "1"}})
    desk.install("--toolkit", "math")
    assert desk.gateway["args"] == ["serve", "--toolkit", "math", "--all-tools"] and desk.gateway["env"]["A"] == "1"
    with pytest.raises(ConfigError, match="holds a key"):
        desk.install("--server", f"tool --token {KEY}")


def test_a_key_that_the_user_added_to_the_entry_is_kept_and_not_shown(desk):
    desk = desk("cursor").having(
        pegboard={"command": "pegboard", "args": ["serve"], "env": {"MY_TOKEN": "t0-be-hidden"}}
    )
    shown = desk.install("--toolkit", "math")
    assert "MY_TOKEN" in shown and "t0-be-hidden" not in shown
    assert desk.gateway["env"]["MY_TOKEN"] == "t0-be-hidden"


def test_a_gateway_entry_with_a_mistake_in_it(desk):
    slow = {"command": "slow", "timeout": 900_000}
    desk = desk("gemini").having(pegboard={"command": "pegboard", "args": ["serve"], "timeout": "5"}, slow=slow)
    desk.install("--move")
    assert desk.gateway["timeout"] == 900_000

    with pytest.raises(ConfigError, match="does not run `pegboard serve`"):
        desk.having(pegboard={"args": ["pegboard", "serve"]}).install()
