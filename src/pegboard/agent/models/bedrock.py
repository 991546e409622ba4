"""A Bedrock model whose async calls can be cancelled."""

from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any, TypeVar

import anyio
from langchain_aws import ChatBedrockConverse
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult

T = TypeVar("T")


class Bedrock(ChatBedrockConverse):
    """LangChain's Converse model, with each async request on a thread of its own.

    boto3 only blocks. LangChain would run it in the event loop's default executor, which has few threads and is waited
    for when the loop shuts down.
    """

    async def _agenerate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        return await _in_thread(partial(self._generate, messages, stop, **kwargs))

    async def _astream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        chunks = self._stream(messages, stop, **kwargs)
        while chunk := await _in_thread(lambda: next(chunks, None)):
            yield chunk


async def _in_thread(work: Callable[[], T]) -> T:
    return await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))
