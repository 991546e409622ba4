"""LangChain's messages to and from the Chat Completions form."""

import json
import re
from typing import Any

from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, convert_to_openai_messages
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.output_parsers.openai_tools import make_invalid_tool_call

from pegboard.agent.models.failures import Refusal
from pegboard.tools.names import new_call_id
from pegboard.tools.tool import Json

_ROLES = {"human": "user", "system": "system"}
_REASONING = ("reasoning_content", "reasoning")
# A call's name is whatever the model wrote, and one that a provider refuses would spoil the thread for good.
_UNSAFE = re.compile(r"[^a-zA-Z0-9_-]")
_to_json = json.JSONEncoder(ensure_ascii=False).encode


def to_wire(message: BaseMessage, origin: str) -> Json:
    """Reasoning and signatures go back only to `origin`, the model that wrote them: another would refuse them."""
    kind, content = message.type, message.content
    if kind == "tool":
        text = content if isinstance(content, str) else message.text
        return {"role": "tool", "tool_call_id": message.tool_call_id, "content": text}  # type: ignore[attr-defined]
    if kind in _ROLES and isinstance(content, str):
        return {"role": _ROLES[kind], "content": content}
    if not isinstance(message, AIMessage):
        return convert_to_openai_messages(message)

    wire: Json = {"role": "assistant", "content": content if isinstance(content, str) else message.text}
    replay = message.additional_kwargs.get("replay", {}).get(origin, {})
    calls = [(call["id"], call["name"], _to_json(call["args"])) for call in message.tool_calls]
    # Servers that parse the history fail on broken JSON. The call's result quotes it.
    calls += [(call["id"], call["name"] or "", "{}") for call in message.invalid_tool_calls]
    if calls:
        extras = replay.get("calls", {})
        wire["content"] = wire["content"] or None
        wire["tool_calls"] = [
            {
                "id": id,
                "type": "function",
                "function": {"name": _UNSAFE.sub("_", name)[:64] or "unnamed", "arguments": arguments},
                **extras.get(id, {}),
            }
            for id, name, arguments in calls
        ]
    return wire | replay.get("message", {})


class Reply:
    """Collects one answer, from a whole completion or from the events of a stream."""

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._calls: list[Json] = []
        self._reasoning: Json = {}
        self._metadata: Json = {}
        self._usage: Json = {}

    def whole(self, completion: object) -> AIMessage:
        if not isinstance(completion, dict) or not (completion.get("choices") or completion.get("error")):
            raise Refusal({"message": "the reply is not a chat completion", "code": 404})
        text, reasoning = self._read(completion, "message")
        valid, invalid = self._parsed_calls()
        return AIMessage(text, tool_calls=valid, invalid_tool_calls=invalid, **self._fields(reasoning))

    def add(self, event: Any) -> AIMessageChunk | None:
        """Give the event's words, if it has any. Calls are held until they are whole."""
        text, reasoning = self._read(event, "delta")
        if not (text or reasoning):
            return None
        return AIMessageChunk(content=text, additional_kwargs={"reasoning_content": reasoning} if reasoning else {})

    def last_piece(self) -> AIMessageChunk:
        if "finish_reason" not in self._metadata and not self._usage:
            raise IncompleteStreamError("The stream ended with no finish reason.")
        valid, invalid = self._parsed_calls()
        calls = [(call, _to_json(call["args"])) for call in valid]
        # LangChain completes the JSON of a streamed call, so one that was cut off would run with half its text.
        calls += [(call, f"broken JSON: {call['args']}") for call in invalid]
        chunks = [
            tool_call_chunk(name=call["name"], args=text, id=call["id"], index=index)
            for index, (call, text) in enumerate(calls)
        ]
        return AIMessageChunk(content="", tool_call_chunks=chunks, chunk_position="last", **self._fields(""))

    def _read(self, event: Json, part: str) -> tuple[str, str]:
        choice = (event.get("choices") or [{}])[0]
        if error := event.get("error") or choice.get("error"):
            raise Refusal(error)
        self._usage = event.get("usage") or self._usage
        if reason := choice.get("finish_reason"):
            self._metadata = {"finish_reason": reason, "model_name": event.get("model")}
        message = choice.get(part) or {}
        for call in message.get("tool_calls") or ():
            self._add_call(call)
        for detail in message.get("reasoning_details") or ():
            self._add_detail(detail)
        reasoning = ""
        if field := next((field for field in _REASONING if isinstance(message.get(field), str)), None):
            reasoning = message[field]
            self._reasoning[field] = self._reasoning.get(field, "") + reasoning
        text = message.get("content") or message.get("refusal") or ""
        return (text if isinstance(text, str) else AIMessage(text).text), reasoning

    def _add_call(self, piece: Json) -> None:
        function, index = piece.get("function") or {}, piece.get("index")
        call = next((call for call in reversed(self._calls) if call["index"] == index), None)
        # Gemini sends whole calls, all with one index or with none.
        if call is None or (function.get("name") and (index is None or piece.get("id") not in (None, "", call["id"]))):
            id = piece.get("id")
            if not id or any(id == other["id"] for other in self._calls):
                id = new_call_id()
            self._calls.append(call := {"index": index, "id": id, "function": {"name": "", "arguments": ""}})
        arguments = function.get("arguments") or ""
        call["function"]["name"] = function.get("name") or call["function"]["name"]
        call["function"]["arguments"] += arguments if isinstance(arguments, str) else _to_json(arguments)
        if extra := piece.get("extra_content"):
            call["extra_content"] = extra

    def _add_detail(self, piece: Json) -> None:
        details = self._reasoning.setdefault("reasoning_details", [])
        last = details[-1] if details else {}
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type", ""))
        if field and all(last.get(key) == piece.get(key) for key in ("type", "index")) and not last.get("signature"):
            joined = (last.get(field) or "") + (piece.get(field) or "")
            last.update({key: value for key, value in piece.items() if value is not None}, **{field: joined})
        else:
            details.append(dict(piece))

    def _parsed_calls(self) -> tuple[list[Any], list[Any]]:
        valid, invalid = [], []
        for call in self._calls:
            try:
                arguments = json.loads(call["function"]["arguments"].strip() or "{}", strict=False)
                if not isinstance(arguments, dict | None):
                    raise ValueError("The arguments must be a JSON object.")
                valid.append({"id": call["id"], "name": call["function"]["name"], "args": arguments or {}})
            except ValueError as error:
                invalid.append(make_invalid_tool_call(call, str(error)))
        return valid, invalid

    def _fields(self, reasoning: str) -> Json:
        extra: Json = {"reasoning_content": reasoning} if reasoning else {}
        signed = {c["id"]: {"extra_content": c["extra_content"]} for c in self._calls if "extra_content" in c}
        if self._calls and (signed or self._reasoning):
            extra["replay"] = {self._origin: {"message": self._reasoning, "calls": signed}}
        fields: Json = {"additional_kwargs": extra, "response_metadata": self._metadata}
        if usage := self._usage:
            read, written = usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0
            details = usage.get("prompt_tokens_details") or {}
            cache = {"cache_read": details.get("cached_tokens") or 0}
            if details.get("cache_write_tokens"):
                cache["cache_creation"] = details["cache_write_tokens"]
            thought = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0
            fields["usage_metadata"] = {
                "input_tokens": read,
                "output_tokens": written,
                "total_tokens": read + written,
                "input_token_details": cache,
                "output_token_details": {"reasoning": thought},
            }
        return fields
