"""`guard`: checking a thread's owner before a graph loads it, and releasing the thread however the run ends.

Only the outermost graph can do either, which is why this is not part of the middleware.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager, aclosing, closing, nullcontext
from functools import partial
from typing import Any, Self

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import get_runtime
from langgraph.types import StateSnapshot

from pegboard.agent.invocation import Graph, Invocation
from pegboard.agent.run_config import board_for, store_of
from pegboard.agent.saved_threads import SavedThread, ThreadReader
from pegboard.agent.shielding import in_own_task, run_to_end
from pegboard.board import Board
from pegboard.board.sync_async import Caller, run_async, run_sync
from pegboard.errors import ConfigError
from pegboard.tools import Json


class GuardedGraph(CompiledStateGraph[Any, Any, Any, Any]):
    """A compiled graph that checks a thread's owner before it loads the thread, and runs one turn on it at a time.

    `invoke`, `batch`, `astream_events` and the rest all run through `stream` or `astream`, and `update_state` through
    `bulk_update_state`.
    """

    board: Board

    def copy(self, update: Json | None = None) -> Self:
        """Return a copy of the graph, with the same board and with `update` applied to its attributes."""
        copied = super().copy(update)
        # LangGraph's constructor drops what it does not know, its own private attributes included.
        vars(copied).update({name: value for name, value in vars(self).items() if name not in vars(copied)})
        return copied

    async def asaved(self, thread: str, board: Board | None = None) -> SavedThread | None:
        """Return a saved thread, or None if there is none. Raises `ThreadError` if it is not this user's."""
        return await run_async(partial(self._read, str(thread), board or self.board))

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        """As LangGraph's `stream`. Raises `ThreadError` if the thread is another user's, or busy."""
        invocation, failure = self._invocation(config, options), None
        held_back: list[Any] = []  # A pause is shown once the thread is free, as the reader may answer at once.
        try:
            run_sync(partial(self._begin, invocation, input))
            parts: Any = CompiledStateGraph.stream(invocation.graph, input, invocation.config, **invocation.options)
            with closing(parts):
                try:
                    for part in self._scoped(parts, invocation):
                        if self._hides(part):
                            continue
                        if held_back or invocation.is_pause(part):
                            held_back.append(part)
                            continue
                        with invocation.yielding():
                            yield part
                except BaseException as error:
                    invocation.stop(error)  # Closing the graph waits for its tasks, so stop them first.
                    raise
        except BaseException as error:
            failure = error
            raise
        finally:
            run_sync(partial(self._end, invocation, failure))
        yield from held_back

    async def astream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> AsyncIterator[Any]:
        """As LangGraph's `astream`. Raises `ThreadError` if the thread is another user's, or busy."""
        invocation, failure = self._invocation(config, options), None
        held_back: list[Any] = []  # A pause is shown once the thread is free, as the reader may answer at once.
        try:
            await run_to_end(run_async(partial(self._begin, invocation, input)))
            parts: Any = CompiledStateGraph.astream(invocation.graph, input, invocation.config, **invocation.options)
            async with aclosing(in_own_task(parts, invocation.stop, self._scope(invocation))) as parts:
                async for part in parts:
                    if self._hides(part):
                        continue
                    if held_back or invocation.is_pause(part):
                        held_back.append(part)
                        continue
                    with invocation.yielding():
                        yield part
        except BaseException as error:
            failure = error
            invocation.stop(error)
            raise
        finally:
            await run_to_end(run_async(partial(self._end, invocation, failure)))
        for part in held_back:
            yield part

    # The methods that read a thread check its owner afterwards, since another user may start it at any moment.

    def get_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        """As LangGraph's `get_state`. On a user's view, raises `ThreadError` for another user's thread."""
        state = super().get_state(config, subgraphs=subgraphs)
        run_sync(Invocation(self, self.board, config, {}).check_access)
        return state

    async def aget_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        """The async form of `get_state`."""
        state = await super().aget_state(config, subgraphs=subgraphs)
        await run_async(Invocation(self, self.board, config, {}).check_access)
        return state

    def get_state_history(self, config: RunnableConfig, **query: Any) -> Iterator[StateSnapshot]:
        """As LangGraph's `get_state_history`, with the same check of the owner as `get_state`."""
        history = super().get_state_history(config, **query)
        if newest := next(history, None):
            run_sync(Invocation(self, self.board, config, {}).check_access)
            yield newest
            yield from history

    async def aget_state_history(self, config: RunnableConfig, **query: Any) -> AsyncIterator[StateSnapshot]:
        """The async form of `get_state_history`."""
        history = super().aget_state_history(config, **query)
        if newest := await anext(history, None):
            await run_async(Invocation(self, self.board, config, {}).check_access)
            yield newest
            async for state in history:
                yield state

    def bulk_update_state(self, config: RunnableConfig, supersteps: Any) -> RunnableConfig:
        """As LangGraph's `bulk_update_state`. Raises `ThreadBusyError` while a turn is running on the thread."""
        invocation = Invocation(self, self.board, config, {})
        try:
            run_sync(invocation.begin_update)
            return CompiledStateGraph.bulk_update_state(invocation.graph, config, supersteps)
        finally:
            run_sync(invocation.end)

    async def abulk_update_state(self, config: RunnableConfig, supersteps: Any) -> RunnableConfig:
        """The async form of `bulk_update_state`."""
        invocation = Invocation(self, self.board, config, {})

        async def update(caller: Caller) -> RunnableConfig:
            try:
                await invocation.begin_update(caller)
                return await CompiledStateGraph.abulk_update_state(invocation.graph, config, supersteps)
            finally:
                await invocation.end(caller)

        return await run_to_end(run_async(update))

    def _invocation(self, config: RunnableConfig | None, options: Json) -> Invocation:
        board = board_for(options.get("context") or _inherited_context(), self.board, config, in_node=False)
        return Invocation(self, board, config, options)

    def _scope(self, invocation: Invocation) -> AbstractContextManager[object]:
        """Return what surrounds the graph's own work, and not the code that reads its stream."""
        return nullcontext()

    def _scoped(self, parts: Iterator[Any], invocation: Invocation) -> Iterator[Any]:
        while True:
            with self._scope(invocation):
                try:
                    part = next(parts)
                except StopIteration:
                    return
            yield part

    def _hides(self, part: Any) -> bool:
        """Return whether to leave a part out of the stream."""
        return False

    async def _begin(self, invocation: Invocation, input: Any, caller: Caller) -> None:
        await invocation.begin(input, caller)

    async def _end(self, invocation: Invocation, error: BaseException | None, caller: Caller) -> None:
        await invocation.end(caller)

    async def _read(self, thread: str, board: Board, caller: Caller) -> SavedThread | None:
        if not isinstance(saver := self.checkpointer, BaseCheckpointSaver):
            return None
        reader = ThreadReader(self, saver, store_of(saver), thread, board)
        latest = await reader.latest(caller)
        await reader.check_owner(latest, board.user, caller)
        return latest and await reader.describe(latest, caller)


def guard(graph: Graph, board: Board) -> GuardedGraph:
    """Return a copy of your compiled graph that keeps each thread to its user, and to one turn at a time.

    Guard the outermost graph, which has the checkpointer, with the board that it was built on. A run's user is that of
    `context={"board": view}`, or else of `board`. An agent from Pegboard's `create_agent` is guarded already.
    """
    if not isinstance(graph, CompiledStateGraph):
        remedy = "Call .compile() first." if hasattr(graph, "compile") else "Make it a node of one, and guard that."
        raise ConfigError(f"guard() takes a compiled StateGraph, not a {type(graph).__name__}. {remedy}")
    if not isinstance(board, Board):
        raise ConfigError(f"guard() takes the graph and then a Board, not a {type(board).__name__}.")
    if isinstance(graph, GuardedGraph):
        if board.user != graph.board.user:
            raise ConfigError('This graph is guarded already. To run it as another user, pass context={"board": view}.')
        return graph
    guarded = GuardedGraph(**vars(graph))
    vars(guarded).update(vars(graph), board=board)
    return guarded


def _inherited_context() -> Any:
    try:
        return get_runtime().context
    except (RuntimeError, AttributeError, KeyError):  # Not inside another graph.
        return None
