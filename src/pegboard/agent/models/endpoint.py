"""Posting a request to a model's endpoint, and sending it again after a failure that may pass."""

import asyncio
import random
import time
from contextlib import aclosing, closing, suppress
from typing import Any

import httpx2

from pegboard.agent.models import silence
from pegboard.agent.models.connections import PerLoopTransport, timeout
from pegboard.agent.models.error_reports import asked_wait
from pegboard.redaction.secrets import get_logger

get_logger("httpx2")  # It logs each URL, which may hold a key.

_COMMON_HEADERS = {
    "Content-Type": "application/json",
    "Accept": "application/json",
    "Accept-Encoding": "gzip",
    "User-Agent": "pegboard",
}
_PASSING_STATUSES = {408, 409, 429}
_LONGEST_WAIT_SECONDS = 120
_BACKOFF_SECONDS = (0.5, 1, 2, 4, 8)
_ERROR_BYTES = 1_000_000


class Endpoint:
    """One URL that takes JSON. It is safe to use from any thread and any event loop."""

    def __init__(self, url: str, headers: httpx2.Headers, silent_seconds: float | None, max_retries: int) -> None:
        """`headers` are sent to the URL's own origin only."""
        self._arguments = url, headers, silent_seconds, max_retries
        self._url, self._own_headers, self._max_retries = httpx2.URL(url), list(headers), max_retries
        self._headers = httpx2.Headers(_COMMON_HEADERS)
        self._headers.update(headers)
        self._extensions = {"timeout": (timeout(silent_seconds) if silent_seconds else httpx2.Timeout(None)).as_dict()}
        self._cookies = httpx2.Cookies()
        options: dict[str, Any] = {"transport": PerLoopTransport(), "follow_redirects": True}
        options["cookies"] = self._cookies.jar
        self._client = httpx2.Client(**options, event_hooks={"request": [self._guard_headers]})
        self._async_client = httpx2.AsyncClient(**options, event_hooks={"request": [self._aguard_headers]})

    def __reduce__(self) -> tuple[Any, ...]:
        # Connections cannot be copied, so a copy opens its own.
        return Endpoint, self._arguments

    def post(self, content: bytes) -> httpx2.Response:
        """Return a successful response with its body unread, for the caller to close. Raises httpx2's errors."""
        retries = 0
        while True:
            try:
                response = self._client.send(self._request(content), stream=True)
                if response.is_success:
                    return response
                raise _refusal(response, _start_of(response))
            except (httpx2.TransportError, httpx2.HTTPStatusError) as error:
                time.sleep(self._wait_after(error, retries))
                retries += 1

    async def apost(self, content: bytes) -> httpx2.Response:
        """The async form of `post`."""
        retries = 0
        while True:
            try:
                response = await self._async_client.send(self._request(content), stream=True)
                if response.is_success:
                    return response
                raise _refusal(response, await _astart_of(response))
            except (httpx2.TransportError, httpx2.HTTPStatusError) as error:
                await asyncio.sleep(self._wait_after(error, retries))
                retries += 1

    def _request(self, content: bytes) -> httpx2.Request:
        options: dict[str, Any] = {"headers": self._headers, "cookies": self._cookies, "extensions": self._extensions}
        return httpx2.Request("POST", self._url, content=content, **options)

    def _guard_headers(self, request: httpx2.Request) -> None:
        """Keep keys from following a redirect to another origin. httpx2 does this for `Authorization` alone."""
        url, own = request.url, self._url
        if url.host != own.host or (url.scheme, url.port) not in ((own.scheme, own.port), ("https", own.port)):
            for name in self._own_headers:
                request.headers.pop(name, None)

    async def _aguard_headers(self, request: httpx2.Request) -> None:
        self._guard_headers(request)

    def _wait_after(self, error: httpx2.HTTPError, retries: int) -> float:
        """Return the seconds to wait before the next try, or raise `error` if there is to be none."""
        response = error.response if isinstance(error, httpx2.HTTPStatusError) else None
        asked = (response and asked_wait(response.headers)) or 0
        if retries >= self._max_retries or asked > _LONGEST_WAIT_SECONDS or (response and not _may_pass(response)):
            raise error
        # The jitter keeps a batch's requests from all coming back at once.
        return asked or _BACKOFF_SECONDS[min(retries, len(_BACKOFF_SECONDS) - 1)] * random.uniform(0.75, 1)


def _start_of(response: httpx2.Response) -> bytearray:
    """Read as much of an error's body as is of use, and close it. Its status stands even if the body is broken."""
    body = bytearray()
    with closing(response), suppress(httpx2.RequestError):
        for piece in response.iter_bytes():
            silence.stop_if_abandoned()
            body += piece
            if len(body) > _ERROR_BYTES:
                break
    return body


async def _astart_of(response: httpx2.Response) -> bytearray:
    body = bytearray()
    async with aclosing(response):
        with suppress(httpx2.RequestError):
            async for piece in response.aiter_bytes():
                body += piece
                if len(body) > _ERROR_BYTES:
                    break
    return body


def _refusal(response: httpx2.Response, body: bytearray) -> httpx2.HTTPStatusError:
    headers = [(name, value) for name, value in response.headers.raw if name.lower() != b"content-encoding"]
    read = httpx2.Response(response.status_code, headers=headers, content=bytes(body), request=response.request)
    # The message of `raise_for_status` holds the URL, which may hold a key.
    return httpx2.HTTPStatusError(response.reason_phrase or "no reason", request=response.request, response=read)


def _may_pass(response: httpx2.Response) -> bool:
    by_status = response.status_code in _PASSING_STATUSES or response.is_server_error
    return {"true": True, "false": False}.get(response.headers.get("x-should-retry", ""), by_status)
