"""Changes to a request that work around the limits of LangChain's `ChatOpenAI` and its subclasses."""

import re
from typing import Any

from langchain.agents.factory import FALLBACK_MODELS_WITH_STRUCTURED_OUTPUT
from langchain.agents.middleware.types import ModelRequest
from langchain.agents.structured_output import AutoStrategy, ProviderStrategy
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.runnables.config import merge_configs

from pegboard.agent.models.chat_messages import to_wire
from pegboard.agent.models.identity import name_of, wire_format
from pegboard.agent.models.wire import target_of
from pegboard.tools.tool import Json


def with_reasoning_fields(request: ModelRequest[Any]) -> ModelRequest[Any]:
    """Make `ChatOpenAI` and its subclasses, such as `ChatDeepSeek`, send the reasoning fields that they would drop.

    Their SDK lets `extra_body` replace the messages, so we convert the messages ourselves and put them there. Later
    middleware may change the messages, so a callback converts them only when the model starts. It may also choose
    another model, so `extra_body` is set on a copy of this model and not on the request.
    """
    model, settings = request.model, request.model_settings
    if not (hasattr(model, "root_client") and wire_format(model) == "chat"):
        return request
    origin = target_of(model).origin
    if not any(origin in message.additional_kwargs.get("replay", ()) for message in request.messages):
        return request
    writer = _MessageWriter(origin)
    extra = {**(settings.get("extra_body") or getattr(model, "extra_body", None) or {}), "messages": writer.messages}
    callbacks = merge_configs({"callbacks": model.callbacks}, {"callbacks": [writer]})["callbacks"]
    return request.override(
        model=model.model_copy(update={"extra_body": extra, "callbacks": callbacks}),
        model_settings={name: value for name, value in settings.items() if name != "extra_body"},
    )


class _MessageWriter(BaseCallbackHandler):
    """Fills `messages` in place with the Chat Completions form of the messages that the model is about to send."""

    run_inline = raise_error = True

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self.messages: list[Json] = []

    def on_chat_model_start(self, serialized: Json, messages: list[list[BaseMessage]], **_: Any) -> None:
        self.messages[:] = [to_wire(message, self._origin) for message in messages[0]]


def with_lenient_tools(request: ModelRequest[Any]) -> ModelRequest[Any]:
    """Let `ChatOpenAI` give structured output alongside tools whose schemas are not strict, as MCP tools' seldom are.

    OpenAI's SDK refuses such tools when it sees a `response_format`, although the API accepts them. The format is
    therefore moved to `extra_body`, which the SDK does not inspect. LangChain still parses the answer.
    """
    model, strategy = request.model, request.response_format
    if not (strategy and hasattr(model, "root_client") and wire_format(model) == "chat"):
        return request
    if isinstance(strategy, AutoStrategy) and _gives_structured_output(model):
        strategy = ProviderStrategy(strategy.schema)
    if not isinstance(strategy, ProviderStrategy):
        return request
    extra = request.model_settings.get("extra_body") or getattr(model, "extra_body", None) or {}
    settings = {**request.model_settings, "response_format": None, "extra_body": extra | strategy.to_model_kwargs()}
    return request.override(response_format=strategy, model_settings=settings)


def _gives_structured_output(model: BaseChatModel) -> bool:
    known = (re.search(pattern, name_of(model).lower()) for pattern in FALLBACK_MODELS_WITH_STRUCTURED_OUTPUT)
    return bool((model.profile or {}).get("structured_output")) or any(known)
