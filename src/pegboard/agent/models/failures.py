"""Turning a provider's failure into a `ModelError` whose one-line message names the fix."""

import os
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.exceptions import ContextOverflowError, IncompleteStreamError
from langchain_core.language_models import BaseChatModel

from pegboard.agent.models.error_reports import ErrorReport, InBandError, host_of, one_line, read_error, retry_after
from pegboard.agent.models.identity import is_built_in, name_of, provider_of, spec_of, wire_format
from pegboard.agent.models.silence import SilenceError
from pegboard.errors import ModelError, PegboardError, RateLimitError, UnusableModelError

_URL_VARIABLES = {
    "openrouter": "OPENROUTER_API_BASE",
    "ollama": "OLLAMA_HOST",
    "azure_openai": "AZURE_OPENAI_ENDPOINT",
    "google_genai": "GOOGLE_GEMINI_BASE_URL",
    "bedrock_converse": "AWS_REGION or AWS_ENDPOINT_URL",
    "deepseek": "DEEPSEEK_API_BASE",
    "mistralai": "MISTRAL_BASE_URL",
}
_KEY_VARIABLES = {"google_genai": "GOOGLE_API_KEY", "mistralai": "MISTRAL_API_KEY"}
_AWS_FIX = "Log in to AWS, or set AWS_PROFILE, AWS_BEARER_TOKEN_BEDROCK, or AWS_ACCESS_KEY_ID and its secret."

# Exception classes are matched by name: each SDK has its own, and only the SDK in use is imported.
_UNREACHABLE = {"APIConnectionError", "TransportError", "ConnectionError", "NoResponseError", "ModelConnectionError"}
_DROPPED = {"ReadError", "WriteError", "RemoteProtocolError", "ConnectionClosedError", "ProtocolError"}
_SLOW = {"APITimeoutError", "ReadTimeout", "ReadTimeoutError", "ModelTimeoutError", "StreamChunkTimeoutError"}
_REFUSED = {"APIError", "ResponseError", "OpenRouterError", "ClientError", "HTTPStatusError", "InBandError"}
_NO_CREDENTIALS = {"NoCredentialsError", "PartialCredentialsError", "SSOError", "TokenRetrievalError"}

_NO_CREDIT = re.compile(r"insufficient_quota|credit_balance_exhausted|credit balance is too low|insufficient balance")
_TOO_LONG = re.compile(
    r"context[ _](length|window|size)|(prompt|input) is too long|input token count.{0,20} exceeds|maximum prompt length"
    r"|input tokens exceed|maximum model length|request too large|request_too_large|reduce the length of the messages"
    r"|max_tokens must be at least 1, got -|range of input length|max_new_tokens. must be <=|too many total text bytes"
)
# Looser wordings of "too long". A rate limit can read much the same, so these do not count under a 429.
_PROBABLY_TOO_LONG = re.compile(
    r"\b(prompt|inputs?|messages?|conversation|request)\b[^.:]{0,40}\bexceed[^.:]{0,40}(token|length|limit of \d)"
    r"|\b(prompt|input|conversation|request|payload) (is |was )?too (long|large|big)|too many (input )?tokens"
    r"|token limit exceeded|messages'?: array too long"
)
# These two find the sizes in a "too long" message: the model's window, and the tokens in the request.
_WINDOW = re.compile(
    r"(?:context (?:length|window|size)|(?:prompt|model|allowed input) length|(?:configured|token|the|while) limit"
    r"|tokens allowed|context limit.*>|\(tpm\): limit|n_ctx'?|should be \[1,|must be <=|cannot exceed)"
    r"(?: is| of|:)?(?: only)? ?\(?(\d+)|(\d+) maximum"
)
_USED = re.compile(
    r"(?:requested(?: about)?|resulted in|too long:|token count|contains(?: at least)?|request has|request"
    r"|n_prompt_tokens':|you passed|requested:|token count of|current length is|given:) \(?(\d+)(?!\d| output)"
)
# Some services give a 400 for a wrong key, model or setting, and OpenRouter a 403 or a 404 for one request's content.
_WRONG_KEY = re.compile(r"valid api key|api key not valid|api key expired|security token|signature we calculated")
_ABOUT_THE_SETUP = re.compile(
    r"valid model|model_(not_found|decommissioned)|model identifier is invalid|on-demand throughput"
    r"|not support tools|enable-auto-tool-choice|unsupported_(parameter|value)|unknown_parameter"
)
# A firewall or a moderator can also give a 403, so a 403 is blamed on the setup only if it mentions the account.
_ABOUT_THE_ACCOUNT = re.compile(r"have access|permission|not authorized|\bkey\b|\bregion\b|model_")
_ABOUT_THE_CONTENT = re.compile(r"flagged|image")


