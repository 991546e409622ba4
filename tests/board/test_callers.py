"""The user's own code runs in the caller's context, whoever the caller is."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import pytest

from pegboard import Board
from pegboard.board import Call
from pegboard.board.board import call_path_of
from support.notes_server import entry

who = ContextVar("who")


@pytest.fixture
def board():
    board = Board(run_code=True)

    @board.tool(read_only=True)
    def plain() -> list:
        return [who.get(), threading.get_ident()]

    @board.tool(read_only=True)
    async def awaited() -> list:
        return [who.get(), id(asyncio.get_running_loop())]

    return board


def test_a_sync_caller_runs_functions_on_its_own_thread_and_async_ones_on_one_lasting_loop(board):
    who.set("ann")

    assert board.call_tool("plain").data == ["ann", threading.get_ident()]
    first, second = board.call_tool("awaited").data, board.call_tool("awaited").data
    assert first == second and first[0] == "ann"


@pytest.mark.anyio
async def test_an_async_caller_runs_async_functions_on_its_loop_and_is_never_blocked(board):
    who.set("bob")
    loop = id(asyncio.get_running_loop())

    assert (await board.acall_tool("awaited")).data == ["bob", loop]
    assert str(loop) in (await call_path_of(board).arun(Call("run_code", {"code": "awaited()"}))).text
    name, thread = (await board.acall_tool("plain")).data
    assert name == "bob" and thread != threading.get_ident()


def test_scripts_do_not_take_the_threads_that_their_own_calls_need(board):
    async def run():
        who.set("bob")
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        return await asyncio.gather(
            *(call_path_of(board).arun(Call("run_code", {"code": "plain()[0]"})) for _ in range(2))
        )

    assert [result.text for result in asyncio.run(run())] == ["bob", "bob"]


def test_an_async_function_may_call_the_board_s_sync_methods(board):
    who.set("ann")

    @board.tool
    async def outer() -> str:
        return board.call_tool("awaited").data[0]

    assert board.call_tool("outer").text == "ann"


@pytest.mark.anyio
async def test_cancellation_passes_through(board):
    started = asyncio.Event()

    @board.tool
    async def wait() -> None:
        started.set()
        await asyncio.Event().wait()

    task = asyncio.create_task(board.acall_tool("wait"))
    await started.wait()
    task.cancel()

    with pytest.raises(asyncio.CancelledError):
        await task


def test_progress_reaches_the_caller_s_thread_in_order(make_board, notes):
    seen = []

    make_board({"notes": entry(notes)}).call_tool(
        "count", {"to": 3}, on_progress=lambda done, total, _: seen.append((done, total, threading.get_ident()))
    )

    assert seen == [(number, 3, threading.get_ident()) for number in (1, 2, 3)]
