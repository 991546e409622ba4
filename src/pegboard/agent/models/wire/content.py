"""Normalising messages from any source into non-empty system, user, assistant and tool messages."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    ChatMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from langchain_core.messages.tool import tool_call

from pegboard._text import encodable
from pegboard.tools import Json

Message = TypeVar("Message", bound=BaseMessage)

REASONING_BLOCKS = {"thinking", "redacted_thinking", "reasoning", "reasoning_content"}
_MEDIA = re.compile(r"(input_)?(image|file|document|audio|video|media)(_url)?")
_TEXT_BLOCKS = {"text", "input_text", "output_text"}


def blocks_of(message: BaseMessage) -> list[Json]:
    """Return a message's content as a list of blocks, whether it is stored as a string or a list."""
    parts = [message.content] if isinstance(message.content, str) else message.content
    return [text_block(part) if isinstance(part, str) else part for part in parts if part]


def is_media(block: str | Json) -> bool:
    """Return whether a content block is an image, a file or a recording."""
    return isinstance(block, dict) and bool(_MEDIA.fullmatch(block.get("type", "")))


def text_block(text: str) -> Json:
    """Return a content block that holds `text`."""
    return {"type": "text", "text": text}


def changed(message: Message, **fields: Any) -> Message:
    """Return a copy of the message with these fields replaced."""
    return message.model_copy(update=fields)


def compact(blocks: list[Json]) -> str | list[Any]:
    """Join the blocks into one string if they are all bare text, since some servers accept nothing else."""
    if all(block.keys() == {"type", "text"} and block["type"] == "text" for block in blocks):
        return "\n\n".join(block["text"] for block in blocks)
    return blocks


def is_system(message: BaseMessage) -> bool:
    """Return whether the message has the system or the developer role."""
    return isinstance(message, SystemMessage) or getattr(message, "role", None) in ("system", "developer")


def plain(messages: Iterable[AnyMessage]) -> list[AnyMessage]:
    """Convert the messages to system, user, assistant and tool messages, none of them empty.

    Calls and results that were only content blocks become tool calls and tool messages. An empty user or tool message
    gets a placeholder, and any other empty message is dropped.
    """
    result: list[AnyMessage] = []
    for given in messages:
        if _is_plain(given):
            result.append(given)
            continue
        for message in _as_standard_messages(given):
            message = _well_formed(message)
            if _has_content(message):
                result.append(message)
            elif isinstance(message, HumanMessage | ToolMessage):
                result.append(changed(message, content="(no output)" if message.type == "tool" else "(empty message)"))
    return result


def _is_plain(message: AnyMessage) -> bool:
    """Return whether a message surely needs no repair. Nearly all do not, and every step goes through them all."""
    text = message.content
    if not (isinstance(text, str) and text.isascii()):
        return False
    if type(message) is AIMessage:
        return not message.invalid_tool_calls and bool(text.strip() if text else message.tool_calls)
    return type(message) in (ToolMessage, HumanMessage, SystemMessage) and bool(text.strip())


def _as_standard_messages(message: AnyMessage) -> Iterator[AnyMessage]:
    if isinstance(message, AIMessage):
        yield _with_every_call(message)
    elif isinstance(message, ToolMessage | SystemMessage):
        yield message
    elif is_system(message):
        yield SystemMessage(message.content, id=message.id)
    elif isinstance(message, ChatMessage) and message.role in ("assistant", "ai", "model"):
        yield AIMessage(message.content, id=message.id)
    elif isinstance(message.content, list) and any(each.get("type") == "tool_result" for each in blocks_of(message)):
        # Anthropic's form, in which results are blocks of a user's message.
        for block in blocks_of(message):
            if block.get("type") == "tool_result":
                status = "error" if block.get("is_error") else "success"
                yield ToolMessage(block.get("content") or "", tool_call_id=block.get("tool_use_id", ""), status=status)
        if rest := [block for block in blocks_of(message) if block.get("type") != "tool_result"]:
            yield HumanMessage(compact(rest), id=message.id)
    else:
        yield message if isinstance(message, HumanMessage) else HumanMessage(message.content, id=message.id)


def _with_every_call(reply: AIMessage) -> AIMessage:
    # Servers that parse the history fail on broken JSON, so such a call goes with no arguments.
    calls = [tool_call(name=call["name"] or "", args={}, id=call["id"]) for call in reply.invalid_tool_calls]
    if not (calls or reply.tool_calls) and isinstance(reply.content, list):
        uses = [block for block in blocks_of(reply) if block.get("type") == "tool_use"]
        calls = [tool_call(name=use.get("name", ""), args=use.get("input") or {}, id=use.get("id")) for use in uses]
    return changed(reply, tool_calls=[*reply.tool_calls, *calls], invalid_tool_calls=[]) if calls else reply


def _well_formed(message: Message) -> Message:
    if isinstance(message.content, str):
        text = encodable(message.content) if message.content.strip() else ""
        return message if text == message.content else changed(message, content=text)
    blocks = []
    for block in blocks_of(message):
        if block.get("type") not in _TEXT_BLOCKS:
            blocks.append(block)
        elif (text := block.get("text") or "").strip():
            blocks.append({**block, **text_block(encodable(text))})
    return message if blocks == message.content else changed(message, content=blocks)


def _has_content(message: BaseMessage) -> bool:
    if isinstance(message, AIMessage) and message.tool_calls:
        return True
    if isinstance(message.content, str):
        return bool(message.content)
    return any(block.get("type") not in REASONING_BLOCKS for block in blocks_of(message))
