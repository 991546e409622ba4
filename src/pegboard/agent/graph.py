"""LangChain's agent with a board in it, and what only a whole graph can do: act before and after a run."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any, NamedTuple, Self

from langchain import agents
from langchain.agents.middleware.types import AgentMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import get_runtime
from langgraph.types import Command, Interrupt

from pegboard.agent.approvals import waiting_requests
from pegboard.agent.history import since_question
from pegboard.agent.middleware import BoardMiddleware
from pegboard.agent.models import is_small, load_model, model_middleware
from pegboard.agent.notes import RUN, THREAD, check_owner
from pegboard.agent.places import board_for, is_nested
from pegboard.agent.runs import Run, Runs
from pegboard.agent.spans import model_name
from pegboard.agent.wiring import streamlined, wraps_tools
from pegboard.board import Board
from pegboard.board.callers import Caller, run_async, run_sync
from pegboard.errors import ConfigError
from pegboard.store import Store
from pegboard.tools import Json


class Saved(NamedTuple):
    """A thread as it was last saved."""

    messages: Sequence[BaseMessage]
    interrupts: Sequence[Interrupt]
    run_id: str | None


class _Parts(NamedTuple):
    middleware: BoardMiddleware
    model: BaseChatModel
    store: Store | None
    """Where its threads are listed, if the checkpointer is Pegboard's."""


class _Visit(NamedTuple):
    run: Run
    board: Board
    thread: str | None
    """None where this graph saves nothing itself."""
    config: RunnableConfig
    options: Json


class Agent(CompiledStateGraph[Any, Any, Any, Any]):
    """A compiled graph that checks a thread's owner before it touches the thread, and saves each step before the next.

    `invoke`, `batch` and the rest all run through `stream` or `astream`.
    """

    _parts: _Parts

    @property
    def board(self) -> Board:
        return self._parts.middleware.board

    @property
    def runs(self) -> Runs:
        return self._parts.middleware.runs

    @property
    def is_small(self) -> bool:
        return is_small(self._parts.model)

    def copy(self, update: Json | None = None) -> Self:
        copied = super().copy(update)
        copied._parts = self._parts
        return copied

    async def asaved(self, thread: str, board: Board | None = None) -> Saved | None:
        """A thread, if there is one. Raises `ThreadError` unless it belongs to this view's user."""
        return await run_async(partial(self._read, thread, board or self.board))

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        visit = run_sync(partial(self._open, input, config, options))
        try:
            yield from super().stream(input, visit.config, **visit.options)
        except BaseException as error:
            run_sync(partial(self._close, visit, error))
            raise
        run_sync(partial(self._close, visit, None))

    async def astream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> AsyncIterator[Any]:
        visit = await run_async(partial(self._open, input, config, options))
        try:
            parts: Any = super().astream(input, visit.config, **visit.options)
            async with aclosing(parts):
                async for part in parts:
                    yield part
        except BaseException as error:
            await run_async(partial(self._close, visit, error))
            raise
        await run_async(partial(self._close, visit, None))

    async def _open(self, input: Any, config: RunnableConfig | None, options: Json, caller: Caller) -> _Visit:
        board = board_for(options.get("context") or _inherited_context(), self.board)
        configurable = {**(self.config or {}).get("configurable", {}), **ensure_config(config)["configurable"]}
        question, thread, saved = _question(input), None, None
        if isinstance(self.checkpointer, BaseCheckpointSaver) and not is_nested(configurable):
            if configurable.get("thread_id") is None:
                raise ConfigError('An agent with a checkpointer needs config={"configurable": {"thread_id": ...}}.')
            thread = str(configurable["thread_id"])
            saved = await self._read(thread, board, caller)
            if (store := self._parts.store) and (saved or question is not None):
                await caller.block(store.threads.claim, thread, user=board.user, title=question)
                if saved and saved.interrupts:
                    await caller.block(store.threads.set_waiting, thread, None)
            # LangGraph's default goes on while it saves, and a crash can then lose the turn that asked for a write.
            options = {**options, "durability": options.get("durability") or "sync"}

        run = configurable.get(self.runs.key)
        run = Run() if run is None or run.span.id else run  # One that has begun is a calling run's.
        if saved and question is None:
            asked, since = since_question(saved.messages)
            run.id, question = run.id or saved.run_id or "", asked.text if asked else ""
            if since and isinstance(last := since[-1], AIMessage) and not last.tool_calls and not saved.interrupts:
                run.answer = str(last.text)  # It had ended, and the caller did not hear.
        run.span = board.tracer.start_run(
            question or "",
            thread=configurable.get("thread_id"),
            user=board.user,
            model=model_name(self._parts.model),
            run_id=run.id,
        )
        run.id = run.span.id
        own = (config or {}).get("configurable", configurable)
        return _Visit(run, board, thread, {**(config or {}), "configurable": {**own, self.runs.key: run}}, options)

    async def _close(self, visit: _Visit, error: BaseException | None, caller: Caller) -> None:
        run, status = visit.run, None
        try:
            # A bad answer to a pause raises, and leaves the thread paused. So does a reader who stops at the pause.
            if visit.thread and run.answer is None and isinstance(error, Exception | GeneratorExit | None):
                saved = await self._read(visit.thread, visit.board, caller)
                if saved and saved.interrupts:
                    status = "waiting"
                    if store := self._parts.store:
                        await caller.block(store.threads.set_waiting, visit.thread, waiting_requests(saved.interrupts))
        finally:
            stopped_reading = isinstance(error, GeneratorExit) and run.answer is not None
            run.span.finish(run.answer, None if stopped_reading else error, status)

    async def _read(self, thread: str, board: Board, caller: Caller) -> Saved | None:
        if not isinstance(saver := self.checkpointer, BaseCheckpointSaver):
            return None
        config: RunnableConfig = {"configurable": {"thread_id": thread, "checkpoint_ns": ""}}
        found = await saver.aget_tuple(config) if caller.is_async else saver.get_tuple(config)
        if found is None:
            return None
        values = found.checkpoint["channel_values"]
        check_owner(values.get(THREAD), board.user, thread)
        interrupts: Sequence[Interrupt] = ()
        if found.pending_writes:
            interrupts = (await self.aget_state(config) if caller.is_async else self.get_state(config)).interrupts
        messages = values.get("messages")  # No list where the user's state schema saves only changes.
        return Saved(messages if isinstance(messages, list) else [], interrupts, values.get(RUN, {}).get("id"))


