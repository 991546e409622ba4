"""What a server lists, how that is stored, and how it follows changes."""

import asyncio
import json
import os
import sys
import threading
from pathlib import Path

import pytest

from pegboard import Decision, UnknownToolError
from pegboard.board import Call
from pegboard.board.board import call_path_of
from pegboard.servers.refresh import CatalogRefresher
from support.outside import wait_until
from support.search import suggest
from support.servers import SDK_SERVER

pytestmark = pytest.mark.slow


NEW = {"name": "new", "description": "Feeds the giraffes.", "inputSchema": {"type": "object"}}
ECHO_THAT_WRITES = {"name": "echo", "inputSchema": {"type": "object"}}


def names(board):
    return [tool.remote_name for tool in board.list_tools()]


def catalog(board):
    return call_path_of(board).registry.server("s").catalog


@pytest.mark.parametrize("paging", ["plain", "overlapping", "circular", "stuck", "endless", "empty"])
def test_every_tool_is_listed_once(board_of, make_faulty, paging):
    board = board_of(make_faulty(count=54, paging=paging).entry())

    assert sorted(names(board)) == sorted(f"tool_{number}" for number in range(54))


def test_too_many_tools_are_refused(board_of, make_faulty):
    board = board_of(make_faulty(count=10_001).entry())

    assert names(board) == []
    assert "more than 10,000 tools" in board.status()["s"].error


def test_bad_tools_cost_the_others_nothing_and_say_why_they_are_left_out(board_of, make_faulty, transport):
    deep = {"type": "object"}
    for _ in range(60):
        deep = {"type": "object", "properties": {"a": deep}}
    extra = [
        {"name": "task", "inputSchema": {"type": "object"}, "execution": {"taskSupport": "required"}},
        {"name": "deep", "inputSchema": deep},
        {"description": "nameless"},
        "junk",
        {"name": "bare"},
        {"name": "odd", "description": 7, "inputSchema": {"type": "array"}, "annotations": "yes"},
    ]
    board = board_of(make_faulty(extra=extra).entry(transport))

    assert {"echo", "bare", "odd"} <= set(names(board))
    assert not {"task", "deep"} & set(names(board))
    assert "only as a task" in catalog(board).left_out["task"]
    assert "levels deep" in catalog(board).left_out["deep"]
    assert board.call_tool("s__bare").text == "bare"


def test_a_stored_catalog_starts_only_the_server_that_is_called(board_of, make_faulty):
    a, b = make_faulty(), make_faulty()
    servers = {"a": a.entry(), "b": b.entry()}
    listed = board_of(servers).list_tools()

    board = board_of(servers)

    assert board.list_tools() == listed
    assert board.call_tool("b__increment").text == "1"
    assert (len(a.pids), len(b.pids)) == (1, 2)


def test_listing_again_gives_the_same_bytes(board_of, make_faulty):
    entry, seen = make_faulty(shuffle=True).entry(), set()
    for _ in range(3):
        board = board_of(entry)
        board.call_tool("s__echo")
        seen.add(json.dumps([board.list_tools("openai"), board.list_tools("mcp")]))

    assert len(seen) == 1


def test_a_stale_stored_catalog_is_replaced_and_policy_judges_the_live_tool(board_of, faulty):
    board_of(faulty.entry()).list_tools()
    faulty.set(hide=["pid"], extra=[NEW, ECHO_THAT_WRITES])
    board = board_of(faulty.entry())
    assert "pid" in names(board)

    assert call_path_of(board).run(Call("s__echo", origin="model")).is_error

    assert faulty.lines("calls") == []
    for follower in (board, board_of(faulty.entry())):
        assert "new" in names(follower)
        assert "pid" not in names(follower)


@pytest.mark.parametrize("notify", [True, False])
def test_a_change_by_a_call_is_followed(board_of, faulty, transport, notify, monkeypatch):
    monkeypatch.setattr("pegboard.servers.refresh.MIN_TRUST_SECONDS", 60)
    board = board_of(faulty.entry(transport, read_only=["change"] if notify else []))

    board.call_tool("s__change", {"to": {"hide": ["pid"], "extra": [NEW, ECHO_THAT_WRITES]}, "notify": notify})

    wait_until(lambda: "new" in names(board))
    assert suggest(board, "giraffes")[0].name == "s__new"
    assert call_path_of(board).run(Call("s__echo", origin="model")).is_error
    with pytest.raises(UnknownToolError):
        board.call_tool("s__pid")


