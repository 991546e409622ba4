"""A board whose entries change while it runs."""

import pytest

from pegboard import UnknownToolError
from pegboard.board import Call, ServerDirectory
from pegboard.board.board import call_path_of
from pegboard.config.entries import parse_entries
from pegboard.servers import submit
from support.outside import wait_until
from support.servers import alive, said

pytestmark = pytest.mark.slow


def replace(board, **servers):
    call_path_of(board).registry.sources.replace(parse_entries(servers))


def test_only_changed_servers_restart_for_the_board_and_its_views(board_of, make_faulty):
    kept, changed, removed, added = (make_faulty() for _ in range(4))
    board = board_of({"kept": kept.entry(), "changed": changed.entry(), "removed": removed.entry()})
    views = [board, board.for_user("ann").restrict(deny=["*__pid"])]
    for view in views:
        for name in ("kept", "changed", "removed"):
            view.call_tool(f"{name}__increment")

    replace(board, kept=kept.entry(), changed=changed.entry(env={"TOKEN": "new"}), added=added.entry())

    wait_until(lambda: not any(map(alive, changed.pids + removed.pids)))
    for view in views:
        assert {tool.server for tool in view.list_tools()} == {"kept", "changed", "added"}
        assert [view.call_tool(f"{name}__increment").text for name in ("kept", "changed")] == ["2", "1"]
        assert view.call_tool("changed__whoami").text == "new"
        with pytest.raises(UnknownToolError):
            view.call_tool("removed__increment")


def test_rules_timeouts_and_limits_change_with_no_restart(board_of, faulty):
    board = board_of(faulty.entry())
    board.call_tool("s__increment")

    replace(board, s=faulty.entry(deny=["echo"], allow=["increment"], rate_limit="1/hour"))
    assert "s__echo" not in [tool.name for tool in board.list_tools()]
    assert call_path_of(board).run(Call("s__increment", origin="model")).text == "2"
    assert "rate_limit" in board.call_tool("s__increment").text

    replace(board, s=faulty.entry(timeout_seconds=0.1))
    assert "is 0.1" in board.call_tool("s__read", {"until": "never"}).text
    assert len(faulty.pids) == 1


def test_a_call_in_flight_finishes_and_one_in_line_goes_to_the_new_server(board_of, faulty, threads):
    board = board_of(faulty.entry())
    running = threads.submit(board.call_tool, "s__write", {"until": "go", "then": "begun"})
    wait_until((faulty.folder / "begun").exists)
    waiting = threads.submit(board.call_tool, "s__increment")
    wait_until(lambda: ServerDirectory(board).server("s").busy == 2)

    replace(board, s=faulty.entry(env={"TOKEN": "new"}))
    assert board.call_tool("s__increment").text == "1"
    faulty.touch("go")

    assert (running.result().text, waiting.result().text) == ("written", "2")
    wait_until(lambda: not alive(faulty.pids[0]))
    assert len(faulty.pids) == 2


def test_a_write_in_line_obeys_a_new_deny(board_of, faulty, threads):
    board = board_of(faulty.entry())
    threads.submit(board.call_tool, "s__write", {"until": "go", "then": "begun"})
    wait_until((faulty.folder / "begun").exists)
    waiting = threads.submit(call_path_of(board).run, Call("s__increment", origin="host"))
    wait_until(lambda: ServerDirectory(board).server("s").busy == 2)

    replace(board, s=faulty.entry(deny=["increment"]))
    faulty.touch("go")

    assert waiting.result().is_error
    assert faulty.lines("calls") == ["write"]


@pytest.mark.parametrize("gone", [False, True])
def test_a_yes_does_not_carry_over_to_the_server_that_took_the_place(board_of, make_faulty, gone):
    old, new, asked = make_faulty(), make_faulty(), []

    def approve(request):
        asked.append(request)
        if len(asked) == 1:
            replace(board, **({} if gone else {"s": new.entry()}))
            board.list_tools()
        return len(asked) == 1

    board = board_of(old.entry(), approve=approve)

    assert call_path_of(board).run(Call("s__increment", origin="model")).is_error
    assert len(asked) == (1 if gone else 2)
    assert old.lines("calls") == new.lines("calls") == []


@pytest.mark.parametrize("wait", [lambda board: board.call_tool("s__increment").text, lambda board: board.list_tools()])
def test_whoever_waits_for_a_hung_start_gets_the_mended_server(board_of, make_faulty, threads, wait):
    hung, mended = make_faulty(slow=True), make_faulty()
    board = board_of(hung.entry())
    waiting = threads.submit(wait, board)
    wait_until(lambda: hung.pids)

    replace(board, s=mended.entry())

    assert waiting.result(30) == wait(board_of(mended.entry()))
    assert not alive(hung.pids[0])


def test_the_new_process_starts_after_the_idle_old_one_has_ended(board_of, make_faulty):
    faulty = make_faulty(stubborn=True)
    board = board_of(faulty.entry())
    old = int(said(board.call_tool("s__pid")))

    replace(board, s=faulty.entry(env={"TOKEN": "new"}))
    board.call_tool("s__echo")

    assert not alive(old)
    faulty.set()


def test_closing_the_board_ends_a_replaced_server_that_is_still_busy(board_of, faulty, threads):
    board = board_of(faulty.entry())
    running = threads.submit(board.call_tool, "s__write", {"until": "never", "then": "begun"})
    wait_until((faulty.folder / "begun").exists)
    replace(board)

    board.close()

    assert not alive(faulty.pids[0])
    assert "outcome is unknown" in running.result().text


def test_a_retry_does_not_wait_for_the_back_off(board_of, make_faulty, monkeypatch):
    monkeypatch.setattr("pegboard.servers.supervisor.FIRST_BACK_OFF_SECONDS", 30)
    faulty = make_faulty(crash="No.")
    board = board_of(faulty.entry())
    assert board.list_tools() == []
    faulty.set()

    assert submit(ServerDirectory(board).server("s").retry()).result().tools
