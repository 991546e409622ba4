"""Starting, sharing and ending connections, and the processes behind them."""

import asyncio
import gc
import io
import json
import signal
import subprocess
import sys
import textwrap
import threading

import psutil
import pytest

from pegboard import Board, create_agent
from pegboard.board.board import call_path_of
from pegboard.testing import ScriptedModel, call, say
from support.outside import wait_until
from support.search import offer_of
from support.servers import alive, said

pytestmark = pytest.mark.slow


def run_python(code, *arguments, **options):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(json.dumps, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options)


def test_one_connection_serves_every_call(board_of, faulty, transport):
    board = board_of(faulty.entry(transport))
    assert board.status()["s"].state == "idle"

    assert [board.call_tool("s__increment").text for _ in range(2)] == ["1", "2"]
    assert board.status()["s"].state == "ready"
    assert len(faulty.pids) == 1


@pytest.mark.anyio
async def test_one_task_opens_a_board_and_another_closes_it(board_of, faulty):
    board = board_of(faulty.entry())

    assert (await asyncio.create_task(board.acall_tool("s__increment"))).text == "1"
    await asyncio.create_task(board.__aexit__(None, None, None))

    assert not alive(faulty.pids[0])


def test_racing_first_calls_start_one_process_and_reads_overlap(board_of, faulty, threads):
    board = board_of(faulty.entry())

    # Each read ends only once the other has begun.
    calls = [threads.submit(board.call_tool, "s__read", {"until": a, "then": b}) for a, b in ("xy", "yx")]

    assert [call.result().text for call in calls] == ["read", "read"]
    assert len(faulty.pids) == 1


def test_every_kind_of_caller_shares_one_connection(board_of, faulty, threads, monkeypatch):
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    board = board_of(faulty.entry())

    async def sync_inside_a_loop():
        return board.call_tool("s__increment")

    results = [
        board.call_tool("s__increment"),
        threads.submit(board.call_tool, "s__increment").result(),
        asyncio.run(sync_inside_a_loop()),
        asyncio.run(board.acall_tool("s__increment")),
        asyncio.run(board.acall_tool("s__increment")),
    ]

    assert [result.text for result in results] == ["1", "2", "3", "4", "5"]


@pytest.mark.anyio
async def test_a_call_leaves_the_callers_loop_free(board_of, make_faulty):
    faulty = make_faulty(slow=True)
    call = asyncio.create_task(board_of(faulty.entry()).acall_tool("s__read", {"until": "end", "then": "begun"}))

    for sign, signal_ in (("starts", "go"), ("begun", "end")):
        while not (faulty.folder / sign).exists():
            await asyncio.sleep(0.01)
        faulty.touch(signal_)

    assert (await call).text == "read"


@pytest.mark.anyio
async def test_writes_run_one_at_a_time_in_order(board_of, faulty):
    board, words = board_of(faulty.entry()), list("abcdef")
    await board.alist_tools()

    await asyncio.gather(*(board.acall_tool("s__edit", {"word": word}) for word in words))

    assert faulty.lines("document") == words


def test_writes_overlap_where_the_entry_says_parallel(board_of, faulty, threads):
    board = board_of(faulty.entry(parallel=True))

    calls = [threads.submit(board.call_tool, "s__write", {"until": a, "then": b}) for a, b in ("xy", "yx")]

    assert [call.result().text for call in calls] == ["written", "written"]


def test_a_slow_server_holds_up_no_other_and_becomes_usable(board_of, make_faulty, threads, monkeypatch):
    # A start that outlasts the SDK's first probe takes another path through the handshake.
    monkeypatch.setattr("mcp.client.session.DISCOVER_TIMEOUT_SECONDS", 0.01)
    slow, quick = make_faulty(slow=True), make_faulty()
    board = board_of({"slow": slow.entry(), "quick": quick.entry()})
    listing = threads.submit(board.list_tools)
    wait_until(lambda: slow.pids)

    assert board.call_tool("quick__echo", {"text": "hi"}).text == "hi"
    slow.touch("go")

    assert {tool.server for tool in listing.result()} == {"slow", "quick"}
    assert board.call_tool("slow__increment").text == "1"


def test_a_run_goes_on_without_a_slow_server_until_the_model_asks_for_it(board_of, make_faulty, monkeypatch):
    monkeypatch.setattr("pegboard.servers.parallel_start.SLOW_START_SECONDS", 0.05)
    slow, quick = make_faulty(slow=True, extra=[{"name": "rare"}]), make_faulty()
    board = board_of({"slow": slow.entry(), "quick": quick.entry()}, allow=["rare"])

    def wait_for_it(_):
        threading.Timer(0.2, slow.touch, ["go"]).start()
        return call("search_tools", query="slow rare")

    model = ScriptedModel([call("quick__echo", text="hi"), wait_for_it, call("slow__rare"), say("Done.")])
    messages = create_agent(model, board).invoke({"messages": ["Go."]})["messages"]

    first, last = model.requests[0], model.requests[-1]
    assert {"quick__echo", "search_tools"} <= set(first.tool_names)
    assert "not known yet: slow." in first.messages[0].text
    assert [messages[2].text, messages[6].text] == ["hi", "rare"]
    assert "slow__rare" in messages[4].text
    assert "slow__rare" in last.tool_names
    assert "still starting" not in last.messages[0].text


def test_a_run_waits_for_its_only_server(board_of, make_faulty, monkeypatch):
    monkeypatch.setattr("pegboard.servers.parallel_start.SLOW_START_SECONDS", 0)

    assert "s__echo" in [tool.name for tool in offer_of(board_of(make_faulty().entry(), toolkits=["math"])).tools]


