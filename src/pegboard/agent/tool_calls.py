"""Running one of a model's tool calls inside LangGraph's tool node."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import AIMessage

from pegboard.agent import model_spans
from pegboard.agent.call_events import CallStreams
from pegboard.agent.limits import LimitReached
from pegboard.agent.messages import error_result, last_turn
from pegboard.agent.node_context import NodeContext
from pegboard.agent.run_config import board_for
from pegboard.agent.runs import Run, Runs
from pegboard.agent.tool_filter import StandIn
from pegboard.agent.write_order import ToolOutput, WriteOrder
from pegboard.board import Board, cancellation
from pegboard.board.langchain.commands import answer_in
from pegboard.board.langchain.conversation import labelled
from pegboard.board.langchain.enclosing_call import reporting_to
from pegboard.board.langchain.graph_call import failure_of
from pegboard.board.langchain.langgraph_internals import stops_of, tool_middleware_of
from pegboard.board.langchain.tool_redaction import redact_output, redacting_errors
from pegboard.board.sync_async import Caller
from pegboard.store.records import new_run_id
from pegboard.tracing import ToolSpan


class CallRunner:
    """Runs an agent's calls: `run` inside any other middleware, and `supervise` as far outside it as it can be."""

    def __init__(self, board: Board, runs: Runs) -> None:
        self._board, self._runs, self._order = board, runs, WriteOrder(board)

    async def run(
        self, request: ToolCallRequest, handler: Callable[..., Any], node: NodeContext, run: Run, caller: Caller
    ) -> ToolOutput:
        """Run one call: on the board if it names a board's tool, and through LangChain if it names one in `tools=`."""
        call, name = request.tool_call, request.tool_call["name"]
        is_board_tool = request.tool is None or isinstance(request.tool, StandIn)
        reply = last_turn(node.messages)[0] or AIMessage("", tool_calls=[call], id=new_run_id())
        run_inner: Callable[[ToolCallRequest], Awaitable[ToolOutput]] = partial(call_handler, handler, caller=caller)

        async def run_own_tool() -> ToolOutput:
            await caller.may_write()
            history, user = partial(node.conversation.history_before, reply), node.board.user
            with node.board.tracer.tool_call(name, call["args"], call_id=call["id"], parent=run.span) as span:
                with node.toolset.foreign_call(name, call["args"], history) as problem, redacting_errors(user):
                    refusal = error_result(call, f"{name} was not run. {problem}") if problem else None
                    output = redact_output(refusal or await _as_write(span, run_inner(request)), user)
                span.finish(model_spans.as_result(answer_in(output, call["id"])))
            return output

        async def work() -> ToolOutput:
            cancellation.check()
            # The tool node runs the tool that `tool_for` makes, and that tool hands the call to the board.
            tool = node.tool_for(request, reply, run.span) if is_board_tool else None
            try:
                with reporting_to(self._streams(request).inside(str(call["id"]))):
                    return await (run_inner(request.override(tool=tool)) if tool else run_own_tool())
            except LimitReached as reached:  # The tool asked a model. The run ends at its next step.
                return error_result(call, str(reached))

        if is_board_tool:
            node.expect(call, reply)
        if any(getattr(each, "runner", None) is self for each in tool_middleware_of(node.configurable)):
            return await work()  # `OutermostCalls` is supervising it.
        return await self.supervise(request, work, caller)

    async def supervise(
        self, request: ToolCallRequest, work: Callable[[], Awaitable[ToolOutput]], caller: Caller
    ) -> ToolOutput:
        """Await `work` in its turn, report it, and answer for a function's exception that nothing has handled."""
        call, streams = request.tool_call, self._streams(request)
        id, configurable = str(call["id"]), request.runtime.config["configurable"]

        async def reported() -> ToolOutput:
            cancellation.check()
            streams.started(id, call["name"], call["args"])
            try:
                return await work()
            except Exception as error:
                if not ((failure := failure_of(error, configurable)) and failure.result):
                    raise
                return labelled(error_result(call, failure.result.text), failure.result, configurable)

        with cancellation.obeying(*stops_of(configurable)), caller.cancellable():
            output = await self._order.run(request, reported, caller)
        # Other middleware may have made a message of an exception.
        output = redact_output(output, board_for(request.runtime.context, self._board).user)
        streams.finished(id, call["name"], call["args"], model_spans.as_result(answer_in(output, id)))
        return output

    def _streams(self, request: ToolCallRequest) -> CallStreams:
        run = request.runtime.config["configurable"].get(self._runs.key)
        return CallStreams.here(request.runtime.stream_writer if run and run.streams_calls else None)


async def _as_write(span: ToolSpan, running: Awaitable[ToolOutput]) -> ToolOutput:
    """Await a call to a tool in `tools=`. It may write, so its outcome stays unknown if it is cancelled or killed."""
    span.set(write_outcome="unknown")
    try:
        output = await running
    except Exception:
        span.set(write_outcome="answered")
        raise
    span.set(write_outcome="answered")
    return output


async def call_handler(handler: Callable[..., Any], request: object, caller: Caller) -> Any:
    """Call the next middleware, which is sync or async as the caller is."""
    return await handler(request) if caller.is_async else handler(request)
