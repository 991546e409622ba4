"""What Pegboard's own chat models share: the request, its limit on silence, and settings that a model refuses.

They stand where LangChain's `ChatOpenAI` and `ChatOllama` would. Those drop reasoning fields that providers want back,
or parts of a tool's schema, and have an SDK walk every tool and message again on each step.
"""

import json
import os
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, ClassVar

import openai
from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field, SecretStr, model_validator
from pydantic_core import PydanticSerializationError, to_json

from pegboard.agent.models import silence
from pegboard.agent.models.connections import Connections, timeout
from pegboard.agent.models.failures import translated_errors
from pegboard.agent.models.identity import WireFormat
from pegboard.agent.models.reply_parser import Reply
from pegboard.agent.models.temperature import leave_out_temperature, refuses_temperature
from pegboard.tools.tool import Json

# The SDK uses the older httpx as soon as it is in `sys.modules`, so requests would fail while a tool was importing it.
with suppress(ImportError):
    import httpx  # noqa: F401

# Half of the SDK's headers. No provider needs them, and each is copied and checked several times on every step.
_ABOUT_THIS_MACHINE = [
    f"X-Stainless-{name}" for name in ("Lang", "Package-Version", "OS", "Arch", "Runtime", "Runtime-Version", "Async")
]


class HttpModel(BaseChatModel):
    """A subclass writes one wire format's request and names its `Reply`. OpenAI's SDK sends it, and tries again."""

    wire_format: ClassVar[WireFormat]
    path: ClassVar[str]
    reply_class: ClassVar[type[Reply]]

    provider: str
    model_name: str
    base_url: str = Field(repr=False)
    api_key: SecretStr
    key_header: str | None = None
    """Where the key goes, if it is no bearer token."""
    temperature: float | None = None
    max_tokens: int | None = None
    timeout: float | None = Field(default=None, gt=0)
    """How long the model may stay silent. None is no limit."""
    max_retries: int = Field(default=2, ge=0)
    default_headers: dict[str, str] = Field(default_factory=dict, repr=False)
    extra_body: Json = Field(default_factory=dict)
    """Any setting that is no field of this class is put here, and so goes into each request."""
    refused: set[str] = Field(default_factory=set, repr=False)
    """The optional fields that this service turned out not to know."""

    @abstractmethod
    def _body(self, messages: list[BaseMessage], options: Json, *, stream: bool) -> Json:
        """The request. `options` are in the form of Chat Completions; a value of None is left out."""

    def _correct(self, said: str, body: Json) -> Json | None:
        """The request without what the service has just refused, if it can do without."""
        return None

    @model_validator(mode="before")
    @classmethod
    def _gather_settings(cls, values: Json) -> Json:
        others = {key: value for key, value in values.items() if key not in cls.model_fields}
        if not isinstance(extra := values.get("extra_body") or {}, dict):
            return values
        return {key: values[key] for key in values.keys() - others.keys()} | {"extra_body": extra | others}

    @property
    def origin(self) -> str:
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
        ask = partial(super().invoke, input, config, **kwargs)
        return silence.Wait(self.origin, self.timeout).run(ask) if self.timeout else ask()

    async def ainvoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        ask = partial(super().ainvoke, input, config, **kwargs)
        return await (silence.Wait(self.origin, self.timeout).arun(ask) if self.timeout else ask())

    def _generate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        reply = self.reply_class(self.origin)
        for _ in self._exchange(reply, messages, stop, kwargs, stream=False):
            pass
        return ChatResult(generations=[ChatGeneration(message=reply.whole())])

    async def _agenerate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        reply = self.reply_class(self.origin)
        async for _ in self._aexchange(reply, messages, stop, kwargs, stream=False):
            pass
        return ChatResult(generations=[ChatGeneration(message=reply.whole())])

    def _stream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        reply = self.reply_class(self.origin)
        for words in self._exchange(reply, messages, stop, kwargs, stream=True):
            yield _piece(*words)
        yield ChatGenerationChunk(message=reply.last_piece())

    async def _astream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        reply = self.reply_class(self.origin)
        async for words in self._aexchange(reply, messages, stop, kwargs, stream=True):
            yield _piece(*words)
        yield ChatGenerationChunk(message=reply.last_piece())

    def _exchange(
        self, reply: Reply, messages: list[BaseMessage], stop: list[str] | None, options: Json, *, stream: bool
    ) -> Iterator[tuple[str, str]]:
        body = self._body(messages, self._options(stop, options), stream=stream)
        with translated_errors(self):
            while True:
                try:
                    answer = self._client.post(stream_cls=openai.Stream[object], **self._request(body))
                    break
                except openai.APIStatusError as refusal:
                    body = self._corrected(refusal, body)
            with answer:
                for data in answer.response.iter_bytes():
                    yield from reply.feed(data)
            if any(words := reply.finish()):
                yield words

    async def _aexchange(
        self, reply: Reply, messages: list[BaseMessage], stop: list[str] | None, options: Json, *, stream: bool
    ) -> AsyncIterator[tuple[str, str]]:
        body = self._body(messages, self._options(stop, options), stream=stream)
        with translated_errors(self):
            while True:
                try:
                    answer = await self._async_client.post(stream_cls=openai.AsyncStream[object], **self._request(body))
                    break
                except openai.APIStatusError as refusal:
                    body = self._corrected(refusal, body)
            async with answer:
                async for data in answer.response.aiter_bytes():
                    for words in reply.feed(data):
                        yield words
            if any(words := reply.finish()):
                yield words

    def _options(self, stop: list[str] | None, given: Json) -> Json:
        return {"temperature": self.temperature, "max_tokens": self.max_tokens, "stop": stop} | self.extra_body | given

    def _request(self, body: Json) -> Json:
        body = {key: value for key, value in body.items() if value is not None and key not in self.refused}
        try:
            content = to_json(body)
        except PydanticSerializationError:  # Half of a surrogate pair, as in the name of an odd file.
            content = json.dumps(body, ensure_ascii=False).encode(errors="replace")
        # The SDK would parse a relative path, and join it to its base, on every step.
        base, mark, query = self.base_url.partition("?")
        url = f"{base.rstrip('/')}{self.path}{mark}{query}"
        bearer = self.api_key.get_secret_value() and not self.key_header
        options = (
            {} if bearer or "Authorization" in self.default_headers else {"headers": {"Authorization": openai.omit}}
        )
        return {"path": url, "content": content, "cast_to": object, "stream": True, "options": options}

    def _corrected(self, refusal: openai.APIStatusError, body: Json) -> Json:
        said = str(refusal.body).lower()
        if refusal.status_code not in (400, 422):
            raise refusal
        if body.get("temperature") is not None and refuses_temperature(said):
            leave_out_temperature(self, self.origin)
            return body | {"temperature": None}
        if corrected := self._correct(said, body):
            return corrected
        raise refusal

    @cached_property
    def _client(self) -> openai.OpenAI:
        return openai.OpenAI(**self._access(), http_client=openai.DefaultHttpxClient(**self._pool_options()))

    @cached_property
    def _async_client(self) -> openai.AsyncOpenAI:
        return openai.AsyncOpenAI(**self._access(), http_client=openai.DefaultAsyncHttpxClient(**self._pool_options()))

    def _access(self) -> Json:
        key = self.api_key.get_secret_value()
        headers: Json = dict.fromkeys(_ABOUT_THIS_MACHINE, openai.omit)
        if self.provider != "openai":
            # The SDK would send what the environment says of an OpenAI account to whoever is asked.
            custom = [
                line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()
            ]
            headers |= dict.fromkeys(["OpenAI-Organization", "OpenAI-Project", *custom], openai.omit)
            headers["Authorization"] = f"Bearer {key}"
        if self.key_header:
            headers[self.key_header] = key
        return {
            "base_url": self.base_url,
            "api_key": key or "none",
            "default_headers": headers | self.default_headers,
            "timeout": timeout(self.timeout) if self.timeout else None,
            "max_retries": self.max_retries,
        }

    def _pool_options(self) -> Json:
        return {"transport": Connections()}

    @property
    def _identifying_params(self) -> Json:
        return {"model": self.origin, "temperature": self.temperature, "max_tokens": self.max_tokens}

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        return super()._get_ls_params(stop, **kwargs) | {"ls_provider": self.provider}


def _piece(text: str, reasoning: str) -> ChatGenerationChunk:
    extra = {"reasoning_content": reasoning} if reasoning else {}
    return ChatGenerationChunk(message=AIMessageChunk(content=text, additional_kwargs=extra))
