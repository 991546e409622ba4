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
    wire_format = "chat"
    path = "/chat/completions"
    reply_class = ChatParser

    def _body(self, messages: list[BaseMessage], options: Json, *, stream: bool) -> Json:
        # OpenAI's newer models refuse the old name, and many other servers know no other.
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

    def _correct(self, said: str, body: Json) -> Json | None:
        if body.get("max_tokens") and "max_completion_tokens" in said and "not supported" in said:
            self.refused.add("max_tokens")
            return body | {"max_tokens": None, "max_completion_tokens": body["max_tokens"]}
        if body["stream_options"] and "stream_options" in said:
            self.refused.add("stream_options")
            return body | {"stream_options": None}
        # Beside calls, some services take only null for no words, and others only an empty string.
        if _REFUSES_NULL.search(said) and (messages := _with_empty_text(body["messages"])) != body["messages"]:
            self.refused.add(_NULL_CONTENT)
            return body | {"messages": messages}
        return None

    @property
    def _llm_type(self) -> str:
        return "chat-completions"


def _with_empty_text(messages: list[Json]) -> list[Json]:
    return [message | {"content": ""} if message.get("content") is None else message for message in messages]
