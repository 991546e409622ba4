"""A provider's failure as one line that names the fix."""

import json
import os
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from langchain_core.exceptions import ContextOverflowError, IncompleteStreamError
from langchain_core.language_models import BaseChatModel

from pegboard._text import visible
from pegboard.agent.models.identity import is_ours, name_given, name_of, provider_of, wire_format
from pegboard.agent.models.silence import SilenceError
from pegboard.errors import ModelError, PegboardError, RateLimitError, UnusableModelError
from pegboard.redaction.secrets import redact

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

# Classes go by name, since each SDK has its own and only one SDK is imported.
_UNREACHABLE = {"APIConnectionError", "TransportError", "ConnectionError", "NoResponseError", "ModelConnectionError"}
_DROPPED = {"ReadError", "WriteError", "RemoteProtocolError", "ConnectionClosedError", "ProtocolError"}
_SLOW = {"APITimeoutError", "ReadTimeout", "ReadTimeoutError", "ModelTimeoutError", "StreamChunkTimeoutError"}
_REFUSED = {"APIError", "ResponseError", "OpenRouterError", "ClientError", "HTTPStatusError", "Refusal"}
_NO_CREDENTIALS = {"NoCredentialsError", "PartialCredentialsError", "SSOError", "TokenRetrievalError"}

_STATUS_OF_CODE = {
    **dict.fromkeys(["rate_limit_exceeded", "rate_limit_error", "too_many_requests", "throttlingexception"], 429),
    **dict.fromkeys(["invalid_api_key", "authentication_error"], 401),
    "model_not_found": 404,
}
"""An error inside a stream has no status of its own."""
_NO_CREDIT = re.compile(r"insufficient_quota|credit_balance_exhausted|credit balance is too low|insufficient balance")
_TOO_LONG = re.compile(
    r"context[ _](length|window|size)|(prompt|input) is too long|input token count.{0,20} exceeds|maximum prompt length"
    r"|input tokens exceed|maximum model length|request too large|request_too_large|reduce the length of the messages"
    r"|max_tokens must be at least 1, got -|range of input length|max_new_tokens. must be <=|too many total text bytes"
)
# The many other wordings. A rate limit reads much the same, so these count only under another status.
_PROBABLY_TOO_LONG = re.compile(
    r"\b(prompt|inputs?|messages?|conversation|request)\b[^.:]{0,40}\bexceed[^.:]{0,40}(token|length|limit of \d)"
    r"|\b(prompt|input|conversation|request|payload) (is |was )?too (long|large|big)|too many (input )?tokens"
    r"|token limit exceeded|messages'?: array too long"
)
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
# A firewall or a moderator gives a 403 in any words, so that one counts only if it speaks of the account.
_ABOUT_THE_ACCOUNT = re.compile(r"have access|permission|not authorized|\bkey\b|\bregion\b|model_")
_ABOUT_THE_CONTENT = re.compile(r"flagged|image")


class Refusal(Exception):
    """An error that came inside a 200, shaped like the SDKs' own."""

    def __init__(self, body: object) -> None:
        self.body = body


class TooLongError(ModelError, ContextOverflowError):
    """The request overflows the model's window. LangChain's middleware knows it by the second base."""

    def __init__(self, message: str, window: int | None = None, used: int | None = None) -> None:
        """`window` is the tokens that the provider takes and `used` those that it counted, if it says."""
        self.window, self.used = window, used
        super().__init__(message)


class RefusedRequestError(ModelError):
    """The provider would not take this request, though it may take another."""


class RejectedCallError(ModelError):
    """The provider checked the model's call itself, and refused it."""

    def __init__(self, provider: str, reason: str, attempt: str) -> None:
        wrote = f"You wrote: {attempt}\n" if attempt else ""
        self.feedback = f"Your tool call was rejected: {reason}\n{wrote}Correct it and call again."
        super().__init__(f"The model kept making tool calls that {provider} rejects ({reason}). Try another model.")


class _Said(NamedTuple):
    """What a provider's error says."""

    status: int | None
    message: str
    """One line, safe to show."""
    everything: str
    """With its codes, in lower case, for searching."""
    details: dict[str, Any]


@contextmanager
def translated_errors(model: BaseChatModel) -> Iterator[None]:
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


def one_line(text: object) -> str:
    return " ".join(visible(redact(str(text))).split())[:400].rstrip(".")