def test_a_bare_name_waits_for_a_slow_server_only_if_no_other_has_it(board_of, make_faulty, monkeypatch):
    monkeypatch.setattr("pegboard.servers.parallel_start.SLOW_START_SECONDS", 0.05)
    slow, quick = make_faulty(slow=True, extra=[{"name": "rare"}]), make_faulty()
    board = board_of({"slow": slow.entry(), "quick": quick.entry()})

    assert board.call_tool("echo", {"text": "hi"}).text == "hi"
    threading.Timer(0.2, slow.touch, ["go"]).start()
    assert board.call_tool("rare").text == "rare"


def test_a_server_that_never_comes_up_holds_up_one_listing_only(board_of, make_faulty, monkeypatch):
    monkeypatch.setattr("pegboard.servers.parallel_start.SLOW_START_SECONDS", 0.05)
    monkeypatch.setattr("pegboard.servers.supervisor.FIRST_BACK_OFF_SECONDS", 0)
    hung = make_faulty(slow=True)
    board = board_of(hung.entry(startup_timeout_seconds=0.1))
    assert board.list_tools() == []
    call_path_of(board).registry.server("s").source.startup_timeout = 600

    assert board.list_tools() == board.list_tools() == []

    assert "`startup_timeout_seconds` of 0.1" in board.status()["s"].error
    hung.touch("go")
    wait_until(board.list_tools)


def test_closing_ends_calls_under_way_and_starts_nothing_for_those_in_line(board_of, faulty, threads):
    board = board_of(faulty.entry())
    running = threads.submit(board.call_tool, "s__write", {"until": "never", "then": "begun"})
    wait_until((faulty.folder / "begun").exists)
    waiting = threads.submit(board.call_tool, "s__increment")
    wait_until(lambda: call_path_of(board).registry.server("s").busy == 2)

    board.close()

    assert "outcome is unknown" in running.result().text
    assert "before the call was sent" in waiting.result().text
    assert [alive(pid) for pid in faulty.pids] == [False]
    assert board.call_tool("s__increment").text == "1"


def test_closing_during_a_start_leaves_no_process(board_of, make_faulty, threads):
    faulty = make_faulty(slow=True)
    board = board_of(faulty.entry())
    call = threads.submit(board.call_tool, "s__echo")
    wait_until(lambda: faulty.pids)

    board.close()

    assert "was closed" in call.result().text
    assert [alive(pid) for pid in faulty.pids] == [False]


def test_closing_ends_an_http_session(board_of, faulty):
    with board_of(faulty.entry("http")) as board:
        board.list_tools()

    assert faulty.lines("goodbyes") == faulty.lines("sessions") != []


def test_a_dropped_board_ends_its_servers(faulty):
    assert Board({"s": faulty.entry()}).call_tool("s__increment").text == "1"

    wait_until(lambda: gc.collect() is None or not alive(faulty.pids[0]))


@pytest.fixture(params=["", "timeout 600"], ids=["shell", "group of its own"])
def wrapped(request):
    if request.param and sys.platform != "linux":
        pytest.skip("Only Linux shows which processes are in a session.")
    return lambda faulty: {"command": "sh", "args": ["-c", f'{request.param} "$@"; true', "sh", *faulty.command]}


def test_closing_ends_a_stubborn_child_under_a_wrapper(board_of, make_faulty, wrapped):
    faulty, before = make_faulty(stubborn=True), set(psutil.Process().children(recursive=True))
    board = board_of(wrapped(faulty))
    said(board.call_tool("s__echo"))

    board.close()

    assert not alive(faulty.pids[0])
    assert set(psutil.Process().children(recursive=True)) <= before


@pytest.mark.parametrize("ending", [None, signal.SIGTERM, signal.SIGKILL], ids=["exit", "SIGTERM", "SIGKILL"])
def test_no_process_outlives_the_program(make_faulty, wrapped, ending):
    faulty = make_faulty(stubborn=True)
    code = """
        import json, sys, pegboard
        board = pegboard.Board({"s": json.loads(sys.argv[1])})
        print(board.call_tool("s__increment").text, flush=True)
        sys.stdin.read()
    """
    with run_python(code, wrapped(faulty)) as program:
        assert program.stdout.readline() == "1\n"
        family = [child.pid for child in psutil.Process(program.pid).children(recursive=True)]
        if ending:
            program.send_signal(ending)

    assert faulty.pids[0] in family
    wait_until(lambda: not any(map(alive, family)), seconds=20 if ending else 0)


def test_a_forked_worker_gets_connections_of_its_own(faulty):
    code = """
        import json, os, sys, pegboard
        from pegboard.board.board import call_path_of
        board = pegboard.Board({"s": json.loads(sys.argv[1])}, toolkits=["text"])
        def count():
            print(board.call_tool("s__increment").text, call_path_of(board).registry.server("text").state, flush=True)
        board.list_tools()
        count()
        if os.fork() == 0:
            count()
            sys.exit()
        os.wait()
        count()
    """
    with run_python(code, faulty.entry()) as program:
        assert program.stdout.read().splitlines() == ["1 ready", "1 idle", "2 ready"]


def test_the_child_starts_before_the_sdk_is_imported_and_a_stored_catalog_needs_neither(faulty):
    code = """
        import json, sys, pegboard
        sys.addaudithook(lambda event, _: event == "subprocess.Popen" and print("spawn", "mcp" in sys.modules))
        print(len(pegboard.Board({"s": json.loads(sys.argv[1])}).list_tools()) > 9, "mcp" in sys.modules)
    """
    with run_python(code, faulty.entry()) as first:
        assert set(first.stdout.read().splitlines()) == {"spawn False", "True True"}
    with run_python(code, faulty.entry()) as second:
        assert second.stdout.read() == "True False\n"
