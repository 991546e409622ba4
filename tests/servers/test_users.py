"""One board for many users: who shares what, and which connections stay open."""

import asyncio
import time

import pytest

from pegboard import Board, ConfigError
from pegboard.board import ServerDirectory
from pegboard.board.board import call_path_of
from pegboard.servers import submit
from support.outside import wait_until
from support.servers import alive, said

pytestmark = pytest.mark.slow


AS_USER = {"env": {"TOKEN": "${user:NAME}"}}


@pytest.mark.anyio
async def test_overlapping_users_are_each_themselves(board_of, faulty, transport):
    keys = AS_USER if transport == "stdio" else {"headers": {"Authorization": "Bearer ${user:NAME}"}}
    board = board_of(faulty.entry(transport, **keys))
    people = ["ann", "bob"] * 10

    def view(name):
        return board.for_user(name, {"NAME": name})

    results = await asyncio.gather(*(view(name).acall_tool("s__whoami") for name in people))

    assert [result.text for result in results] == people
    assert [(await view(name).acall_tool("s__increment")).text for name in people[:3]] == ["1", "1", "2"]


def test_users_share_no_catalog_of_an_entry_with_their_variables(board_of, faulty):
    entry = faulty.entry(env={"TOKEN": "${user:NAME:-nobody}"})
    for board in (board_of(entry), board_of(entry)):
        for count, user in enumerate([board.for_user("ann"), board.for_user("bob"), board], 1):
            faulty.set(count=count)
            assert len(user.list_tools()) == count

    assert len(faulty.pids) == 3


def test_a_missing_user_variable_is_an_error(board_of, faulty):
    board = board_of(faulty.entry(**AS_USER))
    said(board.for_user("ann", {"NAME": "ann"}).call_tool("s__whoami"))

    for view in (board, board.for_user("ann"), board.for_user("bob", {"OTHER": "x"})):
        result = view.call_tool("s__whoami")
        assert result.is_error
        assert "user:NAME" in result.text


def test_only_variables_that_the_entry_uses_change_a_users_connection(board_of, faulty):
    board = board_of(faulty.entry(**AS_USER))
    variables = [{"NAME": "a"}, {"NAME": "a", "REQUEST": "2"}, {"NAME": "b"}]

    assert [board.for_user("ann", each).call_tool("s__increment").text for each in variables] == ["1", "2", "1"]


def test_a_shared_server_has_one_connection(board_of, faulty):
    board = board_of(faulty.entry(shared=True))

    assert [board.for_user(name).call_tool("s__increment").text for name in "abc"] == ["1", "2", "3"]


@pytest.mark.anyio
async def test_the_question_of_a_call_that_one_user_gave_up_reaches_no_other(board_of, faulty):
    asked = []
    board = board_of(faulty.entry(shared=True), on_question=asked.append)
    anns = asyncio.create_task(board.for_user("ann").acall_tool("s__question", {"until": "bob", "then": "answer"}))
    await asyncio.to_thread(wait_until, lambda: faulty.lines("calls"))
    anns.cancel()
    await asyncio.to_thread(wait_until, lambda: faulty.lines("cancelled"))

    said(await board.for_user("bob").acall_tool("s__read", {"then": "bob", "until": "answer"}))

    assert asked == []


def test_users_who_come_and_go_stay_under_the_cap(board_of, faulty, monkeypatch):
    monkeypatch.setattr("pegboard.servers.pool.MAX_REMEMBERED", 150)
    board = board_of(faulty.entry("http"))

    for number in range(200):
        assert board.for_user(f"user{number}").call_tool("s__echo", {"text": "hi"}).text == "hi"

    assert len(faulty.lines("sessions")) - len(faulty.lines("goodbyes")) == 64
    assert len(call_path_of(board).registry.sources.pool._servers) == 150


def test_at_the_cap_busy_connections_stay_and_newcomers_wait(board_of, faulty, threads, monkeypatch):
    monkeypatch.setenv("PEGBOARD_MAX_CONNECTIONS", "2")
    board = board_of(faulty.entry())

    calls = [threads.submit(board.for_user(name).call_tool, "s__write", {"until": "go"}) for name in "abcdef"]
    wait_until(lambda: len(faulty.lines("calls")) == 2)
    assert sum(map(alive, faulty.pids)) == 2
    faulty.touch("go")

    assert [call.result().text for call in calls] == ["written"] * 6
    assert sum(map(alive, faulty.pids)) <= 2


def test_at_the_cap_a_connection_without_state_goes_first_and_a_loss_is_told(board_of, faulty, monkeypatch):
    monkeypatch.setenv("PEGBOARD_MAX_CONNECTIONS", "2")
    board = board_of(faulty.entry())
    ann, bob, cat = map(board.for_user, ["ann", "bob", "cat"])
    ann.call_tool("s__increment")
    submit(ServerDirectory(bob).server("s").start()).result()

    cat.call_tool("s__increment")
    assert ann.call_tool("s__increment").text == "2"

    bob.call_tool("s__increment")
    assert "was lost" in cat.call_tool("s__increment").text


def test_idle_connections_close_but_the_boards_own_state_is_kept(board_of, make_faulty, monkeypatch):
    monkeypatch.setenv("PEGBOARD_IDLE_SECONDS", "0.1")
    used, listed = make_faulty(), make_faulty()
    board = board_of({"used": used.entry(), "listed": listed.entry()})
    board.call_tool("used__increment")
    board.list_tools()
    board.for_user("ann").call_tool("used__increment")
    last_call = time.monotonic()

    wait_until(lambda: not alive(listed.pids[0]))
    wait_until(lambda: not alive(used.pids[-1]))

    assert time.monotonic() - last_call > 1
    assert board.status()["listed"].state == "idle"
    assert board.call_tool("used__increment").text == "2"
    assert board.call_tool("listed__increment").text == "1"


def test_a_bad_cap_names_its_variable(monkeypatch):
    monkeypatch.setenv("PEGBOARD_MAX_CONNECTIONS", "many")

    with pytest.raises(ConfigError, match="PEGBOARD_MAX_CONNECTIONS is 'many'"):
        Board()
