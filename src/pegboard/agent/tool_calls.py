"""Running one of a model's tool calls inside LangGraph's tool node."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import AIMessage

from pegboard.agent import model_spans
from pegboard.agent.events import CallFinished, CallStarted
from pegboard.agent.messages import error_result, last_turn
from pegboard.agent.node_context import NodeContext
from pegboard.agent.runs import Run
from pegboard.agent.tool_redaction import redact_output, redacting_errors
from pegboard.agent.write_order import ToolOutput, WriteOrder
from pegboard.board import cancellation
from pegboard.board.sync_async import Caller
from pegboard.store.records import new_run_id


async def run_call(
    request: ToolCallRequest,
    handler: Callable[..., Any],
    node: NodeContext,
    run: Run,
    order: WriteOrder,
    caller: Caller,
) -> ToolOutput:
    """Run one call: on the board if it names a board's tool, and through LangChain if it names one in `tools=`."""
    call = request.tool_call
    id, name, emit = str(call["id"]), call["name"], request.runtime.stream_writer
    is_board_tool = request.tool is None  # The tool node knows only the agent's own tools.
    reply = last_turn(node.messages)[0] or AIMessage("", tool_calls=[call], id=new_run_id())
    run_inner: Callable[[ToolCallRequest], Awaitable[ToolOutput]] = partial(call_handler, handler, caller=caller)

    async def work() -> ToolOutput:
        cancellation.check()
        if run.streams_calls:
            emit(CallStarted(id, name, call["args"]))
        if is_board_tool:
            # The tool node runs the tool that `tool_for` makes, and that tool hands the call to the board.
            return await run_inner(request.override(tool=node.tool_for(request, reply, run.span)))
        await caller.may_write()
        with node.board.tracer.tool_call(name, call["args"], call_id=id, parent=run.span) as span:
            history = partial(node.conversation.history_before, reply)
            with node.toolset.foreign_call(name, call["args"], history) as problem, redacting_errors(node.board.user):
                output = error_result(call, f"{name} was not run. {problem}") if problem else await run_inner(request)
            output = redact_output(output, node.board.user)
            span.finish(model_spans.as_result(output))
        return output

    if is_board_tool:
        node.expect(call, reply)
    with cancellation.obeying(*node.stops), caller.cancellable():
        output = await order.run(request, work, caller)
    if run.streams_calls:
        result = model_spans.as_result(output)
        emit(CallFinished(id, name, call["args"], result.text, result.is_error))
    return output


async def call_handler(handler: Callable[..., Any], request: object, caller: Caller) -> Any:
    """Call the next middleware, which is sync or async as the caller is."""
    return await handler(request) if caller.is_async else handler(request)