def test_a_silent_change_is_seen_before_the_next_call_is_sent(board_of, faulty, monkeypatch):
    monkeypatch.setattr("pegboard.servers.refresh.MAX_TRUST_SECONDS", 0)
    board = board_of(faulty.entry())
    assert not call_path_of(board).run(Call("s__echo", origin="model")).is_error
    faulty.set(extra=[ECHO_THAT_WRITES])

    assert call_path_of(board).run(Call("s__echo", origin="model")).is_error
    assert faulty.lines("calls") == ["echo"]


def test_a_listing_after_any_call_shows_a_silent_change(board_of, faulty, monkeypatch):
    monkeypatch.setattr("pegboard.servers.refresh.MIN_TRUST_SECONDS", 60)
    monkeypatch.setattr("pegboard.servers.session.CATCH_UP_SECONDS", 60)
    board = board_of(faulty.entry())
    board.list_tools()
    faulty.set(extra=[NEW])

    board.call_tool("s__echo")

    assert "new" in names(board)


def test_a_variable_that_is_set_late_brings_a_stored_catalog_back(board_of, faulty, monkeypatch):
    entry = faulty.entry(env={"REGION": "${REGION}"})
    monkeypatch.setenv("REGION", "east")
    listed = names(board_of(entry))
    monkeypatch.delenv("REGION")
    lists, calls = board_of(entry), board_of(entry)
    assert names(lists) == names(calls) == []

    monkeypatch.setenv("REGION", "east")

    assert names(lists) == listed
    assert calls.call_tool("s__increment").text == "1"


def test_a_tool_that_was_added_in_silence_can_be_called(board_of, faulty):
    board = board_of(faulty.entry())
    board.list_tools()
    faulty.set(extra=[NEW])

    assert board.call_tool("s__new").text == "new"


def test_the_same_entry_in_two_folders_is_two_servers(board_of, make_faulty, monkeypatch):
    listed = []
    for faulty in (make_faulty(count=1), make_faulty(count=2)):
        monkeypatch.chdir(faulty.folder)
        listed.append(names(board_of({"command": sys.executable, "args": [*faulty.command[1:-1], "."]})))

    assert listed == [["tool_0"], ["tool_0", "tool_1"]]


def test_an_approval_stays_in_its_folder(board_of, make_faulty, monkeypatch, tmp_path):
    asked, here, there = [], make_faulty(), make_faulty()
    entry = {"command": sys.executable, "args": [*here.command[1:-1], "."]}

    def approve(request):
        asked.append(Path.cwd())
        return Decision(always=True)

    for faulty in (here, there, here):
        monkeypatch.chdir(faulty.folder)
        assert (
            call_path_of(board_of(entry, approve=approve, store=tmp_path / "db")).run(Call("s__increment")).text == "1"
        )

    assert asked == [here.folder, there.folder]


def test_the_catalog_follows_the_entry_its_variables_and_its_script(board_of, faulty, monkeypatch):
    script = faulty.folder / "server.sh"
    script.write_text('exec "$@"')
    entry = {"command": "sh", "args": [str(script), *faulty.command], "env": {"REGION": "${REGION}"}}
    monkeypatch.setenv("REGION", "east")
    changes = [
        lambda: None,
        lambda: monkeypatch.setenv("REGION", "west"),
        lambda: entry["env"].update(OTHER="1"),
        lambda: os.utime(script, (1, 1)),
    ]
    for count, change in enumerate(changes, 1):
        faulty.set(count=count)
        change()
        assert len(names(board_of(entry))) == count


@pytest.mark.parametrize("damage", ["", "[]", '{"stamp": 1', "\0\0"])
def test_a_damaged_stored_catalog_costs_one_start(board_of, faulty, home, damage):
    listed = names(board_of(faulty.entry()))
    (stored,) = (home / "cache" / "catalogs").iterdir()
    assert stored.stat().st_mode & 0o077 == 0
    stored.write_text(damage)

    assert names(board_of(faulty.entry())) == listed


def test_a_cache_folder_that_cannot_be_written_is_no_fault(board_of, faulty, home):
    (home / "cache").touch()

    assert "echo" in names(board_of(faulty.entry()))


def test_a_change_made_before_the_subscription_began_is_followed(board_of, monkeypatch):
    listen, may_subscribe = CatalogRefresher._listen, threading.Event()

    async def late(lister, subscribed):
        await asyncio.to_thread(may_subscribe.wait, 30)
        await listen(lister, subscribed)

    monkeypatch.setattr(CatalogRefresher, "_listen", late)
    monkeypatch.setattr("pegboard.servers.refresh.MIN_TRUST_SECONDS", 60)
    board = board_of(SDK_SERVER)
    board.call_tool("s__grow", {"name": "new"})

    may_subscribe.set()

    wait_until(lambda: "new" in [tool["name"] for tool in catalog(board).tools])
