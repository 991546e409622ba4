"""What a board shares with the rest of its process: threads, forks, and a store that changes."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from langchain_core.tools import BaseTool

from pegboard import Board, Decision
from pegboard.board import Call
from pegboard.board.board import call_path_of
from pegboard.board.sync_async import run_sync
from pegboard.tools.result import RESULT_ID
from support.notes_server import entry

pytestmark = pytest.mark.slow


def test_results_approvals_and_doubts_outlast_the_move_from_memory(notes):
    def large() -> str:
        return "word " * 5000

    def make(**options):
        return Board({"notes": entry(notes)}, max_result_tokens=100, **options)

    with make(approve=lambda _: Decision(always=True)) as board:
        board.add_tool(large, read_only=True)
        read = Call("read_result", {"id": RESULT_ID.search(call_path_of(board).run(Call("large")).text)[0]})
        write = partial(Call, "notes__append_and_die", thread="t")
        call_path_of(board).run(write({"line": "x"}))

        store = board.durable_store()

        assert "word word" in call_path_of(board).run(read).text
    with make(store=store.url) as later:
        assert "word word" in call_path_of(later).run(read).text
        assert run_sync(partial(call_path_of(later).preview, write({"line": "x"}))).repeat
        assert run_sync(partial(call_path_of(later).preview, write({"line": "y"}))) is None


@pytest.mark.parametrize("waiting_in", ["approve", "function", "langchain"])
def test_users_who_wait_hold_up_neither_the_board_nor_the_default_executor(waiting_in, notes):
    users, release = 40, threading.Event()
    waiting = []

    def wait(request=None) -> bool:
        waiting.append(True)
        return not release.wait(60)

    class Waits(BaseTool):
        name: str = "langchain"
        description: str = "Wait."

        def _run(self) -> bool:
            return wait()

    async def main(board):
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2))
        call = Call("notes__append_and_die", {"line": "x"}) if waiting_in == "approve" else Call(waiting_in)
        calls = asyncio.gather(*(call_path_of(board).arun(call) for _ in range(users)))
        try:
            async with asyncio.timeout(30):
                while len(waiting) < users:
                    await asyncio.sleep(0.01)
                return await asyncio.to_thread(str, "free"), (await board.acall_tool("hello")).text
        finally:
            release.set()
            await calls

    with Board({"notes": entry(notes)}, approve=wait) as board:
        board.add_tool(wait, "function")
        board.add_tool(Waits())
        board.add_tool(lambda: "hi", "hello")
        assert asyncio.run(main(board)) == ("free", "hi")


FORKS = """
import asyncio, os
from pegboard import Board
from pegboard.board import Call
from pegboard.board.board import call_path_of

board = Board(run_code=True)
board.add_tool(lambda n: [n, os.getpid()], "pid", read_only=True)

def check():
    code = "import asyncio\\nawait asyncio.gather(pid(1), pid(2))"
    for run in (call_path_of(board).run, lambda call: asyncio.run(call_path_of(board).arun(call))):
        assert run(Call("run_code", {"code": code})).text == str([[1, os.getpid()], [2, os.getpid()]])
    assert "pid failed" in call_path_of(board).run(Call("run_code", {"code": "pid()"})).text

check()
if not os.fork():
    check()
    os._exit(0)
assert os.wait()[1] == 0
check()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
def test_a_script_runs_in_the_fork_of_a_process_that_has_run_one():
    subprocess.run([sys.executable, "-c", FORKS], check=True, timeout=120)
