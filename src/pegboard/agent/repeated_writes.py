"""Noticing a model that makes the same write, with the same result, step after step."""

from collections.abc import Sequence

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage

from pegboard.board import ToolsetCore

WARN_AFTER = 3
STOP_AFTER = 10
"""This is well after the warning, since the model may be polling with a tool that is not marked read-only."""

NOTE = (
    "[Not part of the result: you have now made this same call {count} steps running, with the same result each time. "
    "Unless you are waiting for that to change, do something else or answer the user.]"
)


def repeats(messages: Sequence[AnyMessage], toolset: ToolsetCore) -> int:
    """Return how many of the latest steps made the same calls, with a write among them, and got the same results."""
    newest, count, results = None, 0, {}
    for message in reversed(messages):
        if isinstance(message, ToolMessage):
            results[message.tool_call_id] = message.content
            continue
        if not isinstance(message, AIMessage) or not _writes(message, toolset):
            break
        step = [(call["name"], call["args"], results.get(call["id"] or "")) for call in message.tool_calls]
        newest = newest or step
        if step != newest:
            break
        count, results = count + 1, {}
    return count


def _writes(reply: AIMessage, toolset: ToolsetCore) -> bool:
    return any((tool := toolset.find_tool(call["name"])) and not tool.read_only for call in reply.tool_calls)
