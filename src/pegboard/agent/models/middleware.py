"""The middleware that `create_agent` puts between the board's middleware and a particular model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from langchain.agents.middleware.types import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.tools import BaseTool
from pydantic import ValidationError

from pegboard.agent.models.chat_openai import with_lenient_tools
from pegboard.agent.models.failures import RejectedCallError
from pegboard.agent.models.handlers import AsyncHandler, Handler
from pegboard.agent.models.identity import provider_of, spec_of, wire_format
from pegboard.agent.models.supervision import asupervised, needs_supervision, supervised
from pegboard.tools.tool import Json

Middleware = AgentMiddleware[Any, Any, Any]


def model_middleware(model: BaseChatModel, user_middleware: Sequence[Middleware] = ()) -> list[Middleware]:
    """Return the middleware that this model needs, outermost first.

    Prompt caching is left out if `user_middleware` already has it.
    """
    provider = provider_of(model)
    if provider == "local":
        from pegboard.agent.local.loop import LocalModelLoop

        return [LocalModelLoop()]
    # Each layer costs time on every step, so a model gets none that it can do without.
    middleware: list[Middleware] = []
    if provider in ("groq", "ollama"):
        middleware.append(RetryRejectedCalls())
    if needs_supervision(model):
        middleware.append(Supervise())
    if (cache := _prompt_cache(model)) and not any(isinstance(other, type(cache)) for other in user_middleware):
        middleware.append(cache)
    return middleware


def _prompt_cache(model: BaseChatModel) -> Middleware | None:
    """Return the prompt-caching middleware for a provider that caches only when asked, or None."""
    if wire_format(model) == "anthropic":
        from langchain_anthropic.middleware.prompt_caching import AnthropicPromptCachingMiddleware

        return AnthropicPromptCachingMiddleware(unsupported_model_behavior="ignore")
    if provider_of(model) in ("bedrock", "bedrock_converse"):
        from langchain_aws.middleware.prompt_caching import BedrockPromptCachingMiddleware

        return BedrockPromptCachingMiddleware(unsupported_model_behavior="ignore")
    return None


class Supervise(Middleware):
    """Makes LangChain's model classes behave as Pegboard's own do.

    It adapts the tools to the class, sends the request through `supervised`, and returns a text-only answer as a
    string.
    """

    def wrap_model_call(self, request: ModelRequest[Any], handler: Handler) -> ModelResponse[Any]:
        def send() -> ModelResponse[Any]:
            with _suppress_invalid_arguments():
                return handler(adapted)
            return handler(_streamed(adapted))

        adapted = _adapted(request)
        return _with_plain_text(supervised(request.model, send), request)

    async def awrap_model_call(self, request: ModelRequest[Any], handler: AsyncHandler) -> ModelResponse[Any]:
        async def send() -> ModelResponse[Any]:
            with _suppress_invalid_arguments():
                return await handler(adapted)
            return await handler(_streamed(adapted))

        adapted = _adapted(request)
        return _with_plain_text(await asupervised(request.model, send), request)


@contextmanager
def _suppress_invalid_arguments() -> Iterator[None]:
    """Suppress the error that LangChain raises for a tool call whose arguments are not an object.

    That error loses the whole reply, as when the arguments are encoded twice. The caller then repeats the request as a
    stream, from which LangChain keeps the arguments' text.
    """
    try:
        yield
    except ValidationError as error:
        if error.title != "AIMessage" or not all(each["loc"][-1:] == ("args",) for each in error.errors()):
            raise


def _streamed(request: ModelRequest[Any]) -> ModelRequest[Any]:
    return request.override(model_settings={**request.model_settings, "stream": True})


def _adapted(request: ModelRequest[Any]) -> ModelRequest[Any]:
    if wire_format(request.model) == "google":
        return request.override(tools=[_for_gemini(tool) for tool in request.tools])
    return with_lenient_tools(request)


def _for_gemini(tool: BaseTool | Json) -> BaseTool | Json:
    """Remove the schema keys that LangChain would drop for Gemini, since it warns of each tool on every step."""
    if not (isinstance(tool, dict) and (schema := tool.get("function", {}).get("parameters"))):
        return tool
    kept = {key: value for key, value in schema.items() if key not in ("additionalProperties", "$schema")}
    return {**tool, "function": {**tool["function"], "parameters": kept}}


def _with_plain_text(response: ModelResponse[Any], request: ModelRequest[Any]) -> ModelResponse[Any]:
    """Give a text-only answer a string as its content, whether or not it was streamed.

    The replies of a model that the user made are left as they are.
    """

    def plain(message: BaseMessage) -> BaseMessage:
        if not isinstance(message, AIMessage) or message.tool_calls or isinstance(message.content, str):
            return message
        if any(block["type"] != "text" or block.get("annotations") for block in message.content_blocks):
            return message
        return message.model_copy(update={"content": str(message.text)})

    return replace(response, result=list(map(plain, response.result))) if spec_of(request.model) else response


class RetryRejectedCalls(Middleware):
    """Tell the model why its provider rejected its call, and let it try twice more."""

    def wrap_model_call(self, request: ModelRequest[Any], handler: Handler) -> ModelResponse[Any]:
        for _ in range(2):
            try:
                return handler(request)
            except RejectedCallError as error:
                request = _with_feedback(request, error)
        return handler(request)

    async def awrap_model_call(self, request: ModelRequest[Any], handler: AsyncHandler) -> ModelResponse[Any]:
        for _ in range(2):
            try:
                return await handler(request)
            except RejectedCallError as error:
                request = _with_feedback(request, error)
        return await handler(request)


def _with_feedback(request: ModelRequest[Any], error: RejectedCallError) -> ModelRequest[Any]:
    return request.override(messages=[*request.messages, HumanMessage(error.feedback)])
