"""A chat model for every service that speaks OpenAI's Chat Completions."""

import re

from langchain_core.messages import BaseMessage

from pegboard.agent.models.chat_messages import to_wire
from pegboard.agent.models.chat_parser import ChatParser
from pegboard.agent.models.http_model import HttpModel
from pegboard.agent.models.identity import is_openai_host
from pegboard.tools.tool import Json

_NULL_CONTENT = "null content"
_REFUSES_NULL = re.compile(r"nonetype|'input': none|\bcontent\b[^{}\"]{0,40}\b(null|required)\b|\bnull content")


class ChatCompletions(HttpModel):
    """A model behind a Chat Completions endpoint, whether OpenAI's or a compatible server's."""

    wire_format = "chat"
    path = "/chat/completions"
    parser_class = ChatParser

    def _body(self, messages: list[BaseMessage], options: Json, *, stream: bool) -> Json:
        # OpenAI's newer models accept only `max_completion_tokens`, and many other servers only `max_tokens`.
        if options["max_tokens"] and ("max_tokens" in self.refused or is_openai_host(self.base_url)):
            options = {"max_completion_tokens": options.pop("max_tokens"), **options}
        origin = self.origin
        sent = [to_wire(message, origin) for message in messages]
        return {
            "model": self.model_name,
            "messages": _with_empty_text(sent) if _NULL_CONTENT in self.refused else sent,
            "stream_options": {"include_usage": True} if stream else None,
            **options,
            "stream": stream,
        }

    def _without_refused_field(self, error_text: str, body: Json) -> Json | None:
        if body.get("max_tokens") and "max_completion_tokens" in error_text and "not supported" in error_text:
            self.refused.add("max_tokens")
            return body | {"max_tokens": None, "max_completion_tokens": body["max_tokens"]}
        if body["stream_options"] and "stream_options" in error_text:
            self.refused.add("stream_options")
            return body | {"stream_options": None}
        # For a message with tool calls and no text, some services require null content and others an empty string.
        if _REFUSES_NULL.search(error_text) and (messages := _with_empty_text(body["messages"])) != body["messages"]:
            self.refused.add(_NULL_CONTENT)
            return body | {"messages": messages}
        return None

    @property
    def _llm_type(self) -> str:
        return "chat-completions"


def _with_empty_text(messages: list[Json]) -> list[Json]:
    return [message | {"content": ""} if message.get("content") is None else message for message in messages]
