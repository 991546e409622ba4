"""Removing known secrets from what one graph's run sends to LangSmith, with no change to LangSmith's own settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

from langchain_core.callbacks import CallbackManager
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import merge_configs
from langchain_core.tracers import LangChainTracer
from langsmith import Client
from pydantic_core import to_jsonable_python

from pegboard.redaction.secrets import redact_json

_PAYLOADS = ("inputs", "outputs", "error", "events", "extra")


@contextmanager
def redacting_callbacks(config: RunnableConfig, graph_config: RunnableConfig) -> Iterator[CallbackManager]:
    """Yield all the callbacks that a run would have, with LangSmith's tracer replaced by a copy that redacts."""
    merged = merge_configs({"callbacks": graph_config.get("callbacks")}, ensure_config(config))
    manager = CallbackManager.configure(merged.get("callbacks"))  # This adds LangChain's default tracer.
    tracers = [handler for handler in manager.handlers if isinstance(handler, LangChainTracer)]
    copies = [(tracer, _redacting_copy(tracer)) for tracer in tracers]
    for tracer, redacting in copies:
        manager.remove_handler(tracer)
        manager.add_handler(redacting)
    try:
        yield manager
    finally:
        for tracer, redacting in copies:
            tracer.latest_run = redacting.latest_run  # The application may ask its tracer for the run's address.


def _redacting_copy(tracer: LangChainTracer) -> LangChainTracer:
    client: Any = tracer.client
    if not isinstance(client, _RedactingClient):  # It is one already in a sub-agent.
        client = _RedactingClient(client)
    redacting = copy(tracer)
    redacting.client = client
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
