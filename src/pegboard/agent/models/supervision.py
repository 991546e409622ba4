"""For LangChain's model classes, what Pegboard's own do by themselves.

That is a limit on silence, one-line failures, and a second try without a temperature that was refused.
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
from pegboard.agent.models.identity import is_ours, name_given, name_of, provider_of
from pegboard.agent.models.temperature import leave_out_temperature, refuses_temperature

T = TypeVar("T")

_MOST_IDLE_CONNECTIONS = 100


class _Listener(BaseCallbackHandler):
    run_inline = True

    def on_llm_new_token(self, token: Any, **_: Any) -> None:
        silence.heard()


_listener: ContextVar[_Listener | None] = ContextVar("pegboard_listener", default=None)
register_configure_hook(_listener, inheritable=False)


def needs_supervision(model: BaseChatModel) -> bool:
    return not is_ours(model) and provider_of(model) is not None


def supervised(model: BaseChatModel, ask: Callable[[], T]) -> T:
    """Run `ask`, which sends one request to `model`."""
    if not needs_supervision(model):
        return ask()

    def ask_again_if_refused() -> T:
        with _unless_temperature_is_refused(model):
            return ask()
        return ask()

    with _listening(), translated_errors(model):
        return _wait_for(model).run(ask_again_if_refused)


async def asupervised(model: BaseChatModel, ask: Callable[[], Awaitable[T]]) -> T:
    if not needs_supervision(model):
        return await ask()

    async def ask_again_if_refused() -> T:
        with _unless_temperature_is_refused(model):
            return await _on_this_loop(ask)
        return await _on_this_loop(ask)

    with _listening(), translated_errors(model):
        return await _wait_for(model).arun(ask_again_if_refused)


async def _on_this_loop(ask: Callable[[], Awaitable[T]]) -> T:
    """LangChain's clients keep the connections of an earlier `asyncio.run`. Each fails once, and is then dropped."""
    for _ in range(_MOST_IDLE_CONNECTIONS):
        try:
            return await ask()
        except Exception as error:
            if "Event loop is closed" not in (str(error), str(error.__cause__)):
                raise
    return await ask()


@contextmanager
def _listening() -> Iterator[None]:
    token = _listener.set(_Listener())
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def _unless_temperature_is_refused(model: BaseChatModel) -> Iterator[None]:
    had_one = getattr(model, "temperature", None) is not None
    try:
        yield
    except Exception as error:
        if not (had_one and refuses_temperature(str(error))):
            raise
        leave_out_temperature(model, _origin(model))


def _wait_for(model: BaseChatModel) -> silence.Wait:
    if name_given(model):
        return silence.Wait(_origin(model), (model.metadata or {})[silence.VARIABLE])
    # Someone who gave their own model a longer timeout meant it.
    own = (getattr(model, field, None) for field in ("timeout", "request_timeout", "default_request_timeout"))
    return silence.Wait(_origin(model), max([silence.limit(), *(n for n in own if isinstance(n, int | float))]))


def _origin(model: BaseChatModel) -> str:
    return f"{provider_of(model)}:{name_of(model)}"