class TooLongError(ModelError, ContextOverflowError):
    """The request does not fit in the model's context window.

    It is also a `ContextOverflowError`, so that LangChain's middleware recognises it.
    """

    def __init__(self, message: str, window: int | None = None, used: int | None = None) -> None:
        """`window` is the provider's limit and `used` its count for this request, in tokens, where it states them."""
        self.window, self.used = window, used
        super().__init__(message)


class RefusedRequestError(ModelError):
    """The provider would not take this request, though it may take another."""


class RejectedCallError(ModelError):
    """The provider validated the model's tool call itself and rejected it. `feedback` tells the model why."""

    def __init__(self, provider: str, reason: str, attempt: str) -> None:
        wrote = f"You wrote: {attempt}\n" if attempt else ""
        self.feedback = f"Your tool call was rejected: {reason}\n{wrote}Correct it and call again."
        super().__init__(f"The model kept making tool calls that {provider} rejects ({reason}). Try another model.")


@contextmanager
def translated_errors(model: BaseChatModel) -> Iterator[None]:
    """Inside the block, turn a failure of `model`'s provider into a `ModelError`. Other exceptions pass through."""
    try:
        yield
    except PegboardError:
        raise
    except Exception as error:
        if failure := _explain(error, model):
            # The original is not chained, because the SDK's message may repeat the API key.
            raise failure from None
        raise


def _explain(error: Exception, model: BaseChatModel) -> ModelError | None:
    """Return the error to raise in place of `error`, or None if it did not come from the provider or its client."""
    provider = provider_of(model) or "the provider"
    # LangChain's packages wrap some of their SDKs' errors in classes of their own.
    is_wrapper = type(error).__module__.startswith("langchain_") and isinstance(error.__cause__, Exception)
    source: Any = error.__cause__ if is_wrapper else error
    class_names = {cls.__name__ for one in (error, source) for cls in type(one).__mro__}
    causes = class_names | {type(source.__cause__).__name__}
    if class_names & _SLOW and "ConnectTimeout" not in causes:
        return SilenceError(f"{provider} at {host_of(source)} did not answer in time. Try again.")
    if isinstance(error, IncompleteStreamError) or str(error).startswith("Incomplete Bedrock response"):
        return ModelError(f"{provider} stopped in the middle of its answer. Try again.")
    if causes & _DROPPED:
        return ModelError(f"{provider} at {host_of(source)} dropped the connection before it had answered. Try again.")
    if "TooManyRedirects" in causes:
        return UnusableModelError(
            f"{provider} at {host_of(source)} redirects without end. Correct {_url_of(provider)}."
        )
    if class_names & (_UNREACHABLE | _SLOW):
        return _unreachable(source, provider, through_proxy=bool(causes & {"ProxyError", "ProxyConnectionError"}))
    if class_names & _NO_CREDENTIALS:
        return UnusableModelError(f"{provider} has no usable credentials: {one_line(source)}. {_AWS_FIX}")
    if class_names & _REFUSED or isinstance(error, ContextOverflowError):
        return _explain_report(read_error(source), error, provider, name_of(model))
    if wire_format(model) == "responses" and (inside := _failed_response(error)):
        return _explain_report(read_error(inside), error, provider, name_of(model))
    from_client = bool(provider_of(model)) and _raised_by_a_client(error)
    if from_client and isinstance(error, ValueError) and error.args and isinstance(error.args[0], dict):
        # Some clients raise an error that came inside a 200 response as `ValueError(body)`.
        return _explain_report(read_error(InBandError(error.args[0])), error, provider, name_of(model))
    # A client that receives a web page or half of a JSON object may raise an exception of any class.
    from_agent = type(error).__module__.startswith(("langgraph", "langchain."))
    if (is_built_in(model) or spec_of(model) or from_client) and not from_agent:
        what = one_line(f"{type(error).__name__}: {error}")
        return ModelError(f"The request to {provider} failed ({what}). Check the model's options and the base URL.")
    return None


