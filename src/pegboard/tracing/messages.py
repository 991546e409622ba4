"""Chat messages in the form that OpenTelemetry's GenAI conventions give them."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from pegboard.tools.tool import Json

MAX_MESSAGES = 40


def new_messages(messages: Sequence[Any], convert: Callable[[Any], Json], *, first: bool) -> list[Json]:
    """Return the messages that a model request adds to its run.

    For the first request, these are the system prompt and the end of the history. For a later one, they are the
    messages after the model's last reply. Recording every message each time would make a run's size quadratic.
    """
    kept = []
    for message in map(convert, itertools.islice(reversed(messages), MAX_MESSAGES)):
        if not first and message.get("role") in ("assistant", "ai"):
            break
        kept.append(message)
    if first and len(messages) > len(kept) and (opening := convert(messages[0])).get("role") == "system":
        kept.append(opening)
    return [_with_parts(message) for message in reversed(kept)]


def output_message(text: str | None, reasoning: str | None, tool_calls: Sequence[Json]) -> Json:
    """Return a model's reply as a GenAI message."""
    parts: list[Json] = [{"type": "reasoning", "content": reasoning}] if reasoning else []
    parts += [{"type": "text", "content": text}] if text else []
    parts += map(_call_part, tool_calls)
    return {"role": "assistant", "parts": parts, "finish_reason": "tool_call" if tool_calls else "stop"}


def _with_parts(message: Json) -> Json:
    """A chat message in the form of the GenAI conventions, if it is not in that form yet."""
    if "parts" in message:
        return message
    content = message.get("content") or []
    blocks = [content] if isinstance(content, str) else content
    # An image or a file is recorded as its type alone, such as `[image]`.
    texts = [each if isinstance(each, str) else each.get("text", f"[{each.get('type')}]") for each in blocks]
    parts: list[Json]
    if message.get("role") == "tool":
        parts = [{"type": "tool_call_response", "id": message.get("tool_call_id"), "response": "\n".join(texts)}]
    else:
        parts = [{"type": "text", "content": text} for text in texts]
    return {"role": message.get("role"), "parts": [*parts, *map(_call_part, message.get("tool_calls") or ())]}


def _call_part(call: Json) -> Json:
    named = call.get("function", call)
    arguments = named.get("arguments", named.get("args"))
    return {"type": "tool_call", "id": call.get("id"), "name": named.get("name"), "arguments": arguments}
