"""Inputs and outputs as a trace keeps them: plain, bounded and free of secrets."""

import itertools
import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pegboard._text import each_string, encodable, strings_in
from pegboard.redaction.secrets import redact, redact_keeping_names
from pegboard.tools.tool import Json

MAX_CHARACTERS = 16_000
"""For one attribute."""
MAX_MESSAGES = 40
_MAX_ITEMS = 20_000
_MAX_BREADTH = 100
_MAX_DEPTH = 20
_SHORTEST = 16
_NESTED = (dict, list, tuple)
_PLAIN = (str, int, type(None))


def snapshot(value: Any) -> Any:
    """A plain copy with a bounded number of items, which later changes to the value do not reach."""
    return _copy(value, _MAX_ITEMS, _MAX_DEPTH)


def _copy(value: Any, room: int, depth: int) -> Any:
    if not isinstance(value, _NESTED):
        if isinstance(value, float):
            return value if math.isfinite(value) else str(value)  # JSON has no NaN or infinity.
        if isinstance(value, bytes):
            return f"<{len(value):,} bytes>"
        return value if isinstance(value, _PLAIN) else str(value)
    if not value:
        return {} if isinstance(value, dict) else []
    if not depth or room < 2:
        return "…"
    # A container's items share its room equally, so that a large one cannot crowd out the others.
    count = min(len(value), _MAX_BREADTH, room)
    share, depth, more = room // count, depth - 1, len(value) - count
    if isinstance(value, dict):
        pairs = itertools.islice(value.items(), count) if more else value.items()
        mapping = {str(key): item if type(item) is str else _copy(item, share, depth) for key, item in pairs}
        return {**mapping, "…": _more(more)} if more else mapping
    items = [_copy(item, share, depth) for item in value[:count]]
    return [*items, _more(more)] if more else items


def clean(text: str | None, user: str | None) -> str | None:
    """Text with its secrets removed, and then cut to size: a cut made first could leave half of one."""
    return text and _cut(redact(text, user), MAX_CHARACTERS)


def clean_all(attributes: Mapping[str, Any], user: str | None) -> Json:
    """As `clean`, for a span's attributes. Ids and names keep whatever they have in common with a secret."""
    given = redact_keeping_names({key: value for key, value in attributes.items() if value is not None}, user)
    return {key: fit(value) for key, value in given.items()}


def fit(value: Any) -> Any:
    """A snapshot cut to the size of one attribute."""
    if isinstance(value, str):
        return _cut(value, MAX_CHARACTERS)
    if not isinstance(value, dict | list):
        return value
    sizes = [len(text) for text in strings_in(value)]
    if sum(sizes) <= MAX_CHARACTERS:
        return value
    if len(sizes) * _SHORTEST > MAX_CHARACTERS:  # Too many strings to keep a little of each.
        return _cut(json.dumps(value, ensure_ascii=False), MAX_CHARACTERS)
    # Short strings stay whole, and the long ones share what is left.
    room = MAX_CHARACTERS
    for done, size in enumerate(sorted(sizes)):
        if size > (share := room // (len(sizes) - done)):
            break
        room -= size
    return each_string(value, lambda text: _cut(text, share))


def for_opentelemetry(attributes: Json) -> Json:
    """Clean attributes as a span takes them: structures as JSON text, and nothing that UTF-8 cannot hold."""

    def flat(value: Any) -> Any:
        text = json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value
        return encodable(text) if isinstance(text, str) else text

    return {key: flat(value) for key, value in attributes.items()}


def new_messages(messages: Sequence[Any], convert: Callable[[Any], Json], *, first: bool) -> list[Json]:
    """The messages that a request adds to its run. Keeping all of them each time would make a run's size quadratic.

    The first request has the system prompt and the end of the history. A later one has what follows the model's turn.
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
    # Media is named, never spelled out.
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


def _cut(text: str, limit: int) -> str:
    """Keep the start, and the end, where an error's cause usually is."""
    if len(text) <= limit:
        return text
    tail = limit // 4
    return f"{text[: limit - tail]} … [{len(text) - limit:,} characters left out] … {text[-tail:]}"


def _more(count: int) -> str:
    return f"[{count:,} more left out]"
