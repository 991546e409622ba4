"""A chat model for OpenAI's Responses API.

Requests ask OpenAI to store nothing. Reasoning comes back encrypted, is kept in the thread, and is sent again.
"""

from collections.abc import Iterator
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_openai_messages

from pegboard.agent.models.error_reports import InBandError
from pegboard.agent.models.http_model import HttpModel
from pegboard.agent.models.reply_parser import ReplyParser, as_json
from pegboard.tools.tool import Json

_TEXT_EVENTS = ("response.output_text.delta", "response.refusal.delta")
_REASONING_EVENTS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_FINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class ResponsesParser(ReplyParser):
    """Parses one Responses reply, streamed or not."""

    def __init__(self, origin: str) -> None:
        super().__init__(origin)
        self._items: list[Json] = []
        self._outline: list[Json] = []
        self._text_index: object = None
        self._streamed_text = self._streamed_reasoning = False

    def _read(self, event: Json) -> tuple[str, str]:
        kind = event.get("type")
        if kind in _TEXT_EVENTS:
            gap = "\n\n" if self._streamed_text and event.get("output_index") != self._text_index else ""
            self._streamed_text, self._text_index = True, event.get("output_index")
            return gap + event["delta"], ""
        if kind in _REASONING_EVENTS:
            self._streamed_reasoning = True
            return "", event["delta"]
        if kind == "error":
            raise InBandError(event)
        if kind == "response.output_item.done":
            self._items.append(event["item"])
        elif kind in _FINAL_EVENTS:
            return self._end(event["response"])
        elif kind is None:
            return self._end(event)
        return "", ""

    def _end(self, response: Json) -> tuple[str, str]:
        status = response.get("status")
        if response.get("error") or status in ("failed", "cancelled"):
            raise InBandError(response.get("error") or f"the response has the status {status!r}")
        if "output" not in response and not self._items:
            raise InBandError({"message": "the reply is not a Responses object", "code": 404})
        self._finished = True
        self._metadata = {"status": status, "model_name": response.get("model")}
        if incomplete := response.get("incomplete_details"):
            self._metadata["incomplete_details"] = incomplete
        if usage := response.get("usage"):
            cache, output = usage.get("input_tokens_details") or {}, usage.get("output_tokens_details") or {}
            self._set_usage(
                usage.get("input_tokens"), usage.get("output_tokens"), cache, output.get("reasoning_tokens")
            )
        # Some servers end a stream with an empty `output`, and others send no event for each item. Use the longer list.
        pairs = [self._add_item(item) for item in max(self._items, response.get("output") or [], key=len)]
        text, reasoning = ("\n\n".join(filter(None, (pair[n] for pair in pairs))) for n in (0, 1))
        return "" if self._streamed_text else text, "" if self._streamed_reasoning else reasoning

    def _add_item(self, item: Json) -> tuple[str, str]:
        kind, parts = item.get("type"), item.get("content") or []
        text = "".join(part.get("text") or part.get("refusal") or "" for part in parts)
        if kind == "reasoning":
            if item.get("encrypted_content"):
                self._outline.append({"summary": []} | _only(item, "type", "id", "summary", "encrypted_content"))
            return "", "\n\n".join(part["text"] for part in item.get("summary") or []) or text
        if kind == "function_call":
            call = self._start_call(item.get("call_id"), item.get("name") or "")
            call.add(item.get("arguments"))
            self._outline.append(_only(item, "type", "id") | {"call_id": call.id})
        elif kind == "message" and text:
            self._outline.append(_only(item, "type", "id", "phase") | {"length": len(text)})
            return text, ""
        return "", ""

    def _replay(self) -> Json:
        """Return an outline of the output items, in order, if the model needs them back.

        Reasoning items are kept whole. A message or a call has only a marker, since its content is in the `AIMessage`.
        """
        needed = any(item["type"] == "reasoning" or "phase" in item for item in self._outline)
        return {"items": self._outline} if needed else {}


