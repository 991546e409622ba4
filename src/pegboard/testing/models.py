"""Recording a model's replies, and the model that gives them back."""

import re
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from typing import Any, Self
from uuid import uuid4

from langchain.agents.middleware.types import ModelRequest, ModelResponse
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tracers.context import register_configure_hook

from pegboard.agent.events import Reasoning
from pegboard.agent.model_spans import ModelId, reasoning_of
from pegboard.agent.models import is_small
from pegboard.agent.models.identity import WireFormat, wire_format
from pegboard.agent.run_config import step_board
from pegboard.board import toolset_core
from pegboard.board.sync_async import Caller
from pegboard.errors import ReplayError
from pegboard.redaction.credentials import names_a_secret
from pegboard.testing import failures
from pegboard.testing.scripted import chunks_of
from pegboard.testing.tape import Tape
from pegboard.testing.transcript import Transcript
from pegboard.tools import Json
from pegboard.tools.formats import export

Send = Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]

_ABOUT_THE_CONNECTION = re.compile(r"key|secret|token$|credential|url|endpoint|header|proxy|client|timeout|retries")


class ReplayedModel(BaseChatModel):
    """Looks to Pegboard like another model, and gives one recorded reply."""

    provider: str
    model_name: str
    format: WireFormat | None = None
    num_ctx: int | None = None
    reply: AIMessage | None = None
    error: Exception | None = None
    """Raised after the reply has been streamed, which is then only as much as came before the failure."""

    @classmethod
    def like(cls, model: BaseChatModel, **fields: Any) -> Self:
        """Return a model that has the traits of this one."""
        same = {name: getattr(model, name) for name in ("callbacks", "tags", "disable_streaming")}
        return cls(**_traits(model), **same, **fields, cache=False)

    @property
    def wire_format(self) -> WireFormat | None:
        """The format of the model that it stands for. Having this marks it as one of Pegboard's own."""
        return self.format

    @property
    def _llm_type(self) -> str:
        return "replayed"

    def bind_tools(self, tools: object, **options: Any) -> Self:
        """Return this model, since its reply is settled."""
        return self

    def _generate(self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **_: Any) -> ChatResult:
        # With `_stream`, LangChain would build the reply from its chunks, and it would not be quite what was recorded.
        for chunk in self._chunks():
            run_manager.on_llm_new_token(chunk.text, chunk=chunk)
        return self._result()

    async def _agenerate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **_: Any
    ) -> ChatResult:
        for chunk in self._chunks():
            await run_manager.on_llm_new_token(chunk.text, chunk=chunk)
        return self._result()

    def _chunks(self) -> Iterator[ChatGenerationChunk]:
        if self.reply is None or self.disable_streaming:
            return
        chunks = list(chunks_of(self.reply))[: -1 if self.error else None]
        if thought := reasoning_of(self.reply):
            chunks.insert(0, AIMessageChunk(content=[{"type": "reasoning", "reasoning": thought}]))
        for chunk in chunks:
            chunk.id = self.reply.id
            yield ChatGenerationChunk(message=chunk)

    def _result(self) -> ChatResult:
        if self.error:
            raise self.error
        if self.reply is None:
            raise ReplayError(
                f"{self.model_name} was loaded by name in a replay, so it has only recorded replies. "
                "To use the agent after the block, make it before the block."
            )
        return ChatResult(generations=[ChatGeneration(message=self.reply)])


class _StreamedText(BaseCallbackHandler):
    """Keeps the text of the latest try, in case it breaks off."""

    run_inline = True
    text = ""

    def on_chat_model_start(self, *_: Any, **__: Any) -> None:
        self.text = ""

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        self.text += chunk.text if chunk else str(token)


_streamed: ContextVar[_StreamedText | None] = ContextVar("pegboard_streamed_text", default=None)
register_configure_hook(_streamed, inheritable=False)


def is_being_recorded() -> bool:
    """Return whether this code is part of a request that `record` is sending."""
    return _streamed.get() is not None


def load(tape: Tape, spec: str, settings: Json, load_real: Callable[[], BaseChatModel]) -> BaseChatModel:
    """Return a model that is given by name. A replay loads nothing, and takes the model's traits from the recording."""
    request = tape.masked({"name": spec, **_without_connection(settings)})
    if tape.is_replay:
        return ReplayedModel(**tape.take("models", request))
    model = load_real()
    tape.add("models", request, _traits(model))
    return model


async def record(tape: Tape, request: ModelRequest[Any], send: Send, caller: Caller) -> ModelResponse[Any]:
    """Send a request, and record its reply or its failure."""
    transcript, streamed = await _transcript(request, caller), _StreamedText()
    asked, token = tape.masked(transcript.request), _streamed.set(streamed)
    try:
        response = await send(request)
    except BaseException as error:
        tape.add("requests", asked, transcript.describe(AIMessage(streamed.text)) | failures.describe(error))
        raise
    finally:
        _streamed.reset(token)
    reply = next((each for each in response.result if isinstance(each, AIMessage)), AIMessage(""))
    tape.add("requests", asked, transcript.describe(reply))
    return response


async def replay(tape: Tape, request: ModelRequest[Any], send: Send, caller: Caller) -> ModelResponse[Any]:
    """Answer a request from the recording. It still goes through LangChain, which streams and parses the reply."""
    transcript = await _transcript(request, caller)
    recorded = tape.take("requests", tape.masked(transcript.request))
    reply, error = transcript.reply(recorded), failures.rebuild(recorded["error"]) if "error" in recorded else None
    reply.id = str(uuid4())
    if is_small(request.model):  # What was recorded is the outcome of its whole loop, so that must not run again.
        if thought := reasoning_of(reply):
            request.runtime.stream_writer(Reasoning(thought))
        if error:
            raise error
        response: ModelResponse[Any] = ModelResponse([reply])
    else:
        response = await send(request.override(model=ReplayedModel.like(request.model, reply=reply, error=error)))
    if "cancelled" in recorded:
        await failures.await_cancel(tape, "This request to the model", can_wait=caller.is_async)
    return response


async def _transcript(request: ModelRequest[Any], caller: Caller) -> Transcript:
    if not is_small(request.model):
        return Transcript.of(request)
    # A local model's loop takes its tools from the board, and not from the request.
    offer = await toolset_core(step_board.get()).offer(caller)
    return Transcript.of(request, [export(tool, "openai") for tool in offer.all_tools])


def _without_connection(settings: Any) -> Any:
    """Leave out addresses and credentials, at any depth. One that is given only here is not known as a secret."""
    if isinstance(settings, list | tuple):
        return list(map(_without_connection, settings))
    if not isinstance(settings, dict):
        return settings
    return {
        name: _without_connection(value)
        for name, value in settings.items()
        if not (_ABOUT_THE_CONNECTION.search(str(name)) or names_a_secret(str(name)))
    }


def _traits(model: BaseChatModel) -> Json:
    """Return what decides how a request to this model is built and priced."""
    traits = {"format": wire_format(model), "num_ctx": getattr(model, "num_ctx", None), "profile": model.profile}
    names = ModelId.of(model)
    known = {name: value for name, value in traits.items() if value}
    return {"provider": names.provider, "model_name": names.name, **known}
