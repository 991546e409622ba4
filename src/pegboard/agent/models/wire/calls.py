"""Pairing each tool call with exactly one result, and giving it an id and a name that the provider accepts."""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage

from pegboard.agent.models.wire.content import blocks_of, changed
from pegboard.agent.models.wire.reasoning import is_own, with_new_ids
from pegboard.agent.models.wire.target import Target
from pegboard.tools import Json

_NO_RESULT = "This call has no recorded result. It may or may not have run."
_PORTABLE_ID = re.compile(r"[a-zA-Z0-9_-]{1,40}")
_SHORT_ID = re.compile(r"[a-zA-Z0-9]{9}")
_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_-]")


class _Turn(NamedTuple):
    message: AnyMessage
    results: dict[int, ToolMessage]
    """The results of the message's tool calls, by the position of the call."""


def paired(messages: list[AnyMessage], target: Target) -> list[AnyMessage]:
    """Put exactly one result for each call straight after the message that made it.

    Results follow the order of their calls, because Gemini and Ollama match them by position. A call with no result
    gets a placeholder, and a result with no call is dropped.
    """
    used_ids: set[str] = set()
    result: list[AnyMessage] = []
    for message, results in _turns(messages):
        if isinstance(message, AIMessage) and message.tool_calls:
            message = _with_valid_calls(message, target, used_ids)
            result += [message, *_results_for(message, results)]
        else:
            result.append(message)
    return result


def one_in_a_turn(messages: list[AnyMessage]) -> list[AnyMessage]:
    """Split a message with several calls into one message for each, followed by its result. Run `paired` first."""
    result: list[AnyMessage] = []
    for message, results in _turns(messages):
        if isinstance(message, AIMessage) and len(message.tool_calls) > 1:
            for position, call in enumerate(message.tool_calls):
                result += [AIMessage("" if position else str(message.text), tool_calls=[call]), results[position]]
        else:
            result += [message, *results.values()]
    return result


def _turns(messages: list[AnyMessage]) -> list[_Turn]:
    turns: list[_Turn] = []
    # Some servers use one id many times. A result belongs to the latest turn that has its id.
    waiting: dict[str, tuple[_Turn, list[int]]] = {}
    for message in messages:
        if isinstance(message, ToolMessage):
            turn, positions = waiting.get(message.tool_call_id, (None, []))
            if turn and positions:
                turn.results[positions.pop(0)] = message
            continue
        turns.append(turn := _Turn(message, {}))
        if isinstance(message, AIMessage):
            ids = [call["id"] or "" for call in message.tool_calls]
            waiting.update({id: (turn, []) for id in ids})
            for position, id in enumerate(ids):
                waiting[id][1].append(position)
    return turns


def _results_for(reply: AIMessage, results: dict[int, ToolMessage]) -> Iterator[ToolMessage]:
    for position, call in enumerate(reply.tool_calls):
        result = results.get(position) or ToolMessage(_NO_RESULT, tool_call_id="", status="error")
        matches = (result.tool_call_id, result.name) == (call["id"], call["name"])
        yield result if matches else changed(result, tool_call_id=call["id"], name=call["name"])


def _with_valid_calls(reply: AIMessage, target: Target, used_ids: set[str]) -> AIMessage:
    calls: list[ToolCall] = []
    for call in reply.tool_calls:
        id = call["id"] or ""
        while id in used_ids or not _is_valid(id, reply, target):
            id = hashlib.sha256(ascii((id, len(used_ids))).encode()).hexdigest()[:9]
        used_ids.add(id)
        calls.append({**call, "id": id, "name": _NOT_IN_A_NAME.sub("_", call["name"])[:64] or "unnamed"})
    if calls == reply.tool_calls and isinstance(reply.content, str):
        return reply
    by_old_id = {old["id"]: new for old, new in reversed(list(zip(reply.tool_calls, calls, strict=True)))}
    reply = with_new_ids(changed(reply, tool_calls=calls), {old: new["id"] for old, new in by_old_id.items()})
    return (
        reply if isinstance(reply.content, str) else changed(reply, content=list(_content_with_calls(reply, by_old_id)))
    )


def _is_valid(id: str, reply: AIMessage, target: Target) -> bool:
    if target.short_ids:
        return bool(_SHORT_ID.fullmatch(id))
    if _PORTABLE_ID.fullmatch(id):
        return True
    # A service accepts its own ids in any form, and some hold a signature or the tool's name, so they must be kept.
    return bool(id) and (target.format is None or is_own(reply, target))


def _content_with_calls(reply: AIMessage, calls: dict[str | None, ToolCall]) -> Iterator[Json]:
    """Yield the reply's content blocks, with those that repeat a tool call updated to match `calls`.

    A call that has no block needs none, because LangChain's clients add it.
    """
    for block in blocks_of(reply):
        kind = block.get("type")
        if kind not in ("tool_use", "tool_call", "invalid_tool_call", "function_call"):
            yield block
        elif call := calls.pop(block.get("call_id", block.get("id")), None):
            if kind == "function_call":
                arguments = json.dumps(call["args"], ensure_ascii=False)
                yield {**block, "call_id": call["id"], "name": call["name"], "arguments": arguments}
            elif kind != "invalid_tool_call":
                field = "input" if kind == "tool_use" else "args"
                yield {**block, "id": call["id"], "name": call["name"], field: call["args"]}
