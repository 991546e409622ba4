"""A new user begins from the catalog as it was first listed, and starts only what they call."""

import pytest

from pegboard.board import ServerDirectory
from pegboard.config.entries import parse_entries
from pegboard.servers import login
from pegboard.servers.source import EntrySource
from support.issuer import Issuer, browse
from support.outside import wait_until

pytestmark = pytest.mark.slow

ANNS = {"name": "anns_own", "inputSchema": {"type": "object"}}


def names(board):
    return [tool.remote_name for tool in board.list_tools()]


def test_a_new_user_starts_only_the_server_that_they_call(board_of, make_faulty):
    a, b = make_faulty(), make_faulty()
    servers = {"a": a.entry(), "b": b.entry()}
    board = board_of(servers)
    listed = board.for_user("ann").list_tools()

    for user in (board.for_user("bob"), board_of(servers).for_user("cat", {"UNUSED": "x"})):
        assert user.list_tools() == listed
        assert user.call_tool("b__increment").text == "1"

    assert (len(a.pids), len(b.pids)) == (1, 3)


def test_fifty_users_at_once_share_one_start(board_of, make_faulty, threads):
    faulty = make_faulty(slow=True)
    board = board_of(faulty.entry())
    users = [board.for_user(f"user{number}") for number in range(50)]
    listings = [threads.submit(names, user) for user in users]
    wait_until(lambda: sum(ServerDirectory(user).server("s").starting for user in users) == 16)

    faulty.touch("go")

    assert all("echo" in listing.result() for listing in listings)
    assert len(faulty.pids) == 1


def test_what_a_users_call_changed_reaches_no_new_user_even_after_restarts(board_of, faulty):
    board = board_of(faulty.entry())
    ann = board.for_user("ann")
    ann.call_tool("s__change", {"to": {"extra": [ANNS], "hide": ["echo"]}, "notify": True})
    wait_until(lambda: "anns_own" in names(ann))
    board.close()
    later = board_of(faulty.entry())

    for number, each in enumerate([board, later]):
        each.for_user("ann").call_tool("s__anns_own")
        shown = names(each.for_user(f"new{number}"))
        assert "echo" in shown
        assert "anns_own" not in shown


def test_new_users_get_an_upgraded_servers_tools_once_anyone_has_started_it(board_of, faulty):
    names(board_of(faulty.entry()).for_user("ann"))
    faulty.set(count=2)
    board = board_of(faulty.entry())

    board.for_user("ann").call_tool("s__tool_0")

    assert names(board.for_user("bob")) == ["tool_0", "tool_1"]
    assert len(faulty.pids) == 2


def test_each_user_is_told_why_the_server_fails(board_of, make_faulty, threads):
    board = board_of(make_faulty(crash="No disk.").entry())
    users = [board.for_user(name) for name in "abc"]

    assert list(threads.map(names, users)) == [[], [], []]
    assert all("No disk." in user.status()["s"].error for user in users)


def test_what_a_logged_in_user_lists_is_lent_to_no_one(board_of):
    with Issuer() as issuer:
        entry = {"url": issuer.url}
        login(parse_entries({"s": entry})["s"], "ann", open_url=browse)
        board = board_of(entry)

        assert names(board.for_user("ann")) == ["admin", "token"]
        assert names(board.for_user("bob")) == names(board_of(entry).for_user("cat")) == []
        issuer.shutdown()


def test_a_logged_in_user_lists_for_themselves(board_of, faulty, monkeypatch):
    async def only_ann(source):
        return source.user == "ann"

    # This server needs no login, like one that only shows more to those who have one.
    monkeypatch.setattr(EntrySource, "may_have_login", True)
    monkeypatch.setattr(EntrySource, "has_login", only_ann)
    board = board_of(faulty.entry("http"))
    public = names(board.for_user("bob"))
    faulty.set(extra=[ANNS])

    assert "anns_own" in names(board.for_user("ann"))
    assert names(board.for_user("cat")) == public
    assert len(faulty.lines("sessions")) == 2
