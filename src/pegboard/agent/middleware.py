"""A board inside LangChain's agent."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import takewhile
from typing import Any

from langchain.agents.middleware.types import (
    AgentMiddleware,
    ExtendedModelResponse,
    ModelRequest,
    ToolCallRequest,
    TracePolicy,
    omit_payload,
)
from langchain_core.messages import HumanMessage, RemoveMessage
from langchain_core.tools import BaseTool
from langgraph.config import get_config
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.prebuilt import ToolNode
from langgraph.runtime import Runtime

from pegboard.agent import approvals
from pegboard.agent.limits import Limits
from pegboard.agent.messages import last_turn, since_question
from pegboard.agent.models.handlers import AsyncHandler, Handler
from pegboard.agent.node_context import NodeContext
from pegboard.agent.replies import unanswered
from pegboard.agent.run_config import as_mapping, board_for
from pegboard.agent.runs import Run, Runs
from pegboard.agent.state import RUN, THREAD, BoardState, check_owner, new_run, new_thread
from pegboard.agent.steps import Steps
from pegboard.agent.tool_calls import run_call
from pegboard.agent.write_order import Answer, WriteOrder
from pegboard.board import Board
from pegboard.board.langchain.langgraph_internals import require_guard
from pegboard.board.sync_async import Caller, run_async, run_sync
from pegboard.errors import ConfigError, ThreadError
from pegboard.store.records import new_run_id
from pegboard.tools import Json


class BoardMiddleware(AgentMiddleware[BoardState, Any, Any]):
    """Shows the model a board's tools and runs its calls, with approval, the journal and limits.

    Put it after middleware that sets the prompt or filters tools. With `pause=False` a write that needs a yes is
    refused where it would have interrupted the graph. A limit of None is no limit.
    """

    state_schema = BoardState
    # LangSmith has the same messages in the model's and the tool's own runs.
    trace_policy = TracePolicy(process_inputs=omit_payload, process_outputs=omit_payload)

    def __init__(
        self,
        board: Board,
        *,
        max_steps: int | None = 100,
        max_tool_calls: int | None = None,
        max_run_tokens: int | None = None,
        summarize: bool = True,
        pause: bool = True,
    ) -> None:
        if not isinstance(board, Board):
            raise ConfigError(f"Expected a Board, not a {type(board).__name__}. Other tools go in tools=[...].")
        self.board = board
        self.runs = Runs()
        self._steps = Steps(Limits(max_steps, max_tool_calls, max_run_tokens), summarize=summarize, pause=pause)
        self.order = WriteOrder(board)
        self.suggests = True
        """Off for a small model, whose own middleware chooses its tools."""

    def tool_node(self, tools: Sequence[BaseTool] = ()) -> ToolNode:
        """A node for a graph of your own. It runs `tools`, and the board's in order and through the journal."""
        return ToolNode(tools, wrap_tool_call=self.wrap_tool_call, awrap_tool_call=self.awrap_tool_call)

    def before_agent(self, state: BoardState, runtime: Runtime[Any]) -> Json:
        return run_sync(partial(self._begin, state, runtime))

    async def abefore_agent(self, state: BoardState, runtime: Runtime[Any]) -> Json:
        return await run_async(partial(self._begin, state, runtime))

    def wrap_model_call(self, request: ModelRequest[Any], handler: Handler) -> ExtendedModelResponse[Any]:
        return run_sync(partial(self._step, request, handler))

    def awrap_model_call(
        self, request: ModelRequest[Any], handler: AsyncHandler
    ) -> Coroutine[Any, Any, ExtendedModelResponse[Any]]:
        # Not `async def`, which LangSmith's wrapper would send to a thread twice on every step, even when it is off.
        return run_async(partial(self._step, request, handler))

    def after_model(self, state: BoardState, runtime: Runtime[Any]) -> Json | None:
        return run_sync(partial(self._approve, state, runtime))

    async def aafter_model(self, state: BoardState, runtime: Runtime[Any]) -> Json | None:
        return await run_async(partial(self._approve, state, runtime))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Answer]) -> Answer:
        return run_sync(partial(self._call, request, handler))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Answer]]
    ) -> Answer:
        return await run_async(partial(self._call, request, handler))

    async def _begin(self, state: BoardState, runtime: Runtime[Any], caller: Caller) -> Json:
        """Take in a new message."""
        try:
            scene = self._scene(state, runtime.context)
        except ThreadError:
            # LangGraph has saved the stranger's message already. The next node raises, once it is gone.
            last = state[THREAD]["question"]
            new = takewhile(lambda each: isinstance(each, HumanMessage) and each.id != last, state["messages"][::-1])
            return {"messages": [RemoveMessage(str(message.id)) for message in new]}

        update: Json = {}
        if repaired := await scene.with_every_result(caller):
            update["messages"] = [RemoveMessage(REMOVE_ALL_MESSAGES), *repaired]
        thread = scene.thread.copy()
        run = scene.configurable.get(self.runs.key) or Run(new_run_id())
        question, _ = since_question(scene.messages)
        if question and question.id and question.id != thread["question"]:
            thread["question"] = question.id
            with run.span.as_current():
                text = await scene.toolset.suggestions(question.text, caller) if self.suggests else None
            if text:
                present = {message.id for message in scene.messages}
                kept = {id: earlier for id, earlier in thread["suggestions"].items() if id in present}
                thread["suggestions"] = {**kept, question.id: text}
        return {**update, THREAD: thread, RUN: new_run(run.id)}

    async def _step(
        self, request: ModelRequest[Any], handler: Handler | AsyncHandler, caller: Caller
    ) -> ExtendedModelResponse[Any]:
        scene = self._scene(request.state, request.runtime.context)
        with self._join(scene) as run, run.span.as_current():
            return await self._steps.take(request, handler, scene, run, caller)

    async def _approve(self, state: BoardState, runtime: Runtime[Any], caller: Caller) -> Json | None:
        """Pause once for all of the turn's calls that need a yes, before any call starts.

        What to ask was saved with the turn, so each decision meets its own call whatever has changed since.
        """
        try:
            scene = self._scene(state, runtime.context)
        except ThreadError:
            return None  # Raising here would keep the stranger's answer for the owner's next run. The next node raises.
        reply, after = last_turn(scene.messages)
        asking = scene.run["asking"]
        if not reply or not (ids := [str(call["id"]) for call in unanswered(reply, after) if call["id"] in asking]):
            return None
        actions = [asking[id] for id in ids]
        with self._join(scene):
            answers = approvals.pause(actions, await scene.changed(actions, caller), scene.toolset.find_tool)
        decisions = {
            id: {
                **answer,
                "for": [reply.id, action["name"]],
                "fingerprint": action["fingerprint"],
                "repeat": action.get("repeat", False),
            }
            for id, action, answer in zip(ids, actions, answers, strict=True)
        }
        return {
            "messages": [approvals.with_edits(reply, decisions)],
            RUN: {**scene.run, "asking": {}, "decisions": decisions},
        }

    async def _call(self, request: ToolCallRequest, handler: Callable[..., Any], caller: Caller) -> Answer:
        scene = self._scene(request.state, request.runtime.context)
        with self._join(scene) as run:
            return await run_call(request, handler, scene, run, self.order, caller)

    def _scene(self, state: Any, context: Any) -> NodeContext:
        """Every node starts here, since a resumed run may start at any of them."""
        board, configurable = board_for(context, self.board), get_config()["configurable"]
        state = as_mapping(state)
        check_owner(state.get(THREAD), board.user, configurable.get("thread_id"))
        require_guard(configurable, board.user)
        messages = state.get("messages", [])
        thread, run = state.get(THREAD) or new_thread(board.user, messages), state.get(RUN) or new_run("")
        return NodeContext(board, configurable, messages, thread, run)

    def _join(self, scene: NodeContext) -> AbstractContextManager[Run]:
        return self.runs.join(scene.run["id"], scene.configurable, scene.board, scene.messages)
