"""A chat model for every service that speaks OpenAI's Chat Completions.

It stands where `ChatOpenAI` would, on the same SDK, for two reasons. `ChatOpenAI` drops the reasoning fields that
OpenRouter, Gemini and DeepSeek want back. And it has the SDK walk every tool and message again on each step, which
with many tools costs more than the rest of the step.
"""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from ssl import SSLContext
from typing import Any, ClassVar

import httpx2
import openai
from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field, PrivateAttr, SecretStr
from pydantic_core import PydanticSerializationError, to_json

from pegboard.agent.models.failures import explained
from pegboard.agent.models.messages import Reply, to_wire
from pegboard.tools.tool import Json

# The SDK uses the older httpx as soon as it is in `sys.modules`, so requests would fail while a tool was importing it.
with suppress(ImportError):
    import httpx  # noqa: F401

# Half of the SDK's headers. No provider needs them, and each is copied and checked several times on every step.
_ABOUT_THIS_MACHINE = [
    f"X-Stainless-{name}" for name in ("Lang", "Package-Version", "OS", "Arch", "Runtime", "Runtime-Version", "Async")
]


class ChatCompletions(BaseChatModel):
    """Keeps one connection pool for sync calls, and one for each event loop."""

    explains_failures: ClassVar[bool] = True
    wire_format: ClassVar[str] = "chat"

    provider: str
    model_name: str
    base_url: str = Field(repr=False)
    api_key: SecretStr
    temperature: float | None = None
    max_tokens: int | None = None
    extra_body: Json = Field(default_factory=dict)

    _async_clients: dict[asyncio.AbstractEventLoop, openai.AsyncOpenAI] = PrivateAttr(default_factory=dict)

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

    def _generate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        with explained(self):
            return self._result(self._client.post(**self._request(messages, stop, kwargs, stream=False)))

    async def _agenerate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        with explained(self):
            request = self._request(messages, stop, kwargs, stream=False)
            return self._result(await self._async_client().post(**request))

    def _stream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        reply, request = Reply(self._origin), self._request(messages, stop, kwargs, stream=True)
        with explained(self), self._client.post(stream_cls=openai.Stream[object], **request) as events:
            for event in events:
                if piece := reply.add(event):
                    yield ChatGenerationChunk(message=piece)
            yield ChatGenerationChunk(message=reply.last_piece())

    async def _astream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        reply, request = Reply(self._origin), self._request(messages, stop, kwargs, stream=True)
        with explained(self):
            async with await self._async_client().post(stream_cls=openai.AsyncStream[object], **request) as events:
                async for event in events:
                    if piece := reply.add(event):
                        yield ChatGenerationChunk(message=piece)
            yield ChatGenerationChunk(message=reply.last_piece())

    def _request(self, messages: list[BaseMessage], stop: list[str] | None, options: Json, *, stream: bool) -> Json:
        # OpenAI's newer models refuse the old name, and many other servers know no other.
        limit = "max_completion_tokens" if "//api.openai.com/" in self.base_url else "max_tokens"
        origin = self._origin
        body = {
            "model": self.model_name,
            "messages": [to_wire(message, origin) for message in messages],
            "temperature": self.temperature,
            limit: self.max_tokens,
            "stop": stop,
            **self.extra_body,
            **options,
            "stream": stream,
            "stream_options": {"include_usage": True} if stream else None,
        }
        body = {key: value for key, value in body.items() if value is not None}
        try:
            content = to_json(body)
        except PydanticSerializationError:  # Half of a surrogate pair, as in the name of an odd file.
            content = json.dumps(body, ensure_ascii=False).encode(errors="replace")
        # The SDK would parse a relative path, and join it to its base, on every step.
        url = f"{self.base_url.rstrip('/')}/chat/completions"
        return {"path": url, "content": content, "cast_to": object, "stream": stream}

    def _result(self, completion: object) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=Reply(self._origin).whole(completion))])

    @cached_property
    def _client(self) -> openai.OpenAI:
        return openai.OpenAI(**self._access(), http_client=openai.DefaultHttpxClient(**self._pool_options()))

    def _async_client(self) -> openai.AsyncOpenAI:
        # A connection belongs to the loop that opened it.
        loop, clients = asyncio.get_running_loop(), self._async_clients
        if loop not in clients:
            for closed in [other for other in list(clients) if other.is_closed()]:
                clients.pop(closed, None)
            pool = openai.DefaultAsyncHttpxClient(**self._pool_options())
            clients[loop] = openai.AsyncOpenAI(**self._access(), http_client=pool)
        return clients[loop]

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
        return {"base_url": self.base_url, "api_key": key, "default_headers": headers}

    def _pool_options(self) -> Json:
        return {"verify": _certificates()}

    @property
    def _origin(self) -> str:
        return f"{self.provider}:{self.model_name}"

    @property
    def _llm_type(self) -> str:
        return "chat-completions"

    @property
    def _identifying_params(self) -> Json:
        return {"model": self._origin, "temperature": self.temperature, "max_tokens": self.max_tokens}

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        return super()._get_ls_params(stop, **kwargs) | {"ls_provider": self.provider}


@cache
def _certificates() -> SSLContext:
    # Loading them is most of the cost of a new client.
    return httpx2.create_ssl_context()
