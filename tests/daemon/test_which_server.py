"""Which servers are kept, and which commands get the same one."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from pegboard import ConfigError
from pegboard.config.entries import parse_entries
from pegboard.daemon.client import Keeping
from pegboard.daemon.spec import Spec
from support import stateful_server
from support.gateway import config
from support.kept import background_processes, is_handed_over, is_running, own_servers, state, wait_for_end
from support.stateful_server import entry
from support.terminal import pegboard


def spec(session=None, from_host=False, **keys):
    return Spec.of(parse_entries({"s": entry(**keys)})["s"].resolve(), session, from_host=from_host)


@pytest.mark.parametrize(
    ("keeping", "kept_with"),
    [
        (Keeping(by_default=True), [None, True]),
        (Keeping(session="a"), [None, True]),
        (Keeping(), [True]),
        (Keeping(from_host=True), [True]),
    ],
)
def test_what_keep_alive_means_for_each_kind_of_board(keeping, kept_with):
    assert [value for value in (None, True, False) if keeping.keeps(spec(keep_alive=value).entry)] == kept_with


def test_bad_values_are_refused():
    with pytest.raises(ConfigError, match="true or false"):
        spec(keep_alive="yes")
    with pytest.raises(ConfigError, match="--session needs a name"):
        Keeping(session=" ")


def test_a_spec_crosses_the_socket_whole():
    entries = parse_entries({"a": entry(deny=["x"]), "b": {"url": "http://127.0.0.1:9", "oauth": {"scopes": ["r"]}}})
    for each in (Spec.of(one.resolve(), "a") for one in entries.values()):
        assert Spec.from_wire(json.loads(json.dumps(each.to_wire()))) == each
        assert each.idle_seconds == 15 * 60


def test_what_makes_another_server(monkeypatch, tmp_path):
    running, pinned = spec(inherit_env=["MINE"]), spec(keep_alive=True, cwd="/")

    assert spec(inherit_env=["MINE"], deny=["note"], timeout_seconds=5).is_served_by(running)
    assert not replace(running, session="a").is_served_by(running)
    for name, matters, matters_to_a_host in [("TERM", 0, 0), ("UNUSED", 0, 0), ("TZ", 1, 0), ("MINE", 1, 1)]:
        with monkeypatch.context() as patch:
            patch.setenv(name, "changed")
            assert spec(inherit_env=["MINE"]).is_served_by(running) != matters, name
            assert spec(inherit_env=["MINE"], from_host=True).is_served_by(running) != matters_to_a_host, name
    Path("mine").mkdir()
    in_old_folder = spec(cwd="mine")
    Path("mine").rename("old")
    Path("mine").mkdir()
    assert not spec(cwd="mine").is_served_by(in_old_folder)
    monkeypatch.chdir(tmp_path.parent)
    assert not spec(inherit_env=["MINE"]).is_served_by(running)
    assert spec(keep_alive=True, cwd="/").is_served_by(pinned)


@pytest.mark.slow
def test_a_server_from_an_option_is_kept_only_when_that_is_asked_for(tmp_path):
    plain = config(tmp_path, s=entry())
    assert not is_running(state("--config", plain)["pid"]) and background_processes() == []

    pegboard("call", "note", "line=a", "--config", plain, "--session", "a")
    first, second = (state("--config", plain, "--session", name) for name in "ab")
    assert (first["notes"], second["notes"]) == (["a"], [])

    assert pegboard("servers", "stop", "--session", "a").stdout == "Stopped s.\n"
    assert not is_running(first["pid"]) and is_running(second["pid"])


@pytest.mark.slow
def test_a_server_gets_the_calling_commands_variables_and_folder(tmp_path):
    own_servers(s=entry(env={"WHO": "${WHO:-nobody}"}))
    (elsewhere := tmp_path / "elsewhere").mkdir()

    first = state(env=os.environ | {"WHO": "ann", "TZ": "Asia/Tokyo", "PYTHONWARNINGS": "ignore"})
    pegboard("call", "s__note", "line=a", env=os.environ | {"WHO": "ann", "TZ": "Asia/Tokyo"})
    done = pegboard("call", "s__state")
    second, third = json.loads(done.stdout), state(cwd=elsewhere)

    assert (first["env"]["WHO"], first["env"]["TZ"], first["folder"]) == ("ann", "Asia/Tokyo", str(tmp_path))
    assert (second["env"]["WHO"], second["env"].get("TZ"), second["notes"]) == ("nobody", os.environ.get("TZ"), [])
    assert second["env"].keys().isdisjoint({"PYTHONWARNINGS", "PEGBOARD_HOME", "PEGBOARD_IDLE_SECONDS"})
    assert "state from earlier calls was lost" in done.stderr
    assert third["folder"] == str(elsewhere)
    assert [is_running(each["pid"]) for each in (first, second, third)] == [False, True, True]


@pytest.mark.slow
def test_a_repeated_call_is_handed_over_until_something_that_it_rests_on_changes(tmp_path, home):
    script = shutil.copy(stateful_server.__file__, tmp_path / "server.py")
    mine = entry(env={"WHO": "${WHO:-nobody}"}) | {"args": ["-S", str(script)]}
    own_servers(s=mine)
    pids = [state()["pid"]]
    assert is_handed_over("note", "line=10019", "times=2") and is_handed_over("s__note", "-", input='{"line": "é"}')
    assert state()["notes"] == ["10019", "10019", "é"]
    assert len(json.loads(pegboard("runs", "--json").stdout)) == 4

    for path in home.glob("pegboard.db*"):
        path.unlink()
    state()
    assert len(json.loads(pegboard("runs", "--json").stdout)) == 1

    own_servers(s=mine | {"deny": ["note"]})
    assert "no tool named" in pegboard("call", "s__note", "line=a").stderr
    assert state()["pid"] == pids[0]

    Path(".env").write_text("WHO=bob\n")
    found = state()
    assert found["env"]["WHO"] == "bob"
    pids.append(found["pid"])

    script.write_text(script.read_text() + "\n")
    pids.append(state()["pid"])
    assert [is_running(pid) for pid in pids] == [False, False, True]


@pytest.mark.slow
def test_the_background_process_follows_the_config_file(home):
    own_servers(s=entry(), t=entry())
    untouched = state()["pid"]
    removed = json.loads(pegboard("call", "t__state").stdout)["pid"]
    [process] = background_processes()

    (home / "mcp.json").write_text('{"mcpServers": {')
    assert pegboard("call", "s__state").returncode == 1
    own_servers(s=entry(), t=entry(disabled=True))
    wait_for_end(removed)
    assert is_running(untouched)

    own_servers(s=entry("another-argument"))
    wait_for_end(untouched, process)


def test_a_server_that_inherits_everything_outlasts_the_shells_bookkeeping():
    own_servers(s=entry(inherit_env=["*"]))
    first = state(env=os.environ | {"OLDPWD": "/a", "SHLVL": "1", "_": "pegboard"})

    assert state(env=os.environ | {"OLDPWD": "/b", "SHLVL": "2", "_": "xargs", "TERM": "other"})["pid"] == first["pid"]
    assert state(env=os.environ | {"STAGE": "live"})["env"]["STAGE"] == "live"
