"""A model that follows a script, for testing agents with no provider."""

import json
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.tool import tool_call, tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from pydantic import PrivateAttr

from pegboard.tools import Json
from pegboard.tools.langchain import definition_of
from pegboard.tools.names import new_call_id

Reply = AIMessage | Sequence[AIMessage]
Step = Reply | BaseException | Callable[[list[BaseMessage]], Reply]


def call(name: str, /, **arguments: Any) -> AIMessage:
    """Make a step in which the model calls a tool. A list of these is one turn with several calls."""
    return AIMessage("", tool_calls=[tool_call(name=name, args=arguments, id=None)])


def say(text: str) -> AIMessage:
    """Make a step in which the model answers with this text."""
    return AIMessage(text)


@dataclass(frozen=True)
class Request:
    """One request that a `ScriptedModel` received. Its `tools` are in OpenAI's format."""

    messages: list[BaseMessage]
    tools: list[Json]

    @property
    def tool_names(self) -> list[str]:
        """The names of the tools that the model was shown."""
        return [tool.get("function", tool).get("name") for tool in self.tools]


class ScriptedModel(BaseChatModel):
    """A chat model that replies with the steps of a script, one for each request, and records the requests.

    A step is a message, a list of them to join into one turn, an exception to raise, or a function from the
    request's messages to a message. A function in place of the whole script answers every request.
    """

    _script: Iterator[Step] | Callable[[list[BaseMessage]], Reply] = PrivateAttr()
    _requests: list[Request] = PrivateAttr(default_factory=list)
    _lock: threading.Lock = PrivateAttr(default_factory=threading.Lock)

    def __init__(self, script: Sequence[Step] | Callable[[list[BaseMessage]], Reply], **options: Any) -> None:
        super().__init__(**options)
        self._script = script if callable(script) else iter(script)

    @property
    def requests(self) -> list[Request]:
        """Every request so far, oldest first."""
        return self._requests

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **options: Any) -> Runnable[LanguageModelInput, AIMessage]:
        """Attach tools, as for any LangChain chat model. They are recorded with each request."""
        return self.bind(tools=[definition_of(tool) for tool in tools])

    def _generate(self, messages: list[BaseMessage], *_: Any, **options: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self._reply(messages, options))])

    def _stream(self, messages: list[BaseMessage], *_: Any, **options: Any) -> Iterator[ChatGenerationChunk]:
        for chunk in chunks_of(self._reply(messages, options)):
            yield ChatGenerationChunk(message=chunk)

    def _reply(self, messages: list[BaseMessage], options: Json) -> AIMessage:
        with self._lock:
            self._requests.append(Request(messages, options.get("tools", [])))
            step = self._script if callable(self._script) else next(self._script, None)
        if step is None:
            raise AssertionError(f"The script has no step for request {len(self._requests)}: {messages[-1].text!r}")
        if isinstance(step, BaseException):
            raise step
        reply = step(messages) if callable(step) else step
        parts = [reply] if isinstance(reply, AIMessage) else reply
        calls = [{**each, "id": each["id"] or new_call_id()} for part in parts for each in part.tool_calls]
        # A copy, since LangChain writes an id into the message and a script may use one step many times.
        content = parts[0].content if len(parts) == 1 else "".join(part.text for part in parts)
        return parts[0].model_copy(update={"content": content, "tool_calls": calls})


def chunks_of(reply: AIMessage) -> Iterator[AIMessageChunk]:
    """Yield a reply as a stream: a chunk for each word, and a last one with its calls and usage."""
    for word in re.findall(r"\s*\S+|\s+", reply.text):
        yield AIMessageChunk(content=word)
    calls = [(each["name"], json.dumps(each["args"]), each["id"]) for each in reply.tool_calls]
    invalid_calls = [(each["name"], each["args"], each["id"]) for each in reply.invalid_tool_calls]
    yield AIMessageChunk(
        content="",
        tool_call_chunks=[
            tool_call_chunk(name=name, args=arguments, id=id, index=index)
            for index, (name, arguments, id) in enumerate([*calls, *invalid_calls])
        ],
        usage_metadata=reply.usage_metadata,
        response_metadata=reply.response_metadata,
        chunk_position="last",
    )