def _explain(error: Exception, model: BaseChatModel) -> ModelError | None:
    provider = provider_of(model) or "the provider"
    # LangChain's packages wrap some of their SDKs' errors in classes of their own.
    wraps = type(error).__module__.startswith("langchain_") and isinstance(error.__cause__, Exception)
    source: Any = error.__cause__ if wraps else error
    kinds = {kind.__name__ for one in (error, source) for kind in type(one).__mro__}
    causes = kinds | {type(source.__cause__).__name__}
    if kinds & _SLOW and "ConnectTimeout" not in causes:
        return SilenceError(f"{provider} at {_host(source)} did not answer in time. Try again.")
    if isinstance(error, IncompleteStreamError) or str(error).startswith("Incomplete Bedrock response"):
        return ModelError(f"{provider} stopped in the middle of its answer. Try again.")
    if causes & _DROPPED:
        return ModelError(f"{provider} at {_host(source)} dropped the connection before it had answered. Try again.")
    if kinds & (_UNREACHABLE | _SLOW):
        return _unreachable(source, provider, through_proxy=bool(causes & {"ProxyError", "ProxyConnectionError"}))
    if kinds & _NO_CREDENTIALS:
        return UnusableModelError(f"{provider} has no usable credentials: {one_line(source)}. {_AWS_FIX}")
    if kinds & _REFUSED or isinstance(error, ContextOverflowError):
        return _refusal(_read(source), error, provider, name_of(model))
    if wire_format(model) == "responses" and (inside := _inside_a_response(error)):
        return _refusal(_read(inside), error, provider, name_of(model))
    is_the_clients = bool(provider_of(model)) and _raised_by_a_client(error)
    if is_the_clients and isinstance(error, ValueError) and error.args and isinstance(error.args[0], dict):
        return _refusal(_read(Refusal(error.args[0])), error, provider, name_of(model))  # An error inside a 200.
    # A client that is sent a web page, or half an object, fails in ways of its own.
    is_the_agents = type(error).__module__.startswith(("langgraph", "langchain."))
    if (is_ours(model) or name_given(model) or is_the_clients) and not is_the_agents:
        what = one_line(f"{type(error).__name__}: {error}")
        return ModelError(f"The request to {provider} failed ({what}). Check the model's options and the base URL.")
    return None


