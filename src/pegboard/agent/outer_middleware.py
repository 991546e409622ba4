"""The hooks that go outside the user's middleware, as `BoardMiddleware` goes inside it."""

from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

from langchain.agents.middleware.types import (
    AgentMiddleware,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
    TracePolicy,
    omit_payload,
)

from pegboard.agent.models.handlers import AsyncHandler, Handler
from pegboard.agent.run_config import board_for
from pegboard.agent.tool_calls import CallRunner, call_handler
from pegboard.agent.tool_filter import with_stand_ins
from pegboard.agent.write_order import ToolOutput
from pegboard.board import Board, toolset_core
from pegboard.board.sync_async import Caller, run_async, run_sync


class OutermostRequests(AgentMiddleware[Any, Any, Any]):
    """Shows other middleware the board's tools in `request.tools`, so that it can filter them."""

    trace_policy = TracePolicy(process_inputs=omit_payload, process_outputs=omit_payload)

    def __init__(self, board: Board) -> None:
        self._board = board

    def wrap_model_call(self, request: ModelRequest[Any], handler: Handler) -> ModelResponse[Any]:
        """Pass the request on with a stand-in for each of the board's tools."""
        return run_sync(partial(self._run, request, handler))

    def awrap_model_call(
        self, request: ModelRequest[Any], handler: AsyncHandler
    ) -> Coroutine[Any, Any, ModelResponse[Any]]:
        """The async form of `wrap_model_call`."""
        return run_async(partial(self._run, request, handler))

    async def _run(self, request: ModelRequest[Any], handler: Callable[..., Any], caller: Caller) -> ModelResponse[Any]:
        offer = await toolset_core(board_for(request.runtime.context, self._board)).offer(caller)
        response: ModelResponse[Any] = await call_handler(handler, with_stand_ins(request, offer), caller)
        return response


class OutermostCalls(AgentMiddleware[Any, Any, Any]):
    """Orders and reports calls outside other middleware, which may hold a call up, repeat it or change its result."""

    trace_policy = TracePolicy(process_inputs=omit_payload, process_outputs=omit_payload)

    def __init__(self, runner: CallRunner) -> None:
        self.runner = runner

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolOutput]) -> ToolOutput:
        """Run the inner middleware and the call, once the earlier writes have finished."""
        return run_sync(partial(self._run, request, handler))

    def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolOutput]]
    ) -> Coroutine[Any, Any, ToolOutput]:
        """The async form of `wrap_tool_call`."""
        return run_async(partial(self._run, request, handler))

    async def _run(self, request: ToolCallRequest, handler: Callable[..., Any], caller: Caller) -> ToolOutput:
        return await self.runner.supervise(request, partial(call_handler, handler, request, caller), caller)
