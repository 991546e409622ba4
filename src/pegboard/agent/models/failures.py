"""A provider's failure as one line that names the fix."""

import os
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from langchain.agents.middleware.types import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.exceptions import ContextOverflowError, IncompleteStreamError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage

from pegboard.config.secrets import redact
from pegboard.config.text import visible
from pegboard.errors import ModelError, PegboardError, RateLimitError, UnusableModelError

_CLASSES = {
    "ChatOpenAI": "openai",
    "ChatAnthropic": "anthropic",
    "ChatGroq": "groq",
    "ChatOpenRouter": "openrouter",
    "ChatOllama": "ollama",
}
_URL_VARIABLES = {"openrouter": "OPENROUTER_API_BASE", "ollama": "OLLAMA_HOST"}
# By name, since each SDK has classes of its own and only one SDK is imported.
_UNREACHABLE = {"APIConnectionError", "TransportError", "ConnectionError", "NoResponseError"}
_DROPPED = {"ReadError", "WriteError", "RemoteProtocolError"}
_SLOW = {"APITimeoutError", "ReadTimeout"}
_REFUSED = {"APIError", "ResponseError", "OpenRouterError", "Refusal"}
_TOO_LONG = ("context_length_exceeded", "context length", "context window", "context size", "prompt is too long")
# Some services give a 400 for a wrong key, model or setting, and OpenRouter a 403 or a 404 for one request's content.
_ABOUT_THE_SETUP = re.compile(
    r"valid api key|api key not valid|credit balance|valid model|model_(not_found|decommissioned)|not support tools"
    r"|unsupported_(parameter|value)"
)
# A firewall or a moderator gives a 403 in any words, so that one counts only if it speaks of the account.
_ABOUT_THE_ACCOUNT = re.compile(r"have access|permission|\bkey\b|\bregion\b|model_")
_ABOUT_THE_CONTENT = re.compile(r"flagged|image")

Handler = Callable[[ModelRequest[Any]], ModelResponse[Any]]
AsyncHandler = Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]


class Refusal(Exception):
    """An error that came inside a 200, shaped like the SDKs' own."""

    def __init__(self, body: object) -> None:
        self.body = body


class TooLongError(ModelError, ContextOverflowError):
    """The request overflows the model's window. LangChain's middleware knows it by the second base."""


class RejectedCallError(ModelError):
    """Groq checked the model's call against the tool's schema, and refused it."""

    def __init__(self, reason: str, attempt: str) -> None:
        self.feedback = f"Your tool call was rejected: {reason}\nYou wrote: {attempt}\nCorrect it and call again."
        super().__init__(f"The model kept making tool calls that groq rejects ({reason}). Try another model.")


def provider_of(model: BaseChatModel) -> str | None:
    if getattr(model, "explains_failures", False):
        return str(getattr(model, "provider", ""))
    return next((_CLASSES[kind.__name__] for kind in type(model).__mro__ if kind.__name__ in _CLASSES), None)


@contextmanager
def explained(model: BaseChatModel) -> Iterator[None]:
    """Raise a provider's failure as a `ModelError`. Any other exception passes."""
    try:
        yield
    except PegboardError:
        raise
    except Exception as error:
        if failure := _explain(error, model):
            # Not chained: the SDK's message may repeat the key.
            raise failure from None
        raise


