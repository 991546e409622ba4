"""Running one of a model's tool calls inside LangGraph's tool node."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import AIMessage

from pegboard.agent import model_spans
from pegboard.agent.events import CallFinished, CallStarted
from pegboard.agent.messages import last_turn
from pegboard.agent.node_context import NodeContext
from pegboard.agent.replies import failure
from pegboard.agent.runs import Run
from pegboard.agent.tool_redaction import redact_answer, redacting_errors
from pegboard.agent.write_order import Answer, WriteOrder
from pegboard.board import cancellation
from pegboard.board.sync_async import Caller
from pegboard.store.records import new_run_id


async def run_call(
    request: ToolCallRequest,
    handler: Callable[..., Any],
    scene: NodeContext,
    run: Run,
    order: WriteOrder,
    caller: Caller,
) -> Answer:
    """Run a call to one of the board's tools, or to one of the agent's own, which LangChain runs as ever."""
    call = request.tool_call
    id, name, write = str(call["id"]), call["name"], request.runtime.stream_writer
    reply = last_turn(scene.messages)[0] or AIMessage("", tool_calls=[call], id=new_run_id())
    onward: Callable[[ToolCallRequest], Awaitable[Answer]] = partial(hand_on, handler, caller=caller)

    async def work() -> Answer:
        cancellation.check()
        if run.watched:
            write(CallStarted(id, name, call["args"]))
        if request.tool is None:
            return await onward(request.override(tool=scene.tool_for(request, reply, run.span)))
        await caller.may_write()
        with scene.board.tracer.tool_call(name, call["args"], call_id=id, parent=run.span) as span:
            history = partial(scene.conversation.history_before, reply)
            with scene.toolset.foreign_call(name, call["args"], history) as problem, redacting_errors(scene.board.user):
                answer = failure(call, f"{name} was not run. {problem}") if problem else await onward(request)
            answer = redact_answer(answer, scene.board.user)
            span.finish(model_spans.as_result(answer))
        return answer

    if request.tool is None:
        scene.expect(call, reply)
    with cancellation.obeying(*scene.stops), caller.cancellable():
        answer = await order.run(request, work, caller)
    if run.watched:
        result = model_spans.as_result(answer)
        write(CallFinished(id, name, call["args"], result.text, result.is_error))
    return answer


async def hand_on(handler: Callable[..., Any], request: object, caller: Caller) -> Any:
    """Call the next middleware, which is sync or async as the caller is."""
    return await handler(request) if caller.is_async else handler(request)
