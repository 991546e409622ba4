"""Removing known secrets from what one graph's run sends to LangSmith, with no change to LangSmith's own settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

from langchain_core.callbacks import BaseCallbackManager, CallbackManager, Callbacks
from langchain_core.runnables import ensure_config
from langchain_core.runnables.config import merge_configs
from langchain_core.tracers import LangChainTracer
from langsmith import Client
from pydantic_core import to_jsonable_python

from pegboard.redaction.secrets import redact_json

_PAYLOADS = ("inputs", "outputs", "error", "events", "extra")


@contextmanager
def redacting_callbacks(bound: Callbacks, given: Callbacks) -> Iterator[Callbacks]:
    """Yield the callbacks that are bound to a graph and given to its run, with LangSmith's tracer made to redact.

    Inside another LangChain run that is traced, nothing changes: LangGraph would use that run's tracer beside ours.
    """
    callbacks = merge_configs({"callbacks": bound}, {"callbacks": given}).get("callbacks")
    if isinstance(callbacks, BaseCallbackManager) or _tracers_in(ensure_config().get("callbacks")):
        yield callbacks
        return
    others = [handler for handler in callbacks or [] if not isinstance(handler, LangChainTracer)]
    tracers = _tracers_in(callbacks) or _tracers_in(CallbackManager.configure())  # LangChain's default tracer.
    copies = [_redacting_copy(tracer) for tracer in tracers]
    try:
        yield [*others, *copies]
    finally:
        for tracer, redacting in zip(tracers, copies, strict=True):
            tracer.latest_run = redacting.latest_run  # The application may ask its tracer for the run's address.


def _tracers_in(callbacks: Callbacks) -> list[LangChainTracer]:
    handlers = callbacks.handlers if isinstance(callbacks, BaseCallbackManager) else callbacks or []
    return [handler for handler in handlers if isinstance(handler, LangChainTracer)]


def _redacting_copy(tracer: LangChainTracer) -> LangChainTracer:
    redacting = tracer.copy_with_metadata_defaults()  # `copy.copy` would return the tracer itself.
    redacting.client = cast(Client, _RedactingClient(tracer.client))
    return redacting


class _RedactingClient:
    """Passes runs on to the application's client, so that its settings and `wait_for_all_tracers` still apply."""

    def __init__(self, client: Client) -> None:
        self._client = client

    def create_run(self, *args: Any, **run: Any) -> None:
        self._client.create_run(*args, **_redacted(run))

    def update_run(self, *args: Any, **run: Any) -> None:
        self._client.update_run(*args, **_redacted(run))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)


def _redacted(run: dict[str, Any]) -> dict[str, Any]:
    for name in run.keys() & _PAYLOADS:
        plain = to_jsonable_python(run[name], fallback=str, bytes_mode="base64")
        if (clean := redact_json(plain)) is not plain:
            run[name] = clean
    return run