def _explain(error: Exception, model: BaseChatModel) -> ModelError | None:
    provider = provider_of(model) or "the provider"
    name = getattr(model, "model_name", None) or getattr(model, "model", "")
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if kinds & _SLOW:
        return ModelError(f"{provider} at {_host(error)} did not answer in time. Try again.")
    if kinds & _UNREACHABLE:
        if {type(error).__name__, type(error.__cause__).__name__} & _DROPPED:
            return ModelError(f"{provider} at {_host(error)} dropped the connection before it had answered. Try again.")
        variable = _URL_VARIABLES.get(provider, f"{provider.upper()}_BASE_URL")
        fix = "Start it with `ollama serve`" if provider == "ollama" else "Check the network"
        return UnusableModelError(f"Cannot reach {provider} at {_host(error)}. {fix}, or correct {variable}.")
    if isinstance(error, IncompleteStreamError):
        return ModelError(f"{provider} stopped in the middle of its answer. Try again.")
    if not kinds & _REFUSED:
        return None

    details = _details(error)
    said = " ".join(visible(redact(str(details.get("message") or error))).split())[:300].rstrip(".")
    status = next((s for s in (getattr(error, "status_code", 0), details.get("code")) if _is_failure(s)), None)
    key = f"{provider.upper()}_API_KEY"
    if details.get("code") == "tool_use_failed":
        return RejectedCallError(said, str(details.get("failed_generation", ""))[:2000])
    if status == 401:
        fix = f"Set {key} to a valid key." if os.environ.get(key) else f"{key} is not set: export it."
        return UnusableModelError(f"{provider} refused the key (401). {fix}")
    if status == 402 or details.get("code") == "insufficient_quota":
        message = f"The {provider} account has no credit left ({status}). Add some, or use another model."
        return UnusableModelError(message)
    if status == 429:
        wait = _retry_after(error)
        when = f"in {wait:g} s" if wait else "later"
        message = f"{provider} is limiting requests (429): {said}. Try again {when}, or use another model."
        return RateLimitError(message, wait)
    if isinstance(error, ContextOverflowError) or any(sign in str(details).lower() for sign in _TOO_LONG):
        return TooLongError(f"The conversation is too long for {name}: {said}. Start a new one.")
    fixes = {
        403: f"Check that {key} may use {name}.",
        404: f"Run `ollama pull {name}`." if provider == "ollama" else f"Check the name {name!r} and the base URL.",
    }
    fix = fixes.get(status or 0, "Try another model." if status and status < 500 else "Try again later.")
    kind = UnusableModelError if _is_about_the_setup(status, f"{details.get('code')} {said}".lower()) else ModelError
    return kind(f"{provider} answered with an error{f' ({status})' if status else ''}: {said}. {fix}")


def _is_about_the_setup(status: int | None, said: str) -> bool:
    if status in (403, 404):
        return not _ABOUT_THE_CONTENT.search(said) and (status == 404 or bool(_ABOUT_THE_ACCOUNT.search(said)))
    return status == 400 and bool(_ABOUT_THE_SETUP.search(said))


def _is_failure(status: object) -> bool:
    return isinstance(status, int) and status >= 400


def _details(error: Exception) -> dict[str, Any]:
    body = getattr(error, "body", None) or getattr(error, "error", None)
    if isinstance(body, list):  # Gemini wraps its error in one.
        body = body[0]
    if isinstance(body, dict):
        body = body.get("error", body)
    return body if isinstance(body, dict) else {"message": body}


def _host(error: Exception) -> str:
    """Where the request went, without the password, path or query that the URL may hold."""
    with suppress(AttributeError, RuntimeError):
        return urlsplit(str(error.request.url)).netloc.rpartition("@")[2]  # type: ignore[attr-defined]
    return "its address"


def _retry_after(error: Exception) -> float | None:
    with suppress(AttributeError, KeyError, ValueError):
        return float(error.response.headers["retry-after"])  # type: ignore[attr-defined]
    return None


class ExplainFailures(AgentMiddleware[Any, Any, Any]):
    """One-line failures for LangChain's own provider classes."""

    def wrap_model_call(self, request: ModelRequest[Any], handler: Handler) -> ModelResponse[Any]:
        with explained(request.model):
            return handler(request)

    async def awrap_model_call(self, request: ModelRequest[Any], handler: AsyncHandler) -> ModelResponse[Any]:
        with explained(request.model):
            return await handler(request)


class RetryRejectedCalls(AgentMiddleware[Any, Any, Any]):
    """Tell the model why Groq rejected its call, and let it try twice more."""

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