class Responses(HttpModel):
    """A model behind a Responses endpoint."""

    wire_format = "responses"
    path = "/responses"
    parser_class = ResponsesParser

    def _body(self, messages: list[BaseMessage], options: Json, *, stream: bool) -> Json:
        body = {
            "model": self.model_name,
            "input": [item for message in messages for item in _items(message, self.origin)],
            "store": False,
            "max_output_tokens": options.pop("max_completion_tokens", options.pop("max_tokens")),
            **options,
            "include": list(dict.fromkeys(["reasoning.encrypted_content", *(options.get("include") or [])])),
            # The Responses API has no stop sequences.
            "stop": None,
            "stream": stream,
        }
        if tools := body.get("tools"):
            # The API defaults to strict mode, which makes every optional argument required.
            body["tools"] = [{"strict": False} | _flat(tool) if "function" in tool else tool for tool in tools]
        if isinstance(choice := body.get("tool_choice"), dict):
            body["tool_choice"] = _flat(choice)
        if effort := body.pop("reasoning_effort", None):
            body["reasoning"] = {**(body.get("reasoning") or {}), "effort": effort}
        if verbosity := body.pop("verbosity", None):
            body["text"] = {**(body.get("text") or {}), "verbosity": verbosity}
        if response_format := body.pop("response_format", None):
            lenient = {"strict": False} if "json_schema" in response_format else {}
            body["text"] = {**(body.get("text") or {}), "format": lenient | _flat(response_format)}
        return body

    def _without_refused_field(self, error_text: str, body: Json) -> Json | None:
        if "encrypted" not in error_text:
            return None
        # The service cannot decrypt reasoning from another account or region. And a model that does not reason refuses
        # a request to include its reasoning.
        if any(item.get("type") == "reasoning" for item in body["input"]):
            return body | {"input": [_without(item, "id") for item in body["input"] if item.get("type") != "reasoning"]}
        if body["include"]:
            self.refused.add("include")
            return body | {"include": None}
        return None

    @property
    def _llm_type(self) -> str:
        return "responses"


def _items(message: BaseMessage, origin: str) -> list[Json]:
    if isinstance(message, AIMessage):
        return list(
            _assistant_items(message, message.additional_kwargs.get("replay", {}).get(origin, {}).get("items", []))
        )
    if isinstance(message, ToolMessage):
        return [{"type": "function_call_output", "call_id": message.tool_call_id, "output": _content(message)}]
    role = getattr(message, "role", "system" if message.type == "system" else "user")
    return [{"role": role, "content": _content(message)}]


def _assistant_items(message: AIMessage, outline: list[Json]) -> Iterator[Json]:
    """Yield the input items for an assistant message, with each reasoning item in its original position.

    Text and calls come from the message and not from the outline, because middleware may have changed them.
    """
    calls = {call["id"]: (call["name"], as_json(call["args"])) for call in message.tool_calls}
    calls |= {call["id"]: (call["name"] or "unnamed", "{}") for call in message.invalid_tool_calls}
    text, outlined_ids = str(message.text), {entry.get("call_id") for entry in outline}
    texts_left = sum(entry["type"] == "message" for entry in outline)
    entries = [
        *([] if texts_left else [{"type": "message"}]),
        *outline,
        *({"type": "function_call", "call_id": id} for id in calls if id not in outlined_ids),
    ]
    # Reasoning is refused without the item that followed it, and that item's id is refused without the reasoning.
    reasoning: list[Json] = []
    for entry in entries:
        if entry["type"] == "reasoning":
            reasoning.append(entry)
            continue
        item = None
        if entry["type"] == "message":
            texts_left -= 1
            length = entry["length"] if texts_left > 0 else len(text)
            part, text = text[:length], text[length:].removeprefix("\n\n")
            if part:
                content = [{"type": "output_text", "text": part, "annotations": []}]
                item = _without(entry, "length") | {"role": "assistant", "status": "completed", "content": content}
        elif entry["call_id"] in calls:
            name, arguments = calls[entry["call_id"]]
            item = entry | {"name": name, "arguments": arguments}
        if item:
            yield from reasoning
            yield item if reasoning else _without(item, "id")
        reasoning = []


def _content(message: BaseMessage) -> str | list[Json]:
    if isinstance(message.content, str):
        return message.content
    content = convert_to_openai_messages({"role": "user", "content": message.content})["content"]
    return content if isinstance(content, str) else [_part(part) for part in content]


def _part(part: Json) -> Json:
    match part:
        case {"type": "text", "text": text}:
            return {"type": "input_text", "text": text}
        case {"type": "image_url", "image_url": image}:
            return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail", "auto")}
        case {"type": "file", "file": file}:
            return {"type": "input_file", **file}
    return part


def _flat(nested: Json) -> Json:
    """Flatten Chat Completions' `{"type": "function", "function": {...}}` into the one object that Responses takes."""
    inner: Any = nested.get(nested["type"], {})
    return _without(nested, nested["type"]) | dict(inner)


def _only(item: Json, *keys: str) -> Json:
    return {key: item[key] for key in keys if item.get(key) is not None}


def _without(item: Json, key: str) -> Json:
    return {name: value for name, value in item.items() if name != key}
