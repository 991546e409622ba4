"""The hooks that go outside the user's middleware, as `BoardMiddleware` goes inside it."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from langchain.agents.middleware.types import AgentMiddleware, ToolCallRequest, TracePolicy, omit_payload

from pegboard.agent.tool_calls import CallRunner, call_handler
from pegboard.agent.write_order import ToolOutput
from pegboard.board.sync_async import Caller, run_async, run_sync


class OutermostCalls(AgentMiddleware[Any, Any, Any]):
    """Orders and reports calls outside other middleware, which may hold a call up, repeat it or change its result."""

    trace_policy = TracePolicy(process_inputs=omit_payload, process_outputs=omit_payload)

    def __init__(self, runner: CallRunner) -> None:
        self.runner = runner

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolOutput]) -> ToolOutput:
        """Run the inner middleware and the call, once the earlier writes have finished."""
        return run_sync(partial(self._run, request, handler))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolOutput]]
    ) -> ToolOutput:
        """The async form of `wrap_tool_call`."""
        return await run_async(partial(self._run, request, handler))

    async def _run(self, request: ToolCallRequest, handler: Callable[..., Any], caller: Caller) -> ToolOutput:
        return await self.runner.supervise(request, partial(call_handler, handler, request, caller), caller)