def _raised_by_a_client(error: Exception) -> bool:
    """Whether it comes from LangChain's model class, and not from the user's subclass, callback or middleware."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    if "langchain_core.language_models.chat_models" not in modules or "langchain_core.callbacks.manager" in modules:
        return False
    return bool(modules[-1].startswith(("langchain_", "json.", "pydantic.", "httpx_sse.")))


def _inside_a_response(error: Exception) -> Refusal | None:
    """`ChatOpenAI` raises a failed response as a `ValueError`, with its code and message as text."""
    forms = r"ResponseError\(code='(\w+)', message=['\"](.*?)['\"](?:, \w+=|\)$)|([a-z]+(?:_[a-z]+)+): (.+)"
    if isinstance(error, ValueError) and (match := re.match(forms, str(error), re.DOTALL)):
        return Refusal({"code": match[1] or match[3], "message": match[2] or match[4]})
    return None


def _unreachable(error: Exception, provider: str, *, through_proxy: bool) -> ModelError:
    where, cause = f"Cannot reach {provider} at {_host(error)}", one_line(error.__cause__ or error)
    if through_proxy:
        return UnusableModelError(f"{where} through the proxy: {cause}. Check HTTPS_PROXY, ALL_PROXY and NO_PROXY.")
    if "CERTIFICATE_VERIFY_FAILED" in cause:
        return UnusableModelError(f"{where}: its certificate is not trusted. Name your CA's file in SSL_CERT_FILE.")
    variable = _URL_VARIABLES.get(provider, f"{provider.upper()}_BASE_URL")
    fix = "Start it with `ollama serve`" if provider == "ollama" else "Check the network and any proxy"
    return UnusableModelError(f"{where}. {fix}, or correct {variable}.")


def _refusal(said: _Said, error: Exception, provider: str, name: str) -> ModelError:
    status, message, everything, details = said
    key = _KEY_VARIABLES.get(provider, f"{provider.upper()}_API_KEY")
    is_aws, shown = "bedrock" in provider, f" ({status})" if status else ""
    if details.get("code") == "tool_use_failed" or "error parsing tool call" in everything:
        return RejectedCallError(provider, message, str(details.get("failed_generation", ""))[:2000])
    if status == 401 or _WRONG_KEY.search(everything):
        is_set = os.environ.get(key) or provider == "google_genai"
        fix = f"Set {key} to a valid key." if is_set else f"{key} is not set: export it."
        return UnusableModelError(f"{provider} refused the key{shown}. {_AWS_FIX if is_aws else fix}")
    if cause := _about_money(said, provider):
        return UnusableModelError(cause)
    if isinstance(error, ContextOverflowError) or _is_too_long(said):
        fix = "Send a shorter message, or use a model with a larger window."
        sizes = (_number(pattern, everything) for pattern in (_WINDOW, _USED))
        return TooLongError(f"The conversation is too long for {name}: {message}. {fix}", *sizes)
    if status == 429:
        wait = _retry_after(error, everything)
        when = f"in {wait:g} s" if wait else "later"
        limited = f"{provider} is limiting requests (429): {message}. Try again {when}, or use another model."
        return RateLimitError(limited, wait)
    fixes = {
        403: f"Check that {'your AWS role' if is_aws else key} may use {name}.",
        404: f"Run `ollama pull {name}`." if provider == "ollama" else f"Check the name {name!r} and the base URL.",
    }
    fix = fixes.get(status or 0, "Try another model." if status and status < 500 else "Try again later.")
    if "/v1/responses" in everything and status == 400:
        fix = f"Use openai-responses:{name}."
    elif re.search(r"un(supported|known)_(parameter|value)", everything):
        fix = "Check the model's options."
    line = f"{provider} answered with an error{shown}: {message}. {fix}"
    if _is_about_the_setup(status, everything):
        return UnusableModelError(line)
    return RefusedRequestError(line) if status in (400, 403, 406, 422, 451) else ModelError(line)


def _is_too_long(said: _Said) -> bool:
    if said.status == 413 or _TOO_LONG.search(said.everything):
        return True
    is_about_another_limit = said.status == 429 or re.search(r"rate.?limit|quota|image|\btools?\b", said.everything)
    return not is_about_another_limit and bool(_PROBABLY_TOO_LONG.search(said.everything))


def _about_money(said: _Said, provider: str) -> str | None:
    account, shown = f"The {provider} account", f" ({said.status})" if said.status else ""
    if said.status == 402 and "max_tokens" in said.everything:
        affordable = _number(re.compile(r"afford (\d+)"), said.everything)
        lower = f"Set max_tokens (--max-tokens) {f'to {affordable} or less' if affordable else 'lower'}"
        return f"{account} cannot pay for the longest reply that was asked for{shown}. {lower}, or add credit."
    if re.search(r"spend_limit_exceeded|specified api usage limits", said.everything):
        return f"{account} has reached its spend limit{shown}: {said.message}. Raise the limit, or use another model."
    if "billing_not_active" in said.everything:
        return f"{account} has no active billing{shown}. Set it up, or use another model."
    if said.status == 402 or _NO_CREDIT.search(said.everything):
        return f"{account} has no credit left{shown}: {said.message}. Add some, or use another model."
    return None


def _is_about_the_setup(status: int | None, said: str) -> bool:
    if status in (403, 404):
        return not _ABOUT_THE_CONTENT.search(said) and (status == 404 or bool(_ABOUT_THE_ACCOUNT.search(said)))
    return status == 400 and bool(_ABOUT_THE_SETUP.search(said))


def _read(error: Exception) -> _Said:
    response: Any = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore's.
        details = {key.lower(): value for key, value in response.get("Error", {}).items()}
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:
        body = next(filter(None, (getattr(error, name, None) for name in ("body", "error", "details"))), None)
        with suppress(AttributeError, RuntimeError):
            body = body or response.text
        details = _details(body)
        status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
    message = details.get("message") or details.get("detail") or error
    # OpenRouter's own words are "Provider returned error".
    if isinstance(about := details.get("metadata"), dict) and about.get("raw"):
        upstream = _details(about["raw"])
        message = f"{about.get('provider_name') or 'its provider'} said: {upstream.get('message') or about['raw']}"
    codes = [details.get("code"), details.get("type")]
    statuses = [status, *codes, *(_STATUS_OF_CODE.get(str(code).lower()) for code in codes)]
    status = next((int(str(s)) for s in statuses if re.fullmatch(r"[45]\d\d", str(s))), None)
    if title := re.search(r"<title>([^<]{1,200})</title>", str(message)[:4000]):  # A proxy's page.
        message = title[1]
    others = {key: value for key, value in details.items() if key not in ("message", "failed_generation")}
    everything = f"{str(message)[:2000]} {str(others)[:2000]}".lower()
    return _Said(status, one_line(message), re.sub(r"(?<=\d),(?=\d{3}\b)", "", everything), details)


def _details(body: object) -> dict[str, Any]:
    if isinstance(body, str):
        with suppress(ValueError):
            body = json.loads(body)
    if isinstance(body, list) and body:  # Gemini wraps its error in one.
        body = body[0]
    if isinstance(body, dict):
        body = body.get("error") or body
    return body if isinstance(body, dict) else {"message": body}


def _number(pattern: re.Pattern[str], text: str) -> int | None:
    match = pattern.search(text)
    return int(match[match.lastindex or 0]) or None if match else None


def _host(error: Any) -> str:
    """Where the request went, without the password, path or query that the URL may hold."""
    with suppress(AttributeError, RuntimeError, KeyError):
        url = error.kwargs["endpoint_url"] if hasattr(error, "kwargs") else error.request.url
        return urlsplit(str(url)).netloc.rpartition("@")[2]
    return "its address"


def _retry_after(error: Any, said: str) -> float | None:
    with suppress(AttributeError, KeyError, ValueError):
        return float(error.response.headers["retry-after"])
    match = re.search(r"(?:try again|retry) in (\d+(?:\.\d+)?) ?s", said)
    return float(match[1]) if match else None
