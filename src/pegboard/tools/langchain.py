"""Converting tools and results to and from LangChain's types."""

import json
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, InjectedToolCallId
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_core.utils.pydantic import get_fields
from pydantic import ValidationError

from pegboard.errors import ConfigError
from pegboard.tools.arguments import model_refusal
from pegboard.tools.context import NOTHING_SUPPLIED, Supplied
from pegboard.tools.injected import tool_runtime
from pegboard.tools.model_content import images_of, text_of
from pegboard.tools.names import new_call_id
from pegboard.tools.result import ToolResult, to_result
from pegboard.tools.tool import Json


def definition_of(tool: Any) -> Json:
    """Return one of a request's tools as plain data. A dict is kept in whichever provider's form it has."""
    return tool if isinstance(tool, dict) else convert_to_openai_tool(tool)


def message_content(result: ToolResult, *, images: bool) -> str | list[str | Json]:
    """Return a result as the content of a tool message, which is never empty.

    It is a plain string, unless the result has images and `images` says that the model accepts them.
    """
    text = text_of(result)
    shown = images_of(result) if images else []
    blocks = [{"type": "image", "base64": image.data, "mime_type": image.mime_type} for image in shown]
    return [{"type": "text", "text": text}, *blocks] if blocks else text


def unwrap_langchain_tool(
    tool: BaseTool, runtimes: Sequence[str]
) -> tuple[Json, Callable[[Json, Supplied], Any] | None, Callable[[Json, Supplied], Awaitable[Any]] | None]:
    """Return a LangChain tool's schema, its sync function and its async function. Either function may be None.

    `runtimes` names its parameters that take a `ToolRuntime`.
    """
    if isinstance(shown := tool.tool_call_schema, dict):
        schema = dict(shown)
    else:
        if injected := set(_needs_from_a_graph(tool, shown)).difference(runtimes):
            raise ConfigError(
                f"{tool.name} needs {', '.join(sorted(injected))} from a graph, which a board cannot give it. "
                "Pass it to the agent instead: create_agent(model, board, tools=[...])."
            )
        # A tool that takes one string has no schema of its own, and LangChain makes one up.
        describe = getattr(shown, "model_json_schema", None) if tool.args_schema else None
        schema = dict(describe() if describe else convert_to_openai_tool(tool)["function"]["parameters"])
    schema.pop("description", None)

    def request(arguments: Json, supplied: Supplied) -> Json:
        arguments = arguments | {name: tool_runtime(supplied) for name in runtimes}
        # Only a whole tool call gets back a message, with its status and artifact.
        return {
            "type": "tool_call",
            "name": tool.name,
            "args": arguments,
            "id": supplied.context.call_id or new_call_id(),
        }

    def call(arguments: Json, supplied: Supplied = NOTHING_SUPPLIED) -> Any:
        with _refusals_as_feedback(tool):
            return _result(tool, tool.invoke(request(arguments, supplied)))

    async def acall(arguments: Json, supplied: Supplied = NOTHING_SUPPLIED) -> Any:
        with _refusals_as_feedback(tool):
            return _result(tool, await tool.ainvoke(request(arguments, supplied)))

    is_sync, is_async = getattr(tool, "func", True), getattr(tool, "coroutine", True)
    # LangChain's own `_arun` would run the tool in the loop's default executor, and could fill it.
    is_async = is_async and type(tool)._arun is not BaseTool._arun
    return schema, call if is_sync else None, acall if is_async else None


def _needs_from_a_graph(tool: BaseTool, shown: Any) -> list[str]:
    """Return the arguments that are hidden from the model, except the call's id, which a board can supply."""
    fields = get_fields(tool.get_input_schema())
    hidden = {name: getattr(fields[name], "metadata", ()) for name in fields.keys() - get_fields(shown).keys()}
    return [
        name
        for name, marks in hidden.items()
        if not any(mark is InjectedToolCallId or isinstance(mark, InjectedToolCallId) for mark in marks)
    ]


@contextmanager
def _refusals_as_feedback(tool: BaseTool) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        # An error from any other pydantic model was raised inside the tool, so it is not about the arguments.
        if error.title != tool.get_input_schema().__name__:
            raise
        raise model_refusal(tool.name, error) from None


def _result(tool: BaseTool, output: Any) -> Any:
    """A tool's message as a result. A command is left for whoever is calling."""
    if isinstance(output, list):
        return ToolResult.error(
            f"{tool.name} ran, and returned several commands or messages, where a board takes one. "
            "Pass it to the agent instead: create_agent(model, board, tools=[...])."
        )
    return result_of_message(output) if isinstance(output, ToolMessage) else output


def result_of_message(message: ToolMessage) -> ToolResult:
    """Return a tool message as a result, with its artifact as the data."""
    blocks = [_block(dict(block)) for block in message.content_blocks]
    return ToolResult(blocks, to_result(message.artifact).data, is_error=message.status == "error")


def _block(block: Json) -> Json:
    """A LangChain content block in MCP's form."""
    kind, mime_type = block["type"], block.get("mime_type", "application/octet-stream")
    if "base64" in block and kind in ("image", "audio"):
        return {"type": kind, "data": block["base64"], "mimeType": mime_type}
    if "base64" in block:
        return {"type": "resource", "resource": {"uri": f"{kind}:", "mimeType": mime_type, "blob": block["base64"]}}
    if "url" in block:
        return {"type": "resource_link", "name": kind, "uri": block["url"]}
    return {
        "type": "text",
        "text": block["text"] if "text" in block else json.dumps(block.get("value", block), default=str),
    }
