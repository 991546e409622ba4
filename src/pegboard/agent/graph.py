"""LangChain's agent with a board in it, guarded, and with one span for each run."""

from collections.abc import Sequence
from typing import Any

from langchain import agents
from langchain.agents.middleware.types import AgentMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.base import BaseCheckpointSaver

from pegboard.agent.guards import GuardedGraph
from pegboard.agent.invocation import Invocation, payload_of, question_of
from pegboard.agent.messages import since_question
from pegboard.agent.middleware import BoardMiddleware
from pegboard.agent.model_spans import model_name
from pegboard.agent.models import is_small, load_model, model_middleware
from pegboard.agent.runs import Run, Runs
from pegboard.agent.stream_filter import is_empty_approval, without_bookkeeping
from pegboard.board import Board
from pegboard.board.sync_async import Caller


class Agent(GuardedGraph):
    """What `create_agent` gives: a compiled graph that keeps each thread to its user, and to one turn at a time."""

    runs: Runs
    _model: BaseChatModel

    @property
    def is_small(self) -> bool:
        return is_small(self._model)

    def _hides(self, part: Any) -> bool:
        return is_empty_approval(payload_of(part))

    async def _begin(self, visit: Invocation, input: Any, caller: Caller) -> None:
        await visit.begin(input, caller)
        question, saved, board = question_of(input), visit.saved, visit.board
        run = visit.configurable.get(self.runs.key)
        run = Run() if run is None or run.span.id else run  # One that has begun is a calling run's.
        if saved and question is None:
            asked, since = since_question(saved.messages)
            run.id, question = run.id or saved.run_id or "", asked.text if asked else ""
            if since and isinstance(last := since[-1], AIMessage) and not last.tool_calls and not saved.interrupts:
                run.answer = str(last.text)  # It had ended, and the caller did not hear.
        run.span = board.tracer.start_run(
            question or "",
            thread=visit.configurable.get("thread_id"),
            user=board.user,
            model=model_name(self._model),
            run_id=run.id,
        )
        run.id = run.span.id
        visit.run = visit.config["configurable"][self.runs.key] = run

    async def _end(self, visit: Invocation, error: BaseException | None, caller: Caller) -> None:
        try:
            await visit.end(caller)
        finally:
            if run := visit.run:
                stopped_reading = isinstance(error, GeneratorExit) and run.answer is not None
                run.span.finish(run.answer, None if stopped_reading else error, "waiting" if visit.is_paused else None)


def create_agent(
    model: str | BaseChatModel,
    board: Board,
    *,
    middleware: Sequence[AgentMiddleware[Any, Any, Any]] = (),
    checkpointer: BaseCheckpointSaver[Any] | bool | None = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
    model_options: dict[str, Any] | None = None,
    max_steps: int | None = 100,
    max_tool_calls: int | None = None,
    max_run_tokens: int | None = None,
    summarize: bool = True,
    pause: bool = True,
    **options: Any,
) -> Agent:
    """An agent that takes its tools from a board. Any other option is one of LangChain's `create_agent`.

    `model` is a chat model, `"provider:name"`, or `"local"`. `checkpointer=True` keeps threads in the board's store.
    `max_tokens` bounds one reply, and `max_run_tokens` all of a run's requests and replies. `model_options` are
    further settings for a model given by name, such as `reasoning_effort`.
    """
    ours = BoardMiddleware(
        board,
        max_steps=max_steps,
        max_tool_calls=max_tool_calls,
        max_run_tokens=max_run_tokens,
        summarize=summarize,
        pause=pause,
    )
    model = load_model(model, temperature=temperature, max_tokens=max_tokens, options=model_options)
    ours.suggests = not is_small(model)
    if checkpointer is True:
        from pegboard.store import checkpoints

        checkpointer = checkpoints.checkpointer(board.durable_store())
    if any(map(_wraps_tool_calls, middleware)):
        middleware = [ours.order, *middleware]
    inner = model_middleware(model, board, middleware)
    graph = agents.create_agent(model, middleware=[*middleware, ours, *inner], checkpointer=checkpointer, **options)
    agent = Agent(**vars(without_bookkeeping(graph)))
    agent.board, agent.runs, agent._model = board, ours.runs, model
    return agent


def _wraps_tool_calls(middleware: AgentMiddleware[Any, Any, Any]) -> bool:
    hooks = ("wrap_tool_call", "awrap_tool_call")
    return any(getattr(type(middleware), hook) is not getattr(AgentMiddleware, hook) for hook in hooks)
