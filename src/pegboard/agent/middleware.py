"""`BoardMiddleware`: the hooks through which LangChain's agent shows a board's tools and runs its calls."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import AbstractContextManager, closing
from functools import cached_property, partial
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

from pegboard.agent import approvals, tool_filter
from pegboard.agent.limits import Limits
from pegboard.agent.messages import last_turn, since_question, unanswered_calls
from pegboard.agent.models.handlers import AsyncHandler, Handler
from pegboard.agent.node_context import NodeContext
from pegboard.agent.outer_middleware import OutermostCalls, OutermostRequests
from pegboard.agent.request_listeners import RequestListener
from pegboard.agent.run_config import as_mapping, board_for, step_board
from pegboard.agent.runs import Run, Runs
from pegboard.agent.state import RUN, THREAD, BoardState, check_owner, new_run, new_thread
from pegboard.agent.steps import StepRunner
from pegboard.agent.tool_calls import CallRunner
from pegboard.agent.write_order import ToolOutput
from pegboard.board import Board, toolset_core
from pegboard.board.langchain.langgraph_internals import require_guard
from pegboard.board.sync_async import Caller, run_async, run_sync
from pegboard.errors import ConfigError, ThreadError
from pegboard.store.records import new_run_id
from pegboard.tools import Json


class BoardMiddleware(AgentMiddleware[BoardState, Any, Any]):
    """LangChain middleware that shows the model a board's tools and runs its calls, with approval and the journal.

    Put it after your other middleware, best with `around`.

    `max_steps` limits a run's model requests, `max_tool_calls` its calls, `max_run_tokens` its input and output
    tokens, and `max_cost` its US dollars. The last two count summaries and sub-agents. None means no limit.

    With `summarize`, old messages are summarised when the history fills the model's window. With `pause`, a write that
    needs approval interrupts the graph; without it, the write is refused.
    """

    state_schema = BoardState
    # The hooks' traces need no payloads: LangSmith has the same messages in the model's and the tool's own runs.
    trace_policy = TracePolicy(process_inputs=omit_payload, process_outputs=omit_payload)

    def __init__(
        self,
        board: Board,
        *,
        max_steps: int | None = 100,
        max_tool_calls: int | None = None,
        max_run_tokens: int | None = None,
        max_cost: float | None = None,
        summarize: bool = True,
        pause: bool = True,
    ) -> None:
        if not isinstance(board, Board):
            raise ConfigError(f"Expected a Board, not a {type(board).__name__}. Other tools go in tools=[...].")
        self.board = board
        self.runs = Runs(Limits(max_steps, max_tool_calls, max_run_tokens, max_cost))
        self.steps = StepRunner(self.runs.limits, summarize=summarize, pause=pause)
        self._calls = CallRunner(board, self.runs)
        self.suggests = True
        """Whether to suggest tools for each message. A local model's own loop chooses its tools instead."""

    @cached_property
    def tools(self) -> Sequence[BaseTool]:  # type: ignore[override]
        """Stand-ins for the tools that are known when the graph is built. Earlier middleware can filter by them."""
        return tool_filter.stand_ins_ahead(toolset_core(self.board))

    def around(self, *middleware: AgentMiddleware[Any, Any, Any]) -> list[AgentMiddleware[Any, Any, Any]]:
        """Return this middleware and yours as a list for LangChain's `create_agent`, as Pegboard's agent has them.

        Yours then sees all of the board's tools in `request.tools`, and its functions' exceptions.
        """
        self.tools = []
        outer: list[AgentMiddleware[Any, Any, Any]] = []
        if _has_hook(middleware, "wrap_model_call"):
            outer.append(OutermostRequests(self.board))
        if _has_hook(middleware, "wrap_tool_call"):
            outer.append(OutermostCalls(self._calls))
        return [*outer, *middleware, self]

    def tool_node(self, tools: Sequence[BaseTool] = ()) -> ToolNode:
        """Return a tool node for a graph of your own. It runs `tools` and the board's tools, with writes in order."""
        return ToolNode(tools, wrap_tool_call=self.wrap_tool_call, awrap_tool_call=self.awrap_tool_call)

    def before_agent(self, state: BoardState, runtime: Runtime[Any]) -> Json:
        """Start a run: answer the calls that an earlier run left open, and find tools that suit the new message."""
        return run_sync(partial(self._start_run, state, runtime))

    async def abefore_agent(self, state: BoardState, runtime: Runtime[Any]) -> Json:
        """The async form of `before_agent`."""
        return await run_async(partial(self._start_run, state, runtime))

    def wrap_model_call(self, request: ModelRequest[Any], handler: Handler) -> ExtendedModelResponse[Any]:
        """Add the board's tools to the model's request, and check the reply and the run's limits."""
        return run_sync(partial(self._call_model, request, handler))

    def awrap_model_call(
        self, request: ModelRequest[Any], handler: AsyncHandler
    ) -> Coroutine[Any, Any, ExtendedModelResponse[Any]]:
        """The async form of `wrap_model_call`."""
        # Not `async def`, which LangSmith's wrapper would send to a thread twice on every step, even when it is off.
        return run_async(partial(self._call_model, request, handler))

    def after_model(self, state: BoardState, runtime: Runtime[Any]) -> Json | None:
        """Interrupt the graph if any of the reply's calls needs approval."""
        return run_sync(partial(self._approve, state, runtime))

    async def aafter_model(self, state: BoardState, runtime: Runtime[Any]) -> Json | None:
        """The async form of `after_model`."""
        return await run_async(partial(self._approve, state, runtime))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolOutput]) -> ToolOutput:
        """Run one tool call, after the earlier writes of the same reply that it must follow."""
        return run_sync(partial(self._call_tool, request, handler))

    def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolOutput]]
    ) -> Coroutine[Any, Any, ToolOutput]:
        """The async form of `wrap_tool_call`."""
        # Not `async def`, for the same reason as `awrap_model_call`.
        return run_async(partial(self._call_tool, request, handler))

    async def _start_run(self, state: BoardState, runtime: Runtime[Any], caller: Caller) -> Json:
        try:
            node = self._node_context(state, runtime.context)
        except ThreadError:
            # LangGraph has already saved this other user's messages. Remove them here, and let the next node raise.
            last = state[THREAD]["question"]
            new = takewhile(lambda each: isinstance(each, HumanMessage) and each.id != last, state["messages"][::-1])
            return {"messages": [RemoveMessage(str(message.id)) for message in new]}

        node.run = {**node.run, "filter": None}  # That was the last run's.
        update: Json = {}
        if repaired := await node.repaired_history(caller):
            update["messages"] = [RemoveMessage(REMOVE_ALL_MESSAGES), *repaired]
        thread = node.thread.copy()
        run = node.configurable.get(self.runs.key) or Run(new_run_id())
        question, _ = since_question(node.messages)
        if question and question.id and question.id != thread["question"]:
            thread["question"] = question.id
            with run.span.as_current():
                text = await node.toolset.suggestions(question.text, caller) if self.suggests else None
            if text:
                present = {message.id for message in node.messages}
                kept = {id: earlier for id, earlier in thread["suggestions"].items() if id in present}
                thread["suggestions"] = {**kept, question.id: text}
        started = new_run(run.id)
        if node.run["id"] not in ("", run.id):
            started["previous"] = node.run["id"]
        return {**update, THREAD: thread, RUN: started}

    async def _call_model(
        self, request: ModelRequest[Any], handler: Handler | AsyncHandler, caller: Caller
    ) -> ExtendedModelResponse[Any]:
        node = self._node_context(request.state, request.runtime.context)
        with self._join(node) as run, run.span.as_current():
            run.span.set(previous_run=node.run.get("previous"))
            left = None
            if tool_filter.dropped_from(request, self.tools):
                left = tool_filter.filter_for(request, self.tools, await toolset_core(node.board).offer(caller))
            if has_changed := left != node.run.get("filter"):
                node.run = {**node.run, "filter": left}
            request, token = tool_filter.without_stand_ins(request), step_board.set(node.filtered_board)
            try:
                again = has_changed and self.suggests
                return await self.steps.run(request, handler, node, run, caller, suggest_again=again)
            finally:
                step_board.reset(token)

    async def _approve(self, state: BoardState, runtime: Runtime[Any], caller: Caller) -> Json | None:
        """Pause once for all of the reply's calls that need approval, before any call starts.

        The requests were saved with the reply, so each decision applies to the call that the person was shown, even if
        the board has changed since.
        """
        try:
            node = self._node_context(state, runtime.context)
        except ThreadError:
            # If this node raised, LangGraph would keep the other user's answer for the owner's next run.
            return None  # The next node raises instead.
        reply, after = last_turn(node.messages)
        asking = node.run["asking"]
        calls = unanswered_calls(reply, after) if reply else []
        ids = [str(call["id"]) for call in calls if call["id"] in asking]
        if reply is None or not ids:
            return None
        actions = [asking[id] for id in ids]
        with self._join(node):
            answers = approvals.pause(actions, await node.changed_tools(actions, caller), node.toolset.find_tool)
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
            RUN: {**node.run, "asking": {}, "decisions": decisions},
        }

    async def _call_tool(self, request: ToolCallRequest, handler: Callable[..., Any], caller: Caller) -> ToolOutput:
        node = self._node_context(request.state, request.runtime.context)
        with self._join(node) as run:
            listener = RequestListener(run.meter, node.board.tracer, run.span, enforces=True)
            with closing(listener), listener.listening():
                return await self._calls.run(request, handler, node, run, caller)

    def _node_context(self, state: Any, context: Any) -> NodeContext:
        """Check the thread's owner and gather the node's context. Every node does, as a run may resume at any one."""
        board, configurable = board_for(context, self.board), get_config()["configurable"]
        state = as_mapping(state)
        check_owner(state.get(THREAD), board.user, configurable.get("thread_id"))
        require_guard(configurable, board.user)
        messages = state.get("messages", [])
        thread, run = state.get(THREAD) or new_thread(board.user, messages), state.get(RUN) or new_run("")
        return NodeContext(board, configurable, messages, thread, run)

    def _join(self, node: NodeContext) -> AbstractContextManager[Run]:
        return self.runs.join(node.run, node.configurable, node.board, node.messages)


def _has_hook(middleware: Sequence[AgentMiddleware[Any, Any, Any]], hook: str) -> bool:
    forms = (hook, f"a{hook}")
    return any(getattr(type(each), name) is not getattr(AgentMiddleware, name) for each in middleware for name in forms)
