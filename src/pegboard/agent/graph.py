"""`create_agent`: LangChain's agent with a board's tools, a guard on its threads, and a trace span for each run."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from langchain import agents
from langchain.agents.middleware.types import AgentMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.base import BaseCheckpointSaver

from pegboard.agent.guards import GuardedGraph
from pegboard.agent.invocation import Invocation
from pegboard.agent.limits import LIMIT, require_price
from pegboard.agent.messages import question_of, since_question
from pegboard.agent.middleware import BoardMiddleware
from pegboard.agent.model_spans import ModelId
from pegboard.agent.models import is_small, load_model, model_middleware
from pegboard.agent.request_listeners import RequestListener
from pegboard.agent.runs import Run, Runs
from pegboard.agent.stream_filter import is_empty_approval, without_bookkeeping
from pegboard.board import Board
from pegboard.board.sync_async import Caller


class Agent(GuardedGraph):
    """The compiled LangGraph graph that `create_agent` returns.

    It has `invoke`, `stream`, their async forms and every other method of a graph. It also keeps each thread to its
    user, and to one turn at a time.
    """

    runs: Runs
    model_name: str
    """The model's name as it was given, or `provider:name` for an object."""
    _model: BaseChatModel

    @property
    def is_small(self) -> bool:
        """Whether the model is a local one, whose replies are checked whole and so cannot be streamed."""
        return is_small(self._model)

    def _hides(self, part: Any) -> bool:
        return is_empty_approval(part)

    def _scope(self, invocation: Invocation) -> AbstractContextManager[object]:
        assert invocation.listener
        return invocation.listener.listening()

    async def _begin(self, invocation: Invocation, input: Any, caller: Caller) -> None:
        await invocation.begin(input, caller)
        question, saved, board = question_of(input), invocation.saved, invocation.board
        run = invocation.configurable.get(self.runs.key)
        if run is None or run.span.id:  # A run that has started already was inherited from a calling agent.
            run = Run()
        run.meter = self.runs.new_meter()
        if saved and question is None:
            run.meter.restore(saved.spent)
            asked, since = since_question(saved.messages)
            run.id, question = run.id or saved.run_id or "", asked.text if asked else ""
            last = since[-1] if since else None
            if isinstance(last, AIMessage) and not last.tool_calls and not saved.interrupts:
                run.answer = str(last.text)  # The run had finished, but its answer never reached the caller.
                run.limit = last.response_metadata.get(LIMIT)
        run.span = board.tracer.start_run(
            question or "",
            thread=invocation.configurable.get("thread_id"),
            user=board.user,
            model=ModelId.of(self._model).name,
            run_id=run.id,
            name=((self.config or {}).get("metadata") or {}).get("lc_agent_name"),
        )
        run.id = run.span.id
        invocation.run = invocation.config["configurable"][self.runs.key] = run
        # This hears other middleware's requests. It refuses none, as that would fail the run rather than end it.
        invocation.listener = RequestListener(run.meter, board.tracer, run.span, enforces=False)

    async def _end(self, invocation: Invocation, error: BaseException | None, caller: Caller) -> None:
        if invocation.listener:
            invocation.listener.close()
        try:
            await invocation.end(caller)
        finally:
            if run := invocation.run:
                # Closing the stream once the answer has come is not a failure.
                stopped_reading = isinstance(error, GeneratorExit) and run.answer is not None
                run.finish(None if stopped_reading else error, invocation.interrupts)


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
    max_cost: float | None = None,
    summarize: bool = True,
    pause: bool = True,
    **options: Any,
) -> Agent:
    """Return an agent that takes its tools from a board. Any other option is passed to LangChain's `create_agent`.

    `model` is a chat model, `"provider:name"`, or `"local"`. `temperature`, `max_tokens` (for one reply) and
    `model_options` (such as `reasoning_effort`) apply to a model that is given by name.

    `checkpointer=True` keeps threads in the board's store. `max_steps`, `max_tool_calls`, `max_run_tokens`, `max_cost`,
    `summarize` and `pause` are as for `BoardMiddleware`. `max_cost` raises `ConfigError` for a model with no price.
    """
    board_middleware = BoardMiddleware(
        board,
        max_steps=max_steps,
        max_tool_calls=max_tool_calls,
        max_run_tokens=max_run_tokens,
        max_cost=max_cost,
        summarize=summarize,
        pause=pause,
    )
    name = model if isinstance(model, str) else ":".join(ModelId.of(model))
    model = load_model(model, temperature=temperature, max_tokens=max_tokens, options=model_options)
    if max_cost is not None:
        require_price(*ModelId.of(model))
    board_middleware.suggests = not is_small(model)
    board_middleware.steps.limits_silence = False
    if checkpointer is True:
        from pegboard.store import checkpoints

        checkpointer = checkpoints.checkpointer(board.durable_store())
    for_model = model_middleware(model, middleware)
    graph = agents.create_agent(
        model, middleware=[*board_middleware.around(*middleware), *for_model], checkpointer=checkpointer, **options
    )
    agent = Agent(**vars(without_bookkeeping(graph)))
    agent.board, agent.runs, agent._model = board, board_middleware.runs, model
    agent.model_name = name
    return agent
