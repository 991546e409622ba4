import json
import subprocess
import sys
from pathlib import Path

import pytest

from pegboard.config.files import read_entries
from pegboard.errors import ConfigError
from pegboard.manage.server_file import edit
from support import stateful_server
from support.gateway import names, on_stdio
from support.kept import own_servers, state, wait_for_end
from support.terminal import pegboard

COMMENTED = """// My servers
{
  "mcpServers": {
    // For work
    "zeta": {
      "command": "z" // pinned
    }, // not at home
    /* old: "x": {} */
    "alpha": {"command": "a", "args": ["é", "//"]},
  },
}
"""
TWO = '{"zeta": {"command": "z"}, "alpha": {"command": "a"}}'
FILES = {
    "commented": COMMENTED,
    "Windows": "\ufeff" + COMMENTED.replace("\n", "\r\n"),
    "tabs": COMMENTED.replace("  ", "\t"),
    "one line": f'{{"mcpServers":{TWO}}}',
    "VS Code": f'{{\n  "inputs": [],\n  "servers": {TWO}\n}}',
    "VS Code's settings": f'{{"mcp": {{"servers": {TWO}}}}}',
    "opencode": f'{{"mcp": {TWO}}}',
    "no root key": f'{{"$schema": "x", {TWO[1:]}',
}


def add(path, name):
    edit(path, lambda file: file.add(name, {"command": "new"}))


@pytest.mark.parametrize("text", FILES.values(), ids=FILES)
def test_an_edit_and_its_reverse_leave_the_file_as_it_was(run, own, text):
    own.write_bytes(text.encode())

    add(own, "new")
    assert list(read_entries(own)) == ["zeta", "alpha", "new"]
    run("servers", "disable", "zeta")
    run("servers", "disable", "alpha")
    assert list(read_entries(own)) == ["new"]
    run("servers", "enable", "zeta")
    run("servers", "enable", "alpha")
    run("servers", "remove", "new")

    assert own.read_bytes() == text.encode()


@pytest.mark.parametrize("text", FILES.values(), ids=FILES)
def test_a_file_with_every_server_removed_still_loads_and_has_its_comments(run, own, text):
    own.write_bytes(text.encode())

    backup = run("servers", "remove", "zeta").partition("Backup: ")[2].strip()
    run("servers", "remove", "alpha")

    assert read_entries(own) == {} and Path(backup).read_bytes() == text.encode()
    assert all((comment in own.read_text()) == (comment in text) for comment in ("For work", "not at home", "old:"))


@pytest.mark.parametrize("text", ["", "\ufeff", "// Nothing yet", "{}", '{"mcpServers": null}', '{"$schema": "x"}'])
def test_a_first_server_goes_into_an_empty_file(own, text):
    own.write_text(text)

    add(own, "new")

    assert list(read_entries(own)) == ["new"] and ("Nothing yet" in own.read_text()) == ("Nothing yet" in text)


def test_an_entry_is_switched_with_the_key_that_it_has(run, own):
    own_servers(a={"command": "a", "enabled": False}, b={"command": "b", "disabled": False})

    assert "Enabled a" in run("servers", "enable", "a") and "already" in run("servers", "enable", "b")
    assert "Disabled a" in run("servers", "disable", "a") and "already" in run("servers", "disable", "a")
    assert json.loads(own.read_text())["mcpServers"]["a"] == {"command": "a", "enabled": False}


def test_a_mistaken_entry_can_be_disabled_or_removed_but_not_enabled(run, own):
    own_servers(bad={"comand": "a"}, worse="npx server")

    run("servers", "remove", "worse")
    run("servers", "disable", "bad")
    with pytest.raises(ConfigError, match=r"Did you mean 'command'\? Nothing was changed"):
        run("servers", "enable", "bad")
    assert read_entries(own) == {}


