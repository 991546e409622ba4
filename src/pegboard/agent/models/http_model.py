"""The base class of Pegboard's own chat models, which sends a request and retries it without refused fields.

These models replace LangChain's `ChatOpenAI` and `ChatOllama`. Those drop parts of a tool's schema and the reasoning
fields that providers want back, and their SDKs convert every tool and message again on each step.
"""

import json
import os
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing, closing
from functools import partial
from typing import Any, ClassVar

import httpx2
from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field, PrivateAttr, SecretStr, model_validator
from pydantic_core import PydanticSerializationError, to_json

from pegboard.agent.models import silence
from pegboard.agent.models.endpoint import Endpoint
from pegboard.agent.models.error_reports import read_error
from pegboard.agent.models.failures import translated_errors
from pegboard.agent.models.identity import WireFormat
from pegboard.agent.models.reply_parser import ReplyParser
from pegboard.agent.models.temperature import leave_out_temperature, refuses_temperature
from pegboard.tools.tool import Json


class HttpModel(BaseChatModel):
    """A chat model that posts JSON to one endpoint.

    A subclass handles one wire format. It builds the request in `_body`, and names the parser for the reply.
    """

    wire_format: ClassVar[WireFormat]
    path: ClassVar[str]
    parser_class: ClassVar[type[ReplyParser]]

    provider: str
    model_name: str
    base_url: str = Field(repr=False)
    api_key: SecretStr
    key_header: str | None = None
    """The header that carries the API key, for a service that does not take it as a bearer token."""
    temperature: float | None = None
    max_tokens: int | None = None
    timeout: float | None = Field(default=None, gt=0)
    """The seconds for which the model may stay silent, or None for no limit."""
    max_retries: int = Field(default=2, ge=0)
    default_headers: dict[str, str] = Field(default_factory=dict, repr=False)
    extra_body: Json = Field(default_factory=dict)
    """Added to every request. Any keyword argument that is not a field of this class ends up here."""
    refused: set[str] = Field(default_factory=set, repr=False)
    """The optional request fields that this service has refused. Later requests leave them out."""
    _made: tuple[object, Endpoint] | None = PrivateAttr(default=None)

    @abstractmethod
    def _body(self, messages: list[BaseMessage], options: Json, *, stream: bool) -> Json:
        """Build the request's body. `options` have Chat Completions' names. Keys whose value is None are not sent."""

    def _without_refused_field(self, error_text: str, body: Json) -> Json | None:
        """Return the body without the optional field that the error complains of, or None if there is no such field."""
        return None

    @model_validator(mode="before")
    @classmethod
    def _collect_extra_body(cls, values: Json) -> Json:
        others = {key: value for key, value in values.items() if key not in cls.model_fields}
        if not isinstance(extra := values.get("extra_body") or {}, dict):
            return values
        return {key: values[key] for key in values.keys() - others.keys()} | {"extra_body": extra | others}

    @property
    def origin(self) -> str:
        """The model's `provider:name`."""
        return f"{self.provider}:{self.model_name}"

    def bind_tools(
        self,
        tools: Sequence[Json | type | Callable[..., Any] | BaseTool],
        *,
        tool_choice: str | Json | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, AIMessage]:
        if tools:
            kwargs["tools"] = [
                t if isinstance(t, dict) and "function" in t else convert_to_openai_tool(t) for t in tools
            ]
        if tools and tool_choice:
            if isinstance(tool_choice, str) and tool_choice not in ("auto", "none", "required", "any"):
                tool_choice = {"type": "function", "function": {"name": tool_choice}}
            kwargs["tool_choice"] = "required" if tool_choice == "any" else tool_choice
        return self.bind(**kwargs)

    def invoke(self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        send = partial(super().invoke, input, config, **kwargs)
        return silence.SilenceTimer(self.origin, self.timeout).run(send) if self.timeout else send()

    async def ainvoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        send = partial(super().ainvoke, input, config, **kwargs)
        return await (silence.SilenceTimer(self.origin, self.timeout).arun(send) if self.timeout else send())

    def _generate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        parser = self.parser_class(self.origin)
        for _ in self._exchange(parser, messages, stop, kwargs, stream=False):
            pass
        return ChatResult(generations=[ChatGeneration(message=parser.whole())])

    async def _agenerate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        parser = self.parser_class(self.origin)
        async for _ in self._aexchange(parser, messages, stop, kwargs, stream=False):
            pass
        return ChatResult(generations=[ChatGeneration(message=parser.whole())])

    def _stream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        parser = self.parser_class(self.origin)
        for delta in self._exchange(parser, messages, stop, kwargs, stream=True):
            yield _chunk(*delta)
        yield ChatGenerationChunk(message=parser.last_chunk())

    async def _astream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        parser = self.parser_class(self.origin)
        async for delta in self._aexchange(parser, messages, stop, kwargs, stream=True):
            yield _chunk(*delta)
        yield ChatGenerationChunk(message=parser.last_chunk())

    def _exchange(
        self, parser: ReplyParser, messages: list[BaseMessage], stop: list[str] | None, options: Json, *, stream: bool
    ) -> Iterator[tuple[str, str]]:
        """Send one request, feed the response to `parser`, and yield each new `(text, reasoning)` pair."""
        body = self._body(messages, self._options(stop, options), stream=stream)
        with translated_errors(self):
            while True:
                try:
                    response = self._endpoint.post(self._encoded(body))
                    break
                except httpx2.HTTPStatusError as refusal:
                    body = self._retry_body(refusal, body)
            with closing(response):
                for data in response.iter_bytes():
                    yield from parser.feed(data)
            if any(delta := parser.finish()):
                yield delta

    async def _aexchange(
        self, parser: ReplyParser, messages: list[BaseMessage], stop: list[str] | None, options: Json, *, stream: bool
    ) -> AsyncIterator[tuple[str, str]]:
        body = self._body(messages, self._options(stop, options), stream=stream)
        with translated_errors(self):
            while True:
                try:
                    response = await self._endpoint.apost(self._encoded(body))
                    break
                except httpx2.HTTPStatusError as refusal:
                    body = self._retry_body(refusal, body)
            async with aclosing(response):
                async for data in response.aiter_bytes():
                    for delta in parser.feed(data):
                        yield delta
            if any(delta := parser.finish()):
                yield delta

    def _options(self, stop: list[str] | None, given: Json) -> Json:
        return {"temperature": self.temperature, "max_tokens": self.max_tokens, "stop": stop} | self.extra_body | given

    def _encoded(self, body: Json) -> bytes:
        body = {key: value for key, value in body.items() if value is not None and key not in self.refused}
        try:
            return to_json(body)
        # The text holds a lone surrogate, as a file name that is not valid UTF-8 can.
        except PydanticSerializationError:
            return json.dumps(body, ensure_ascii=False).encode(errors="replace")

    def _retry_body(self, refusal: httpx2.HTTPStatusError, body: Json) -> Json:
        """Return a body to send again without the setting that was refused, or raise `refusal` if none would help."""
        if refusal.response.status_code not in (400, 422):
            raise refusal
        if body.get("temperature") is not None and refuses_temperature(read_error(refusal).searchable):
            leave_out_temperature(self, self.origin)
            return body | {"temperature": None}
        if corrected := self._without_refused_field(refusal.response.text.lower(), body):
            return corrected
        raise refusal

    @property
    def _endpoint(self) -> Endpoint:
        # Fields may be changed after use, and a forked process must not share its parent's connections.
        settings = os.getpid(), self.base_url, self.api_key, self.timeout, self.max_retries, {**self.default_headers}
        if not self._made or self._made[0] != settings:
            base, mark, query = self.base_url.partition("?")
            url = f"{base.rstrip('/')}{self.path}{mark}{query}"
            self._made = settings, Endpoint(url, self._headers(), self.timeout, self.max_retries)
        return self._made[1]

    def _headers(self) -> httpx2.Headers:
        headers = httpx2.Headers()
        if key := self.api_key.get_secret_value():
            headers.update({self.key_header: key} if self.key_header else {"Authorization": f"Bearer {key}"})
        headers.update(self.default_headers)
        return headers

    @property
    def _identifying_params(self) -> Json:
        return {"model": self.origin, "temperature": self.temperature, "max_tokens": self.max_tokens}

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        return super()._get_ls_params(stop, **kwargs) | {"ls_provider": self.provider}


def _chunk(text: str, reasoning: str) -> ChatGenerationChunk:
    extra = {"reasoning_content": reasoning} if reasoning else {}
    return ChatGenerationChunk(message=AIMessageChunk(content=text, additional_kwargs=extra))
