"""Estimating how much of a model's context window messages and tools take."""

import json
from collections.abc import Callable, Iterable, Sequence

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, ToolMessage
from langchain_core.tools import BaseTool

from pegboard.agent.models.wire import is_media
from pegboard.tools import Json
from pegboard.tools.formats import count_tokens
from pegboard.tools.langchain import definition_of

_MESSAGE_TOKENS = 4
_MEDIA_TOKENS = 1500
_SHORTEST_RESULT = 100
_USUAL_ID = "call_9f3b72c41ad05e86b7c2d014"


def size_of(messages: Iterable[BaseMessage]) -> int:
    """Return an estimate of the messages' tokens."""
    return sum(_size(message, count_tokens) for message in messages)


def size_at_most(messages: Iterable[BaseMessage]) -> int:
    """Return an upper bound on the messages' tokens. It counts bytes, which is far quicker than `size_of`."""
    return sum(_size(message, lambda text: len(text.encode(errors="replace"))) for message in messages)


def size_of_tools(tools: Sequence[BaseTool | Json]) -> int:
    """Return an estimate of the tokens in the tools' definitions."""
    shown = [definition_of(tool) for tool in tools]
    return count_tokens(json.dumps(shown, ensure_ascii=False, separators=(",", ":"), default=str)) if shown else 0


def media_in(message: BaseMessage) -> int:
    """Return the number of images, files and recordings in a message."""
    return 0 if isinstance(message.content, str) else sum(map(is_media, message.content))


def room_for_history(window: int, fixed: int) -> int:
    """Return the tokens left for messages, after `fixed` for the tools and prompt and a quarter for the reply."""
    return max(window * 3 // 4 - fixed, window // 4)


def with_results_cut(messages: list[AnyMessage], room: int) -> list[AnyMessage]:
    """Return the messages with the middle of the longest results cut out, so that they fit in `room` tokens.

    This is the last resort, for results that were bounded for a larger window or not at all.
    """
    sizes = sorted(size_of([message]) for message in messages if isinstance(message, ToolMessage))
    left = room - size_of(messages) + sum(sizes)
    for fitted, size in enumerate(sizes):
        if size > (share := max(left // (len(sizes) - fitted), _SHORTEST_RESULT)):
            return [_cut(each, share) if isinstance(each, ToolMessage) else each for each in messages]
        left -= size
    return messages


def _cut(result: ToolMessage, tokens: int) -> ToolMessage:
    if size_of([result]) <= tokens:
        return result
    text = str(result.text)
    # Both ends stay, since a preview gives the id of the whole result at one of them.
    half = len(text) * tokens // max(count_tokens(text), 1) // 2
    if 2 * half < len(text):
        note = f"[{len(text) - 2 * half:,} characters are left out here, to fit the model's window.]"
        text = f"{text[:half]}\n{note}\n{text[len(text) - half :]}"
    if media_in(result):
        text += "\n[Its images and files are left out, to fit the model's window.]"
    return result.model_copy(update={"content": text})


def _size(message: BaseMessage, count: Callable[[str], int]) -> int:
    size = _MESSAGE_TOKENS + count(message.content if isinstance(message.content, str) else message.text)
    if isinstance(message, AIMessage) and message.tool_calls:
        # Ids are random, and the same conversation should always be summarised at the same point.
        size += count(str([{**call, "id": _USUAL_ID} for call in message.tool_calls]))
    return size + _MEDIA_TOKENS * media_in(message)
