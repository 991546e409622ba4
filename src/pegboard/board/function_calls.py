"""Running one of the user's functions: its hidden parameters, its time limit, and what it returns or raises."""

import asyncio
import inspect
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import Any

from pegboard import tracing
from pegboard.board import cancellation
from pegboard.board.call import COMMAND, Call
from pegboard.board.execution import is_interrupt
from pegboard.board.sync_async import Caller
from pegboard.errors import ArgumentError
from pegboard.redaction.secrets import get_logger
from pegboard.servers import Reply
from pegboard.servers.server import UNKNOWN
from pegboard.tools import Json, ToolContext, ToolResult
from pegboard.tools.context import Supplied
from pegboard.tools.functions import Function
from pegboard.tools.result import to_result

log = get_logger(__name__)


class _OutOfTime(TimeoutError):
    """The function's `timeout_seconds` have passed. A `TimeoutError` of the function's own is an ordinary failure."""


async def run_function(function: Function, arguments: Json, call: Call, user: str | None, caller: Caller) -> Reply:
    """Run a function. An exception becomes an error result, unless it is LangGraph's own."""
    tool, graph = function.tool, None if call.origin == "script" else call.graph
    implementation = (function.acall or function.call) if caller.is_async else (function.call or function.acall)
    assert implementation is not None
    context = ToolContext(user, call.thread_id, call.id, call.context)
    run: Callable[[], Any] = partial(implementation, arguments, Supplied(context, call.runtime))
    if function.timeout_seconds is not None:
        run = partial(_within, function.timeout_seconds, run)
    try:
        value = await caller.invoke(run)
        if not _is_command(value):
            return Reply(_result_of(value), "answered")
        if graph is None:
            said = f"{tool.name} ran, and returned a Command, which only a graph can apply."
            return Reply(ToolResult.error(said), "answered")
        return Reply(graph.take_command(value), "answered")
    except Exception as error:
        if is_interrupt(error):
            raise
        log.debug("%s raised", tool.name, exc_info=True)
        if isinstance(error, _OutOfTime) and not tool.read_only:
            return Reply(ToolResult.error(f"{tool.name} {error}.\n{UNKNOWN}"), "unknown")
        return Reply(_failed(tool.name, error, call), "answered")


def _failed(name: str, error: Exception, call: Call) -> ToolResult:
    if call.graph is None or isinstance(error, ArgumentError):
        return failure(name, error)
    if call.origin != "script":
        return call.graph.take_error(error)
    if not call.graph.handles_errors_of(name):
        return failure(name, error)
    # A script's calls pass no middleware, and the model reads what the script raises.
    tracing.note("exception", type=type(error).__name__, message=str(error))
    return ToolResult.error(f"{name} failed. Call it outside a script to learn more.")


def failure(name: str, error: Exception) -> ToolResult:
    """What a model is told of a function's exception."""
    said = str(error) if isinstance(error, _OutOfTime) else f"{type(error).__name__}: {error}"
    return ToolResult.error(f"{name} failed: {said}")


def _result_of(value: object) -> ToolResult:
    result = to_result(value)
    # The function may be passing on a server's result, and a server must not be able to steer a graph.
    return replace(result, meta=None) if result.meta and COMMAND in result.meta else result


def _is_command(value: object) -> bool:
    types = sys.modules.get("langgraph.types")
    return types is not None and isinstance(value, types.Command)


async def _within(seconds: float, run: Callable[[], Any]) -> Any:
    """Await a function, sync or async, and raise `_OutOfTime` if it takes too long."""
    stop, limit = cancellation.Stop(), asyncio.timeout(seconds)
    try:
        with cancellation.obeying(stop):
            async with limit:
                value = run() if inspect.iscoroutinefunction(run) else await asyncio.wrap_future(_on_new_thread(run))
                return await value if inspect.isawaitable(value) else value
    except TimeoutError:
        if not limit.expired():
            raise
        stop.set()  # A sync function cannot be stopped, but an agent or a script that it runs makes no further call.
        raise _OutOfTime(f"did not finish within {seconds:g} s") from None


def _on_new_thread(run: Callable[[], Any]) -> Future[Any]:
    """Start a sync function on a daemon thread. On a pool's thread, one that hangs would keep Python from exiting."""
    future: Future[Any] = Future()

    def work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(run())
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=copy_context().run, args=(work,), name="pegboard-timed", daemon=True).start()
    return future
