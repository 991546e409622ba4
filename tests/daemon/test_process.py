"""The background process itself: how it starts, who can reach it, and how it ends."""

import os
import stat
from pathlib import Path

import psutil
import pytest

import pegboard as package
from pegboard import Board
from pegboard.daemon import channel, launch
from pegboard.daemon.client import Keeping
from pegboard.servers.server import UNKNOWN
from support.kept import all_processes, background_processes, is_running, own_servers, started, state, wait_for_end
from support.outside import wait_until
from support.providers import call, echo
from support.stateful_server import entry
from support.terminal import pegboard

pytestmark = pytest.mark.slow


def test_commands_that_start_at_once_get_one_private_process_and_stop_leaves_nothing(monkeypatch, tmp_path):
    monkeypatch.setenv("SOME_TOKEN", "not-for-the-background-0123")
    own_servers(s=entry())

    commands = [started("call", "s__note", f"line={number}") for number in range(3)]

    assert [command.communicate()[0] for command in commands] == ["Noted.\n"] * 3
    assert sorted(state()["notes"]) == ["0", "1", "2"]
    assert len(Path("starts").read_text().split()) == 1
    process, *_ = ours = all_processes()
    assert "SOME_TOKEN" not in process.environ() and process.cwd() == "/"
    assert process.net_connections("inet") == []
    assert [stat.S_IMODE(p.stat().st_mode) for p in (channel.socket_path().parent, channel.socket_path())] == [
        0o700,
        0o600,
    ]
    other_home = os.environ | {"PEGBOARD_HOME": str(tmp_path / "other")}
    assert "No kept server is running" in pegboard("servers", "stop", env=other_home).stderr

    assert pegboard("servers", "stop").stdout == "Stopped s.\n"

    assert not any(map(is_running, ours)) and not channel.socket_path().exists()
    assert launch.log_path().read_text() == ""


def test_nothing_is_left_after_the_idle_time_but_a_call_is_not_idle(monkeypatch):
    monkeypatch.setenv("PEGBOARD_IDLE_SECONDS", "0.05")
    own_servers(s=entry(), t=entry())
    with started("call", "s__slow_write") as writing:
        wait_until(Path("begun").exists)
        ours = all_processes()
        assert pegboard("call", "t__note", "line=a").returncode == 0
        busy, idle = map(int, Path("starts").read_text().split())

        wait_for_end(idle)

        assert is_running(busy)
        Path("go").touch()
        assert writing.communicate()[0] == "Written.\n"
    wait_for_end(*ours)
    assert not channel.socket_path().exists()


def test_when_it_is_killed_its_servers_end_and_a_write_has_an_unknown_outcome(provider, tmp_path):
    Path("reads").mkdir()
    own_servers(s=entry(), t=entry(), r=entry(cwd=str(tmp_path / "reads"), read_only=["slow_write"]))
    provider.script = [call("t__slow_write"), call("t__slow_write"), echo]
    before = state()
    pegboard("call", "r__state")
    # The background process runs the two calls itself. The agent attaches to its server.
    write, read, agent = (
        started("call", "s__slow_write"),
        started("call", "r__slow_write"),
        started("ask", "--yes", "Go"),
    )
    wait_until(lambda: Path("reads/begun").exists() and Path("begun").exists() and len(Path("begun").read_text()) == 10)
    process, *_ = ours = all_processes()

    process.kill()

    assert UNKNOWN in write.communicate()[1] and write.returncode == 1
    agent.communicate()
    assert UNKNOWN in provider.requests[1]["messages"][-1]["content"]
    wait_for_end(*ours)
    Path("reads/go").touch()
    assert read.communicate()[0] == "Written.\n" and Path("reads/begun").read_text() == "once\n" * 2
    assert state()["pid"] != before["pid"]
    assert Path("begun").read_text() == "once\n" * 2, "neither write was sent again, though the model asked for it"


def test_a_command_that_outlasts_it_goes_on_with_another_and_says_that_state_was_lost():
    with Board({"s": entry()}) as board:
        Keeping(by_default=True).apply_to(board)
        board.call_tool("s__note", {"line": "a"})
        [process] = background_processes()

        process.kill()
        wait_for_end(process)

        result = board.call_tool("s__note", {"line": "b"})
    assert not result.is_error and "state from earlier calls was lost" in result.notes[0]


def test_another_version_replaces_it_once_its_calls_have_finished(tmp_path):
    source, newer = Path(package.__file__).parent, tmp_path / "newer" / "pegboard"
    newer.mkdir(parents=True)
    for part in source.iterdir():
        if part.name not in ("__init__.py", "__pycache__"):
            (newer / part.name).symlink_to(part)
    (newer / "__init__.py").write_text((source / "__init__.py").read_text().replace(package.__version__, "99.0"))
    own_servers(s=entry())
    with started("call", "s__slow_write") as writing:
        wait_until(Path("begun").exists)
        process, *_ = old = all_processes()
        connections = len(process.net_connections("unix"))

        with started("call", "s__note", "line=a", env=os.environ | {"PYTHONPATH": "newer"}) as upgraded:
            wait_until(lambda: len(process.net_connections("unix")) > connections and is_attaching(upgraded))
            Path("go").touch()

            assert writing.communicate()[0] == "Written.\n"
            assert upgraded.communicate()[0] == "Noted.\n"
    wait_for_end(*old)
    assert [process.environ()["PYTHONPATH"] for process in background_processes()] == [str(newer.parent)]


def is_attaching(command):
    """Whether a command is past its offer of the whole call, which takes no second thread."""
    return psutil.Process(command.pid).num_threads() > 1


@pytest.mark.parametrize("fault", ["open to others", "a link", "another user's"])
def test_a_folder_that_is_not_private_is_never_used(fault, tmp_path, monkeypatch, caplog):
    folder = tmp_path / "sockets"
    if fault == "a link":
        folder.symlink_to(tmp_path)
    else:
        folder.mkdir()
        folder.chmod(0o755 if fault == "open to others" else 0o700)
    with monkeypatch.context() as patch, Board({"s": entry()}) as board, Board({"s": entry()}) as in_session:
        patch.setattr(channel, "socket_path", lambda: folder / "s.sock")
        if fault == "another user's":
            patch.setattr(os, "getuid", lambda: folder.stat().st_uid + 1)
        Keeping(by_default=True).apply_to(board)
        Keeping(session="a").apply_to(in_session)

        assert board.call_tool("s__note", {"line": "a"}).text == "Noted."
        assert "cannot be kept for a session" in in_session.call_tool("s__state").text

    assert "'s' will end with this command" in caplog.text and "only you can use" in caplog.text
    assert background_processes() == [] and not (folder / "s.sock").exists()