def _raised_by_a_client(error: Exception) -> bool:
    """Return whether LangChain's model class raised the error, and not the user's subclass, callback or middleware."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    if "langchain_core.language_models.chat_models" not in modules or "langchain_core.callbacks.manager" in modules:
        return False
    return bool(modules[-1].startswith(("langchain_", "json.", "pydantic.", "httpx_sse.")))


def _failed_response(error: Exception) -> InBandError | None:
    """Recover the error of a failed Responses request, which `ChatOpenAI` raises as the text of a `ValueError`."""
    forms = r"ResponseError\(code='(\w+)', message=['\"](.*?)['\"](?:, \w+=|\)$)|([a-z]+(?:_[a-z]+)+): (.+)"
    if isinstance(error, ValueError) and (match := re.match(forms, str(error), re.DOTALL)):
        return InBandError({"code": match[1] or match[3], "message": match[2] or match[4]})
    return None


def _unreachable(error: Exception, provider: str, *, through_proxy: bool) -> ModelError:
    where, cause = f"Cannot reach {provider} at {host_of(error)}", one_line(error.__cause__ or error)
    if through_proxy:
        return UnusableModelError(f"{where} through the proxy: {cause}. Check HTTPS_PROXY, ALL_PROXY and NO_PROXY.")
    if "CERTIFICATE_VERIFY_FAILED" in cause:
        return UnusableModelError(f"{where}: its certificate is not trusted. Name your CA's file in SSL_CERT_FILE.")
    fix = "Start it with `ollama serve`" if provider == "ollama" else "Check the network and any proxy"
    return UnusableModelError(f"{where}. {fix}, or correct {_url_of(provider)}.")


def _url_of(provider: str) -> str:
    return _URL_VARIABLES.get(provider, f"{provider.upper()}_BASE_URL")


def _explain_report(report: ErrorReport, error: Exception, provider: str, name: str) -> ModelError:
    status, message, searchable, details = report
    key_variable = _KEY_VARIABLES.get(provider, f"{provider.upper()}_API_KEY")
    is_aws, code = "bedrock" in provider, f" ({status})" if status else ""
    if details.get("code") == "tool_use_failed" or "error parsing tool call" in searchable:
        return RejectedCallError(provider, message, str(details.get("failed_generation", ""))[:2000])
    if status == 401 or _WRONG_KEY.search(searchable):
        is_set = os.environ.get(key_variable) or provider == "google_genai"
        fix = f"Set {key_variable} to a valid key." if is_set else f"{key_variable} is not set: export it."
        return UnusableModelError(f"{provider} refused the key{code}. {_AWS_FIX if is_aws else fix}")
    if cause := _billing_message(report, provider):
        return UnusableModelError(cause)
    if isinstance(error, ContextOverflowError) or _is_too_long(report):
        fix = "Send a shorter message, or use a model with a larger window."
        sizes = (_number(pattern, searchable) for pattern in (_WINDOW, _USED))
        return TooLongError(f"The conversation is too long for {name}: {message}. {fix}", *sizes)
    if status == 429:
        wait = retry_after(error, searchable)
        when = f"in {wait:g} s" if wait else "later"
        limited = f"{provider} is limiting requests (429): {message}. Try again {when}, or use another model."
        return RateLimitError(limited, wait)
    fixes = {
        403: f"Check that {'your AWS role' if is_aws else key_variable} may use {name}.",
        404: f"Run `ollama pull {name}`." if provider == "ollama" else f"Check the name {name!r} and the base URL.",
    }
    fix = fixes.get(status or 0, "Try another model." if status and status < 500 else "Try again later.")
    if "/v1/responses" in searchable and status == 400:
        fix = f"Use openai-responses:{name}."
    elif re.search(r"un(supported|known)_(parameter|value)", searchable):
        fix = "Check the model's options."
    line = f"{provider} answered with an error{code}: {message}. {fix}"
    if _is_about_the_setup(status, searchable):
        return UnusableModelError(line)
    return RefusedRequestError(line) if status in (400, 403, 406, 422, 451) else ModelError(line)


def _is_too_long(report: ErrorReport) -> bool:
    if report.status == 413 or _TOO_LONG.search(report.searchable):
        return True
    is_about_another_limit = report.status == 429 or re.search(r"rate.?limit|quota|image|\btools?\b", report.searchable)
    return not is_about_another_limit and bool(_PROBABLY_TOO_LONG.search(report.searchable))


def _billing_message(report: ErrorReport, provider: str) -> str | None:
    account, code = f"The {provider} account", f" ({report.status})" if report.status else ""
    if report.status == 402 and "max_tokens" in report.searchable:
        affordable = _number(re.compile(r"afford (\d+)"), report.searchable)
        lower = f"Set max_tokens (--max-tokens) {f'to {affordable} or less' if affordable else 'lower'}"
        return f"{account} cannot pay for the longest reply that was asked for{code}. {lower}, or add credit."
    if re.search(r"spend_limit_exceeded|specified api usage limits", report.searchable):
        return f"{account} has reached its spend limit{code}: {report.message}. Raise the limit, or use another model."
    if "billing_not_active" in report.searchable:
        return f"{account} has no active billing{code}. Set it up, or use another model."
    if report.status == 402 or _NO_CREDIT.search(report.searchable):
        return f"{account} has no credit left{code}: {report.message}. Add some, or use another model."
    return None


def _is_about_the_setup(status: int | None, searchable: str) -> bool:
    """Return whether the fault is in the key, the model's name or its options, so that every request would fail."""
    if status in (403, 404):
        if _ABOUT_THE_CONTENT.search(searchable):
            return False
        return status == 404 or bool(_ABOUT_THE_ACCOUNT.search(searchable))
    return status == 400 and bool(_ABOUT_THE_SETUP.search(searchable))


def _number(pattern: re.Pattern[str], text: str) -> int | None:
    match = pattern.search(text)
    if not match:
        return None
    return int(match[match.lastindex or 0]) or None