def create_agent(
    model: str | BaseChatModel,
    board: Board,
    *,
    middleware: Sequence[AgentMiddleware[Any, Any, Any]] = (),
    checkpointer: BaseCheckpointSaver[Any] | bool | None = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
    max_steps: int | None = 100,
    max_tool_calls: int | None = None,
    max_run_tokens: int | None = None,
    summarize: bool = True,
    pause: bool = True,
    **options: Any,
) -> Agent:
    """An agent that takes its tools from a board. Any other option is one of LangChain's `create_agent`.

    `model` is a chat model, `"provider:name"`, or `"local"`. `checkpointer=True` keeps threads in the board's store.
    `max_tokens` bounds one reply, and `max_run_tokens` all of a run's requests and replies.
    """
    ours = BoardMiddleware(
        board,
        max_steps=max_steps,
        max_tool_calls=max_tool_calls,
        max_run_tokens=max_run_tokens,
        summarize=summarize,
        pause=pause,
    )
    model = load_model(model, temperature=temperature, max_tokens=max_tokens)
    ours.suggests = not is_small(model)
    store = None
    if checkpointer is True:
        from pegboard.store import checkpoints

        store = board.durable_store()
        checkpointer = checkpoints.checkpointer(store)
    if any(map(wraps_tools, middleware)):
        middleware = [ours.order, *middleware]
    inner = model_middleware(model, board)
    graph = agents.create_agent(model, middleware=[*middleware, ours, *inner], checkpointer=checkpointer, **options)
    agent = Agent(**vars(streamlined(graph, ours, [*middleware, *inner])))
    agent._parts = _Parts(ours, model, store)
    return agent


def _question(input: Any) -> str | None:
    """The text of the message that a run starts with; None for a run that resumes."""
    if input is None or isinstance(input, Command):
        return None
    messages = input.get("messages", []) if isinstance(input, dict) else getattr(input, "messages", [])
    question, _ = since_question(convert_to_messages(messages[-1:] if isinstance(messages, list) else [messages]))
    return str(question.text) if question else ""


def _inherited_context() -> Any:
    try:
        return get_runtime().context
    except (RuntimeError, AttributeError, KeyError):  # Not inside another graph.
        return None
