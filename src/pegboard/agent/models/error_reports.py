"""Reading the status, message and details out of the errors that providers' SDKs raise."""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pegboard._text import visible
from pegboard.redaction.secrets import redact

BROKEN_PREFIX = "broken JSON: "
"""Goes before a streamed call's arguments if they are not whole, to keep LangChain from completing them."""
_STATUS_OF_CODE = {
    **dict.fromkeys(["rate_limit_exceeded", "rate_limit_error", "too_many_requests", "throttlingexception"], 429),
    **dict.fromkeys(["invalid_api_key", "authentication_error"], 401),
    "model_not_found": 404,
}
"""The HTTP status that an error code stands for. An error inside a stream comes with no status of its own."""


class InBandError(Exception):
    """An error that a provider sent in the body of a 200 response. It has a `body`, as the SDKs' own errors do."""

    def __init__(self, body: object) -> None:
        self.body = body


class ErrorReport(NamedTuple):
    """What a provider's error says, in the same form for every SDK."""

    status: int | None
    message: str
    """The message on one line, safe to show."""
    searchable: str
    """The message and the error's codes in lower case, for matching against patterns."""
    details: dict[str, Any]


def read_error(error: Exception) -> ErrorReport:
    """Return the report in an exception that an SDK raised, or in an `InBandError`."""
    response: Any = getattr(error, "response", None)
    # botocore keeps the parsed response in a dict.
    if isinstance(response, dict):
        details = {key.lower(): value for key, value in response.get("Error", {}).items()}
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:
        body = next(filter(None, (getattr(error, name, None) for name in ("body", "error", "details"))), None)
        with suppress(AttributeError, RuntimeError):
            body = body or response.text
        details = _details(body)
        status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
    message = details.get("message") or details.get("detail") or error
    # OpenRouter's own message is only "Provider returned error". The cause is in the upstream provider's reply.
    if isinstance(metadata := details.get("metadata"), dict) and metadata.get("raw"):
        upstream = _details(metadata["raw"])
        message = (
            f"{metadata.get('provider_name') or 'its provider'} said: {upstream.get('message') or metadata['raw']}"
        )
    codes = [details.get("code"), details.get("type")]
    statuses = [status, *codes, *(_STATUS_OF_CODE.get(str(code).lower()) for code in codes)]
    status = next((int(str(s)) for s in statuses if re.fullmatch(r"[45]\d\d", str(s))), None)
    # A proxy answers with an HTML page, whose title is the useful part.
    if title := re.search(r"<title>([^<]{1,200})</title>", str(message)[:4000]):
        message = title[1]
    others = {key: value for key, value in details.items() if key not in ("message", "failed_generation")}
    searchable = f"{str(message)[:2000]} {str(others)[:2000]}".lower()
    return ErrorReport(status, one_line(message), re.sub(r"(?<=\d),(?=\d{3}\b)", "", searchable), details)


def _details(body: object) -> dict[str, Any]:
    if isinstance(body, str):
        with suppress(ValueError):
            body = json.loads(body)
    # Gemini wraps its error in a list.
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict):
        body = body.get("error") or body
    return body if isinstance(body, dict) else {"message": body}


def one_line(text: object) -> str:
    """Return text as one short line with no secrets, control characters or final full stop."""
    return " ".join(visible(redact(str(text))).split())[:400].rstrip(".")


def host_of(error: Any) -> str:
    """Return the host that the failed request went to, without the password, path or query that its URL may hold."""
    with suppress(AttributeError, RuntimeError, KeyError):
        url = error.kwargs["endpoint_url"] if hasattr(error, "kwargs") else error.request.url
        return urlsplit(str(url)).netloc.rpartition("@")[2]
    return "its address"


def retry_after(error: Any, searchable: str) -> float | None:
    """Return the seconds that the provider asks us to wait, from its header or else its message."""
    with suppress(AttributeError):
        if seconds := asked_wait(error.response.headers):
            return seconds
    match = re.search(r"(?:try again|retry) in (\d+(?:\.\d+)?) ?s", searchable)
    return float(match[1]) if match else None


def asked_wait(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that a response's headers ask us to wait, as a number or until a date."""
    seconds, asked = 0.0, headers.get("retry-after", "")
    with suppress(ValueError):
        seconds = math.ceil(parsedate_to_datetime(asked).timestamp() - time.time())
    with suppress(ValueError):
        seconds = float(asked)
    with suppress(ValueError):
        seconds = float(headers.get("retry-after-ms", "")) / 1000
    return seconds if seconds > 0 else None
