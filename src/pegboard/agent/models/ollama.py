"""A chat model for Ollama's native API.

Ollama's OpenAI-compatible API cannot set the context window, and its Python client drops parts of a tool's schema.
"""

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from pegboard.agent.models.http_model import HttpModel
from pegboard.agent.models.reply_parser import ReplyParser
from pegboard.errors import ModelError
from pegboard.tools.tool import Json

_TOP_LEVEL_SETTINGS = ("tools", "format", "think", "keep_alive", "truncate", "shift", "logprobs", "top_logprobs")
"""The settings that go at the top level of a request. All others go in its `options` object."""


class OllamaParser(ReplyParser):
    """Parses one reply from Ollama's `/api/chat`."""

    def _read(self, event: Json) -> tuple[str, str]:
        message = event.get("message") or {}
        for call in message.get("tool_calls") or ():
            self._start_call(call.get("id"), call["function"].get("name") or "").add(call["function"].get("arguments"))
        if event.get("done"):
            self._finished = True
            self._metadata = {"done_reason": event.get("done_reason"), "model_name": event.get("model")}
            self._set_usage(event.get("prompt_eval_count"), event.get("eval_count"), {})
        return message.get("content") or "", message.get("thinking") or ""

    def _replay(self) -> Json:
        thinking = "".join(self._reasoning)
        return {"message": {"thinking": thinking}} if thinking and self._calls else {}


class Ollama(HttpModel):
    """A model served by Ollama, with a context window of `num_ctx` tokens."""

    wire_format = "ollama"
    path = "/api/chat"
    parser_class = OllamaParser

    num_ctx: int

    def _body(self, messages: list[BaseMessage], options: Json, *, stream: bool) -> Json:
        response_format = options.pop("response_format", None) or {}
        effort = options.pop("reasoning_effort", options.pop("reasoning", None))
        # Ollama does not support `tool_choice`.
        options.pop("tool_choice", None)
        body = {
            "model": self.model_name,
            "messages": self._messages(messages),
            "think": False if effort == "none" else effort,
            "format": response_format.get("json_schema", {}).get("schema", "json") if response_format else None,
            **{key: options.pop(key) for key in _TOP_LEVEL_SETTINGS if key in options},
            "stream": stream,
        }
        nested = options.pop("options", None) or {}
        settings = {"num_ctx": self.num_ctx, "num_predict": options.pop("max_tokens")} | options | nested
        return body | {"options": {key: value for key, value in settings.items() if value is not None}}

    def _messages(self, messages: list[BaseMessage]) -> list[Json]:
        names: dict[str | None, str] = {}
        sent = []
        for message in messages:
            role = getattr(message, "role", {"human": "user", "ai": "assistant"}.get(message.type, message.type))
            wire: Json = {"role": role, "content": str(message.text)}
            if isinstance(message, AIMessage):
                calls = [(call["id"], call["name"], call["args"]) for call in message.tool_calls]
                calls += [(call["id"], call["name"] or "unnamed", {}) for call in message.invalid_tool_calls]
                names |= {id: name for id, name, _ in calls}
                if calls:
                    wire["tool_calls"] = [{"id": id, "function": {"name": n, "arguments": a}} for id, n, a in calls]
                wire |= message.additional_kwargs.get("replay", {}).get(self.origin, {}).get("message", {})
            elif images := _images(message):
                wire["images"] = images
            if isinstance(message, ToolMessage):
                id = message.tool_call_id
                wire |= {"tool_call_id": id, "tool_name": names.get(id, message.name or "")}
            sent.append(wire)
        return sent

    @property
    def _llm_type(self) -> str:
        return "ollama"


def _images(message: BaseMessage) -> list[str]:
    images = []
    for block in [] if isinstance(message.content, str) else message.content_blocks:
        if block["type"] == "image":
            header, _, inline = block.get("url", "").partition(",")
            if not (data := block.get("base64") or (inline if header.startswith("data:") else "")):
                raise ModelError("Ollama takes an image as data, not as an address. Give it in base64.")
            images.append(data)
    return images
