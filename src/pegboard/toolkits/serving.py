"""Plain functions as an MCP server of read-only tools."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Annotated, Any

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp_types import CallToolResult, InputRequiredResult, TextContent, ToolAnnotations
from pydantic import BaseModel

from pegboard._text import shorten
from pegboard.errors import PegboardError
from pegboard.tools.result import TEXT_IS_COMPLETE


class ToolkitError(PegboardError):
    """Raised by a tool that cannot answer. The model receives the message as an error result."""


class Result(BaseModel):
    """What a tool returns: programs get the fields that are not None, and a model gets `as_text()`."""

    def as_text(self) -> str:
        """Return the text that a model reads. By default this is the fields as JSON; override it to give sentences."""
        return self.model_dump_json(exclude_none=True)


class _Server(MCPServer):
    """A server that rejects unknown arguments.

    The SDK would drop them silently, so `location=Paris country=US` would give an answer for France.
    """

    parameters: dict[str, list[str]]

    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context[Any, Any] | None = None
    ) -> CallToolResult | InputRequiredResult:
        known = self.parameters.get(name, [])
        unknown = [key for key, value in arguments.items() if key not in known and value is not None]
        if unknown and name in self.parameters:
            extra = shorten(", ".join(unknown), 200)
            return _error(f"{name} was not run: there is no argument {extra}. It takes {', '.join(known)}.")
        return await super().call_tool(name, arguments, context)


def make_server(
    name: str, *functions: Callable[..., Any], instructions: str | None = None, open_world: bool = False
) -> MCPServer:
    """Build an MCP server with a read-only tool for each function, described by its docstring.

    Each function returns a `Result` or raises a `PegboardError`. One that is not async runs on a thread. Set
    `open_world` if the tools reach outside services.
    """
    # Without log_level=None the SDK would configure the logging of the program that it is mounted in.
    server = _Server(name, instructions=instructions, log_level=None)
    server.parameters = {each.__name__: list(inspect.signature(each).parameters) for each in functions}
    annotations = ToolAnnotations(read_only_hint=True, open_world_hint=open_world)
    for function in functions:
        description = " ".join((function.__doc__ or "").split())
        server.add_tool(_as_tool(function), description=description, annotations=annotations)
    return server


def _as_tool(function: Callable[..., Any]) -> Callable[..., Awaitable[CallToolResult]]:
    is_async = inspect.iscoroutinefunction(function)

    @wraps(function)
    async def tool(**arguments: Any) -> CallToolResult:
        try:
            result: Result = await (function(**arguments) if is_async else asyncio.to_thread(function, **arguments))
        except PegboardError as error:
            return _error(str(error))
        data = result.model_dump(mode="json", exclude_none=True)
        content = TextContent(text=result.as_text())
        return CallToolResult(content=[content], structured_content=data, _meta={TEXT_IS_COMPLETE: True})

    # With this form of return type, the SDK publishes the function's own result class as the output schema.
    signature = inspect.signature(function, eval_str=True)
    returns = Annotated[CallToolResult, signature.return_annotation]
    tool.__signature__ = signature.replace(return_annotation=returns)  # type: ignore[attr-defined]
    return tool


def _error(text: str) -> CallToolResult:
    return CallToolResult(content=[TextContent(text=text)], is_error=True)
