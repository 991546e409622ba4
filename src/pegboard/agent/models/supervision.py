"""The safeguards that Pegboard's own models have built in, applied to LangChain's model classes.

They are the limit on silence, one-line errors, and a second attempt without a temperature that was refused.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.tracers.context import register_configure_hook

from pegboard.agent.models import silence
from pegboard.agent.models.failures import translated_errors
from pegboard.agent.models.identity import is_built_in, name_of, provider_of, spec_of
from pegboard.agent.models.temperature import leave_out_temperature, refuses_temperature

T = TypeVar("T")

_MOST_IDLE_CONNECTIONS = 100


class _TokenListener(BaseCallbackHandler):
    run_inline = True

    def on_llm_new_token(self, token: Any, **_: Any) -> None:
        silence.reset_timer()


_listener: ContextVar[_TokenListener | None] = ContextVar("pegboard_listener", default=None)
register_configure_hook(_listener, inheritable=False)


def needs_supervision(model: BaseChatModel) -> bool:
    """Return whether the model is one of LangChain's classes for a provider that Pegboard knows."""
    return not is_built_in(model) and provider_of(model) is not None


def supervised(model: BaseChatModel, send: Callable[[], T]) -> T:
    """Call `send`, which makes one request to `model`, with the safeguards if the model needs them."""
    if not needs_supervision(model):
        return send()

    def send_with_retry() -> T:
        with _suppress_temperature_refusal(model):
            return send()
        return send()

    with _listening(), translated_errors(model):
        return _timer_for(model).run(send_with_retry)


async def asupervised(model: BaseChatModel, send: Callable[[], Awaitable[T]]) -> T:
    """The async version of `supervised`."""
    if not needs_supervision(model):
        return await send()

    async def send_with_retry() -> T:
        with _suppress_temperature_refusal(model):
            return await _retry_stale_connections(send)
        return await _retry_stale_connections(send)

    with _listening(), translated_errors(model):
        return await _timer_for(model).arun(send_with_retry)


def timed(model: BaseChatModel, send: Callable[[], T]) -> T:
    """Call `send` with only the limit on silence, so that its errors stay the provider's own."""
    with _listening():
        return _timer_for(model).run(send)


async def atimed(model: BaseChatModel, send: Callable[[], Awaitable[T]]) -> T:
    """The async version of `timed`."""
    with _listening():
        return await _timer_for(model).arun(send)


async def _retry_stale_connections(send: Callable[[], Awaitable[T]]) -> T:
    """Call `send` again for as long as it fails on a connection from a closed event loop.

    LangChain's clients keep the connections of an earlier `asyncio.run`. Each of them fails once and is then dropped.
    """
    for _ in range(_MOST_IDLE_CONNECTIONS):
        try:
            return await send()
        except Exception as error:
            if "Event loop is closed" not in (str(error), str(error.__cause__)):
                raise
    return await send()


@contextmanager
def _listening() -> Iterator[None]:
    """Restart the silence timer on each token that LangChain reports inside the block."""
    token = _listener.set(_TokenListener())
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def _suppress_temperature_refusal(model: BaseChatModel) -> Iterator[None]:
    """If the provider refuses the temperature, clear it and suppress the error, so that the caller can try again."""
    had_temperature = getattr(model, "temperature", None) is not None
    try:
        yield
    except Exception as error:
        if not (had_temperature and refuses_temperature(str(error))):
            raise
        leave_out_temperature(model, _origin(model))


def _timer_for(model: BaseChatModel) -> silence.SilenceTimer:
    if spec_of(model):
        return silence.SilenceTimer(_origin(model), (model.metadata or {})[silence.TIMEOUT_VARIABLE])
    # If the user gave their own model a longer timeout, respect it.
    own_timeouts = (getattr(model, field, None) for field in ("timeout", "request_timeout", "default_request_timeout"))
    return silence.SilenceTimer(
        _origin(model), max([silence.limit(), *(n for n in own_timeouts if isinstance(n, int | float))])
    )


def _origin(model: BaseChatModel) -> str:
    return f"{provider_of(model)}:{name_of(model)}"
