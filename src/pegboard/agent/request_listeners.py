"""Hearing of every model request in a run, whoever makes it: a step, a middleware, a function or a sub-agent.

LangChain gives the handler in `_listener` to each model that is called in that context, so the innermost listener
alone hears of a request.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain.agents.middleware.types import ModelRequest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import LLMResult
from langchain_core.tracers.context import register_configure_hook

from pegboard.agent.meter import Meter
from pegboard.agent.model_spans import ModelId, RecordedRequest
from pegboard.agent.models.identity import SPEC_KEY
from pegboard.tools import Json
from pegboard.tracing import Span, Tracer
from pegboard.tracing.spans import current

_listener: ContextVar["RequestListener | None"] = ContextVar("pegboard_request_listener", default=None)
register_configure_hook(_listener, inheritable=False)


def enclosing_meter() -> Meter | None:
    """Return the meter of the run that this code is a part of, or None."""
    listener = _listener.get()
    return listener.meter if listener and not listener.is_closed else None


class RequestListener(BaseCallbackHandler):
    """Records the requests that code other than Pegboard's makes during a run.

    With `enforces`, a request that the run's limits do not allow raises before it is sent.
    """

    run_inline = raise_error = True
    ignore_chain = ignore_agent = ignore_retriever = ignore_retry = ignore_custom_event = True

    def __init__(self, meter: Meter, tracer: Tracer, run: Span, *, enforces: bool) -> None:
        self.meter, self._tracer, self._run, self._enforces = meter, tracer, run, enforces
        self.is_closed = False
        self._open: dict[UUID, RecordedRequest] = {}

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Hear of the requests that are made inside the block."""
        token = _listener.set(self)
        try:
            yield
        finally:
            _listener.reset(token)

    def close(self) -> None:
        """Record the requests that are still open as cancelled. Work left in the background is not the run's."""
        self.is_closed = True
        for id in list(self._open):
            self.on_llm_error(GeneratorExit(), run_id=id)

    def on_chat_model_start(
        self, serialized: Json, messages: list[list[BaseMessage]], *, run_id: UUID, **given: Any
    ) -> None:
        about, settings = given.get("metadata") or {}, given.get("invocation_params") or {}
        provider = about.get(SPEC_KEY, "").partition(":")[0] or about.get("ls_provider", "")
        model = ModelId(provider, about.get("ls_model_name") or (serialized or {}).get("name", ""))
        if not self.is_closed and (request := self._start(model, messages[0])):
            self._open[run_id] = request
            cache = settings.get("cache_control")
            request.caches_for_an_hour = isinstance(cache, dict) and cache.get("ttl") == "1h"

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **_: Any) -> None:
        if request := self._open.get(run_id):
            request.streamed(chunk.text if chunk else str(token))

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if request := self._open.pop(run_id, None):
            reply = next((getattr(each, "message", None) for each in response.generations[0]), None)
            request.answered(reply if isinstance(reply, AIMessage) else AIMessage(""))
            self._end(request)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if request := self._open.pop(run_id, None):
            request.failed(error)
            request.span.end()

    def _start(self, model: ModelId, messages: Sequence[BaseMessage]) -> RecordedRequest | None:
        if self._enforces:
            self.meter.check(*model)
        span = current.get()
        parent = span if span and span.recording and span.run_id == self._run.run_id else self._run
        return RecordedRequest(model, messages, self.meter, self._tracer, parent)

    def _end(self, request: RecordedRequest) -> None:
        request.span.end()


class ExchangeListener(RequestListener):
    """Records one of Pegboard's own requests, and each further try that the middleware inside it makes."""

    def __init__(self, request: ModelRequest[Any], meter: Meter, tracer: Tracer, run: Span) -> None:
        super().__init__(meter, tracer, run, enforces=True)
        model, system = ModelId.of(request.model), [request.system_message] if request.system_message else []
        meter.check(*model)
        self.request = RecordedRequest(model, [*system, *request.messages], meter, tracer, run)
        """The latest try. Its span stays open, so that it can show the reply as the agent took it."""
        self._was_sent, self._tools = False, request.tools

    def finish(self, reply: AIMessage) -> None:
        """Record the reply that the agent goes on with. It is free if middleware gave it, and asked no model."""
        self.request.answered(reply, is_free=not (self._was_sent or reply.usage_metadata))

    def _start(self, model: ModelId, messages: Sequence[BaseMessage]) -> RecordedRequest | None:
        if self._open:
            return None  # The model wraps another, and will report the same tokens.
        self.meter.check(*(self.request.model if self._is_same(model) else model))
        if self._was_sent:
            self.request.span.end()
            self.request = RecordedRequest(self.request.model, messages, self.meter, self._tracer, self._run)
        if not self._is_same(model):
            self.request.went_to(model)
        self._was_sent, self.request.tools = True, self._tools
        return self.request

    def _is_same(self, model: ModelId) -> bool:
        """Return whether LangChain names the model of the latest try. It drops a prefix such as Gemini's `models/`."""
        return self.request.model.name.removeprefix("models/") == model.name.removeprefix("models/")

    def _end(self, request: RecordedRequest) -> None:
        pass


@contextmanager
def recorded(request: ModelRequest[Any], meter: Meter, tracer: Tracer, run: Span) -> Iterator[ExchangeListener]:
    """Surround the sending of a request. Raises `LimitReached` if the run may not make it."""
    listener = ExchangeListener(request, meter, tracer, run)
    with listener.request.span, listener.listening():
        try:
            yield listener
        except BaseException as error:
            listener.request.failed(error)
            raise
        finally:
            listener.close()
            listener.request.span.end()
