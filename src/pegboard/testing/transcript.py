"""A model's request and reply as a recording has them: the same for every provider, and with no random ids."""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import Any, Self

from langchain.agents.middleware.types import ModelRequest
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from pydantic import TypeAdapter

from pegboard._text import each_string, strings_in
from pegboard.agent.model_spans import ModelId
from pegboard.agent.models.wire import is_media
from pegboard.agent.requests import messages_of
from pegboard.testing.tape import plain
from pegboard.tools import Json
from pegboard.tools.langchain import definition_of
from pegboard.tools.names import new_call_id
from pegboard.tools.result import RESULT_ID

_ROLES = {"human": "user", "ai": "assistant"}
_CALL_BLOCKS = ("tool_use", "tool_call", "invalid_tool_call", "function_call")
"""Blocks that only repeat one of the reply's `tool_calls`."""
_FOR_THE_PROVIDER = ("id", "index", "signature", "encrypted_content", "extras", "data")
_KEPT_EXTRAS = ("reasoning_content", "refusal")
_KEPT_METADATA = ("finish_reason", "stop_reason", "stopReason", "done_reason", "incomplete_details", "model_provider")
_WORD = re.compile(r"[\w-]{5,}")


class Transcript:
    """One request as plain data. Its calls' ids are left out, and its stored results are numbered in order."""

    def __init__(self, messages: Sequence[BaseMessage], **fields: object) -> None:
        given = {name: value for name, value in fields.items() if value}
        described = plain({"messages": list(map(_message, messages)), **given})
        ids = dict.fromkeys(id for text in strings_in(described["messages"]) for id in RESULT_ID.findall(text))
        self._numbered = {id: f"<result{number}>" for number, id in enumerate(ids, 1)}
        self.request: Json = self._renamed(described, RESULT_ID, self._numbered)

    @classmethod
    def of(cls, request: ModelRequest[Any], other_tools: Sequence[Json] = ()) -> Self:
        """Return the transcript of an agent's request."""
        schema = getattr(request.response_format, "schema", request.response_format)
        return cls(
            messages_of(request),
            model=ModelId.of(request.model).name,
            tools=list(map(_tool, [*request.tools, *other_tools])),
            tool_choice=request.tool_choice,
            response_format=schema and _schema(schema),
        )

    def describe(self, reply: AIMessage) -> Json:
        """Return what a replay needs of the reply. Signatures and ids are left out, since no provider will see it."""
        content = reply.content if isinstance(reply.content, str) else list(filter(None, map(_block, reply.content)))
        fields = {
            "content": content,
            "calls": [{"name": call["name"], "args": call["args"]} for call in reply.tool_calls],
            "invalid_calls": [{"name": call["name"], "args": call["args"]} for call in reply.invalid_tool_calls],
            "extras": {key: value for key in _KEPT_EXTRAS if (value := reply.additional_kwargs.get(key))},
            "metadata": {key: value for key in _KEPT_METADATA if (value := reply.response_metadata.get(key))},
            "usage": reply.usage_metadata,
        }
        return self._renamed(plain({name: value for name, value in fields.items() if value}), RESULT_ID, self._numbered)

    def reply(self, described: Json) -> AIMessage:
        """Return the reply that `describe` gave this for. Its ids are new, so no journal takes it for an old one."""
        ids = {number: id for id, number in self._numbered.items()}
        described = self._renamed(described, re.compile(r"<result\d+>"), ids)
        return AIMessage(
            described.get("content", ""),
            tool_calls=[{**call, "id": new_call_id()} for call in described.get("calls", ())],
            invalid_tool_calls=[{**call, "id": new_call_id()} for call in described.get("invalid_calls", ())],
            additional_kwargs=described.get("extras", {}),
            response_metadata=described.get("metadata", {}),
            usage_metadata=described.get("usage"),
        )

    @staticmethod
    def _renamed(value: Json, pattern: re.Pattern[str], names: dict[str, str]) -> Json:
        if not names:
            return value
        return dict(each_string(value, lambda text: pattern.sub(lambda it: names.get(it[0], it[0]), text)))


def _message(message: BaseMessage) -> Json:
    described: Json = {"role": _ROLES.get(message.type, message.type)}
    text = str(message.text)
    if isinstance(message, ToolMessage):
        described["name"] = message.name
        if message.tool_call_id in text:  # A function may quote its `ToolContext.call_id`.
            text = _WORD.sub(lambda word: "<call id>" if word[0] == message.tool_call_id else word[0], text)
        if message.status == "error":
            described["is_error"] = True
    if text:
        described["text"] = text
    if isinstance(message, AIMessage):
        if message.tool_calls:
            described["calls"] = [{"name": call["name"], "args": call["args"]} for call in message.tool_calls]
    elif media := [_digest(block) for block in message.content_blocks if is_media(dict(block))]:
        described["media"] = media
    return described


def _digest(block: Any) -> str:
    source = [block.get(key) for key in ("base64", "url", "file_id", "text")]
    return f"{block.get('mime_type') or block['type']} {hashlib.sha256(json.dumps(source).encode()).hexdigest()[:16]}"


def _block(block: str | Json) -> str | Json | None:
    if isinstance(block, str) or is_media(block):
        return block
    if block.get("type") in _CALL_BLOCKS:
        return None
    return {
        key: _block(value) if key == "reasoning_content" and isinstance(value, dict) else value
        for key, value in block.items()
        if key not in _FOR_THE_PROVIDER
    }


def _tool(tool: Any) -> Json:
    shown = definition_of(tool)
    return dict(shown.get("function", shown))


def _schema(schema: Any) -> Any:
    return schema if isinstance(schema, dict) else TypeAdapter(schema).json_schema()
