"""Scripts in a forked process.

Monty's threads start once for a process, and a fork has none of them. So the fork of a process that has run a script
hands each of its own to a new interpreter, and answers that interpreter's tool calls.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING

from pegboard.board import cancellation, run_code
from pegboard.errors import ArgumentError, UnknownToolError
from pegboard.tools import Json, Tool, ToolResult

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

CallTool = Callable[[str, Json], ToolResult]

_first_process: int | None = None


def run_script(code: str, tools: Mapping[str, Tool], call: CallTool) -> ToolResult:
    """Run a script in this process, or in a new interpreter if this is a fork of one that has run scripts."""
    global _first_process
    _first_process = _first_process or os.getpid()
    return (run_code.run_script if _first_process == os.getpid() else _run_in_new_interpreter)(code, tools, call)


def _run_in_new_interpreter(code: str, tools: Mapping[str, Tool], call: CallTool) -> ToolResult:
    from multiprocessing.connection import Pipe

    (ours, theirs), sending = Pipe(), threading.Lock()

    def answer(number: int, name: str, arguments: Json) -> None:
        try:
            result = call(name, arguments)
        except (ArgumentError, UnknownToolError) as mistake:
            result = ToolResult.error(str(mistake))
        except BaseException as error:
            failures.append(error)
            process.kill()
            return
        with sending, suppress(OSError):  # The script has ended without it.
            ours.send((number, result))

    with theirs:
        start = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import _serve; _serve(int(sys.argv[1]))"
        command = [sys.executable, "-c", start, str(theirs.fileno()), *sys.path]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])
    threads = ThreadPoolExecutor(run_code.LIMITS.calls_at_once, "pegboard-script")
    failures: list[BaseException] = []
    with ours, process, cancellation.on_cancel(process.kill):
        try:
            ours.send((code, {name: replace(tool) for name, tool in tools.items()}))  # Without what they cache.
            while not isinstance(message := ours.recv(), ToolResult):
                threads.submit(copy_context().run, answer, *message)
            return message
        except (EOFError, OSError):
            cancellation.check()
            if failures:
                raise failures[0] from None
            return ToolResult.error("The script's process ended before the script did.")
        finally:
            process.kill()
            threads.shutdown(wait=False, cancel_futures=True)


def _serve(descriptor: int) -> None:
    """In the new interpreter: run one script."""
    from multiprocessing.connection import Connection

    connection, sending, numbers = Connection(descriptor), threading.Lock(), count()
    waiting: dict[int, Future[ToolResult]] = {}

    def call(name: str, arguments: Json) -> ToolResult:
        with sending:
            result = waiting[number := next(numbers)] = Future[ToolResult]()
            connection.send((number, name, arguments))
        return result.result()

    code, tools = connection.recv()
    threading.Thread(target=_receive, args=[connection, waiting], daemon=True).start()
    result = run_code.run_script(code, tools, call)
    with sending:
        connection.send(result)


def _receive(connection: "Connection", waiting: dict[int, Future[ToolResult]]) -> None:
    with suppress(EOFError, OSError):
        while True:
            number, result = connection.recv()
            waiting.pop(number).set_result(result)
    os._exit(1)  # Whoever asked has gone.
