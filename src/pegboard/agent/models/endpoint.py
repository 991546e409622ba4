"""Posting a request to a model's endpoint, and sending it again after a failure that may pass."""

import asyncio
import random
import time
from contextlib import suppress
from typing import Any

import httpx2

from pegboard.agent.models.connections import PerLoopTransport

_PASSING_STATUSES = {408, 409, 429}
_LONGEST_WAIT_SECONDS = 120
_BACKOFF_SECONDS = (0.5, 1, 2, 4, 8)


class Endpoint:
    """One URL that takes JSON. It is safe to use from any thread and any event loop."""

    def __init__(self, url: str, headers: httpx2.Headers, timeout: httpx2.Timeout | None, max_retries: int) -> None:
        self._url, self._headers, self._max_retries = httpx2.URL(url), headers, max_retries
        self._extensions = {"timeout": (timeout or httpx2.Timeout(None)).as_dict()}
        options: dict[str, Any] = {"transport": PerLoopTransport(), "follow_redirects": True}
        self._client, self._async_client = httpx2.Client(**options), httpx2.AsyncClient(**options)

    def post(self, content: bytes) -> httpx2.Response:
        """Return a successful response with its body unread, for the caller to close. Raises httpx2's errors."""
        retries = 0
        while True:
            try:
                response = self._client.send(self._request(content), stream=True)
                if response.is_success:
                    return response
                response.read()
                raise _refusal(response)
            except httpx2.HTTPError as error:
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
                await response.aread()
                raise _refusal(response)
            except httpx2.HTTPError as error:
                await asyncio.sleep(self._wait_after(error, retries))
                retries += 1

    def _request(self, content: bytes) -> httpx2.Request:
        return httpx2.Request("POST", self._url, headers=self._headers, content=content, extensions=self._extensions)

    def _wait_after(self, error: httpx2.HTTPError, retries: int) -> float:
        """Return the seconds to wait before the next try, or raise `error` if there is to be none."""
        response = error.response if isinstance(error, httpx2.HTTPStatusError) else None
        asked = _asked_wait(response) if response else 0
        if retries >= self._max_retries or asked > _LONGEST_WAIT_SECONDS or (response and not _may_pass(response)):
            raise error
        # The jitter keeps a batch's requests from all coming back at once.
        backoff = _BACKOFF_SECONDS[min(retries, len(_BACKOFF_SECONDS) - 1)] * random.uniform(0.75, 1)
        return asked if asked > 0 else backoff


def _refusal(response: httpx2.Response) -> httpx2.HTTPStatusError:
    # The message of `raise_for_status` holds the URL, which may hold a key.
    return httpx2.HTTPStatusError(response.reason_phrase or "no reason", request=response.request, response=response)


def _may_pass(response: httpx2.Response) -> bool:
    if advice := response.headers.get("x-should-retry"):
        return bool(advice == "true")
    return response.status_code in _PASSING_STATUSES or response.is_server_error


def _asked_wait(response: httpx2.Response) -> float:
    for header, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return float(response.headers[header]) / per_second
    return 0
