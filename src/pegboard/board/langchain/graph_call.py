"""A call that a graph makes. A function's `Command` goes to the graph, and its exception to the graph's middleware."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage, ToolMessage
from langgraph.types import Command

from pegboard.board.call import COMMAND, Call
from pegboard.board.core import ToolsetCore
from pegboard.board.function_calls import failure
from pegboard.board.langchain import commands
from pegboard.board.langchain.langgraph_internals import kept_for_run, tool_middleware_of
from pegboard.board.langchain.tool_redaction import redact_output, redacting_errors
from pegboard.board.sync_async import Caller
from pegboard.tools import ToolResult

_ERROR_MIDDLEWARE = {"ToolErrorMiddleware", "ToolRetryMiddleware"}


class Failure(NamedTuple):
    """A function's exception, on its way through a graph's middleware."""

    error: Exception
    call: Call
    result: ToolResult | None
    """What the model gets if no middleware handles the exception. With None, the run fails, as for any tool."""
    was_approved: bool


def failure_of(error: BaseException, configurable: Mapping[str, Any]) -> Failure | None:
    """The failure that this exception is, if one of the board's functions raised it in this run of the graph."""
    return next((each for each in list(kept_for_run(configurable).values()) if each.error is error), None)


def failed_writes(results: Iterable[BaseMessage], configurable: Mapping[str, Any]) -> list[str]:
    """The keys of the writes whose exceptions other middleware has made these results of."""
    ids = {each.tool_call_id for each in results if isinstance(each, ToolMessage)}
    calls = (each.call for each in list(kept_for_run(configurable).values()))
    return [call.key for call in calls if call.key and call.id in ids]


@dataclass
class GraphCall:
    """One attempt at a call. The call path reports to it, as the call's `graph`."""

    core: ToolsetCore
    call: Call
    configurable: Mapping[str, Any]
    can_recover: bool
    """Whether the outermost middleware will turn an exception that nothing has handled into its `Failure.result`."""
    was_approved: bool = False
    _command: Command[Any] | None = None
    _error: Exception | None = None

    async def run(self, caller: Caller) -> ToolResult:
        """Run the call. Raises the function's exception, if the graph has middleware that may act on it."""
        failures, call = kept_for_run(self.configurable), replace(self.call, graph=self)
        attempt = call.key or (self.configurable.get("checkpoint_ns"), call.id)
        if earlier := failures.get(attempt):
            if earlier.was_approved:  # It may have taken effect before it failed, and a yes is for one run of it.
                raise earlier.error
            del failures[attempt]
            await self.core.forget(call, caller)
        result = await self.core.run(call, caller)
        if self._error is None:
            return result
        fallback = None if self.handles_errors_of(call.name) else result
        failures[attempt] = Failure(self._error, call, fallback, self.was_approved)
        with redacting_errors(self.core.user):
            raise self._error

    def output(self, message: ToolMessage) -> Any:
        """What the tool gives the graph, given the message for its result."""
        if self._command is None:
            return message
        return redact_output(commands.with_message(self._command, message), self.core.user)

    def take_command(self, command: Command[Any]) -> ToolResult:
        """Keep a function's command, and return its result. The journal records both, for a replay."""
        self._command, result = command, commands.result_in(command, self.call.id)
        is_recorded = self.call.key and self.call.recovery != "none"
        return replace(result, meta={COMMAND: commands.pack(command, self.core.user)}) if is_recorded else result

    def take_error(self, error: Exception) -> ToolResult:
        """Keep a function's exception, and return the result for the journal."""
        has_middleware = any(_is_users(each) for each in tool_middleware_of(self.configurable))
        if not (self.handles_errors_of(self.call.name) or (self.can_recover and has_middleware)):
            return failure(self.call.name, error)
        self._error = error
        # A replay passes no middleware, so it must not tell the model what that would have masked.
        return ToolResult.error(f"{self.call.name} ran, and failed.")

    def restore(self, result: ToolResult) -> ToolResult:
        """The call's real result, given what the journal has for it."""
        if self._error is not None:
            return failure(self.call.name, self._error)
        tool = self.core.find_tool(self.call.name)
        # Only a function's: a server must not be able to steer the graph.
        if tool and tool.server is None and self._command is None and (packed := (result.meta or {}).get(COMMAND)):
            self._command = commands.unpack(packed)
        return result

    def handles_errors_of(self, name: str) -> bool:
        """Whether one of LangChain's middlewares for errors watches this tool."""
        return any(
            _ERROR_MIDDLEWARE.intersection(kind.__name__ for kind in type(each).__mro__)
            and ((names := getattr(each, "_tool_filter", None)) is None or name in names)
            for each in tool_middleware_of(self.configurable)
        )


def _is_users(middleware: object) -> bool:
    return not type(middleware).__module__.startswith("pegboard.")
