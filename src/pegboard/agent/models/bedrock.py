"""Bedrock's Converse API in an async run."""

from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any, TypeVar

import anyio
from langchain_aws import ChatBedrockConverse
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult

T = TypeVar("T")


class Bedrock(ChatBedrockConverse):
    """boto3 is sync. LangChain runs it in the loop's default executor, which has few threads and delays an exit."""

    async def _agenerate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        return await _in_thread(partial(self._generate, messages, stop, **kwargs))

    async def _astream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        pieces = self._stream(messages, stop, **kwargs)
        while piece := await _in_thread(lambda: next(pieces, None)):
            yield piece


async def _in_thread(work: Callable[[], T]) -> T:
    return await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))