@pytest.mark.parametrize(
    ("content", "name", "problem"),
    [
        (COMMENTED.encode()[:-8], "zeta", r"line \d+.*not valid JSON"),
        (COMMENTED.encode("utf-16"), "zeta", "not UTF-8"),
        (COMMENTED.encode(), "alhpa", "Did you mean 'alpha'"),
        (COMMENTED.encode(), "weather", "built-in toolkit"),
        (COMMENTED.encode(), "git", "It has: zeta, alpha"),
    ],
)
def test_an_edit_that_cannot_be_made_says_why(run, own, content, name, problem):
    own.write_bytes(content)

    with pytest.raises(ConfigError, match=problem):
        run("servers", "remove", name)
    assert own.read_bytes() == content


def test_a_link_into_the_users_dotfiles_stays_a_link(own, tmp_path):
    (target := tmp_path / "dotfiles.json").write_text(COMMENTED)
    own.symlink_to(target)

    add(own, "new")

    assert own.is_symlink() and "new" in read_entries(target)


def test_commands_at_once_lose_nothing(own):
    program = """
import sys, time, pathlib
from pegboard.manage.server_file import edit
print(flush=True), sys.stdin.readline()
for number in range(10):
    name = f"{sys.argv[2]}{number}"
    edit(pathlib.Path(sys.argv[1]), lambda file: (time.sleep(0.005), file.add(name, {"command": "x"})))
"""
    own.write_text(COMMENTED)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", program, own, name], **pipes) for name in "abc"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()

    assert [(writer.wait(), writer.stdout.close())[0] for writer in writers] == [0, 0, 0]
    assert len(read_entries(own)) == 32


def test_an_editors_save_during_an_edit_is_kept(own):
    own.write_text("{}")

    def change(file):
        if not file.written:
            own.write_text(COMMENTED)
        file.add("new", {"command": "new"})

    edit(own, change)

    assert list(read_entries(own)) == ["zeta", "alpha", "new"]


def test_a_crash_while_saving_leaves_the_old_file_and_no_lock(own):
    program = """
import os, sys, pathlib
from pegboard.manage.server_file import edit
sys.addaudithook(lambda event, args: event == "os.rename" and str(args[1]).endswith("mcp.json") and os._exit(9))
edit(pathlib.Path(sys.argv[1]), lambda file: file.remove("zeta"))
"""
    own.write_text(COMMENTED)

    assert subprocess.run([sys.executable, "-c", program, own]).returncode == 9
    assert own.read_text() == COMMENTED
    add(own, "new")
    assert list(read_entries(own)) == ["zeta", "alpha", "new"]


def test_disabling_ends_a_kept_server(run):
    own_servers(s=stateful_server.entry())
    pid = state()["pid"]

    run("servers", "disable", "s")

    assert pegboard("call", "s__state").returncode == 1
    wait_for_end(pid)


@pytest.mark.anyio
async def test_a_running_gateway_follows_the_edits(run, own):
    async with on_stdio("--all-tools") as host:
        assert "s__note" not in await names(host)
        edit(own, lambda file: file.add("s", stateful_server.entry()))
        assert "s__note" in await names(host)
        run("servers", "remove", "s")
        assert "s__note" not in await names(host)


def test_the_shell_completes_a_disabled_servers_name(monkeypatch):
    own_servers(off={"command": "a", "disabled": True})
    typed = {"_PEGBOARD_COMPLETE": "complete_bash", "COMP_WORDS": "pegboard servers enable o", "COMP_CWORD": "3"}
    for name, value in typed.items():
        monkeypatch.setenv(name, value)

    assert pegboard().stdout.split() == ["off"]


@pytest.mark.anyio
async def test_a_toolkit_comes_back_when_the_server_in_its_place_is_removed(run):
    own_servers(math=stateful_server.entry())
    async with on_stdio("--all-tools") as host:
        assert {"math__note", "calculate"} & {*await names(host)} == {"math__note"}
        run("servers", "remove", "math")
        assert {"math__note", "calculate"} & {*await names(host)} == {"calculate"}
