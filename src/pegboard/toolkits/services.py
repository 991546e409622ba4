"""Requests to outside services: one pooled client, bounded retries, a cache, and no URL or key in errors or logs."""

import asyncio
import json
import logging
import os
import random
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any
from urllib.parse import quote_plus

import httpx2

from pegboard.config.proxy_transports import AsyncTransport
from pegboard.redaction.secrets import get_logger
from pegboard.toolkits.cache import cached, per_loop
from pegboard.toolkits.serving import ToolkitError

ATTEMPTS = 3
FIRST_PAUSE_SECONDS = 0.25
LONGEST_PAUSE_SECONDS = 5
DEADLINE_SECONDS = 25  # For all attempts, so that two requests in a row fit in a tool call's 60 seconds.

log = get_logger(__name__)

Parameters = Mapping[str, str | int | float]


class ServiceError(ToolkitError):
    """A service could not be reached, or refused. `retry` says that asking again soon may help."""

    def __init__(self, message: str, *, status: int | None = None, retry: bool = False) -> None:
        super().__init__(message)
        self.status, self.retry = status, retry


@dataclass(frozen=True)
class Service:
    """An outside service, with its name for messages and its limits.

    `check(status, body)` sees each JSON reply first, and raises `ServiceError` for the failures that it recognises.
    `in_flight` is the most requests that are sent at once.
    """

    name: str
    check: Callable[[int, Any], None] | None = None
    in_flight: int = 4
    timeout_seconds: float = 10


def setting(variable: str, default: str = "") -> str:
    """Return a key or base URL from the environment, without the spaces or trailing slash that pasting can add."""
    return os.environ.get(variable, "").strip().rstrip("/") or default


async def get_json(
    service: Service,
    url: str,
    parameters: Parameters,
    *,
    keys: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
    cache_seconds: float = 300,
) -> Any:
    """Send a GET request and return the reply's JSON, with retries and a cache. Raise `ServiceError` if it fails.

    The value is shared with other callers, so do not change it. Put secret query parameters in `keys`: they and
    `headers` are left out of the cache's key, and removed from the reply if the service echoes them.
    """

    async def fetch() -> Any:
        try:
            async with asyncio.timeout(DEADLINE_SECONDS):
                return await _get_with_retries(service, url, parameters, keys or {}, headers or {})
        except TimeoutError:
            raise _too_slow(service) from None

    return await cached(json.dumps([url, dict(parameters)], sort_keys=True), cache_seconds, fetch)


@asynccontextmanager
async def stream(
    service: Service, url: str, parameters: Parameters, *, headers: Mapping[str, str] | None = None
) -> AsyncIterator[httpx2.Response]:
    """Send one GET request and yield the response for the caller to read, with no retry, cache or status check."""
    connections = await _connections()
    limit = connections.limits.setdefault(service.name, asyncio.Semaphore(service.in_flight))
    async with limit:
        try:
            with _unlogged():
                async with connections.client.stream(
                    "GET", url, params=parameters or None, headers=headers, timeout=service.timeout_seconds
                ) as response:
                    log.debug("%s answered %s", service.name, response.status_code)
                    yield response
            return
        except httpx2.TimeoutException:
            failure = _too_slow(service)
        except (httpx2.InvalidURL, httpx2.UnsupportedProtocol):
            failure = ServiceError(f"The URL set for {service.name} is not valid. It must start with http(s)://.")
        except httpx2.ProxyError as error:
            failure = ServiceError(f"{service.name} could not be reached through the proxy: {error}")
        except httpx2.HTTPError as error:
            problem = f"{service.name} could not be reached ({type(error).__name__})."
            failure = ServiceError(f"{problem} Check the network connection and try again.", retry=True)
    raise failure from None  # The library's own error holds the URL.


async def _get_with_retries(
    service: Service, url: str, parameters: Parameters, keys: Mapping[str, str], headers: Mapping[str, str]
) -> Any:
    attempt = 1
    while True:
        pause = FIRST_PAUSE_SECONDS * 2 ** (attempt - 1) * random.uniform(0.75, 1.25)
        try:
            async with stream(service, url, {**parameters, **keys}, headers=headers) as response:
                await response.aread()
            if (retry_after := response.headers.get("Retry-After", "")).isdecimal():
                pause = max(pause, float(retry_after))
            return _read(service, response.status_code, _redacted(response.text, [*keys.values(), *headers.values()]))
        except ServiceError as error:
            if not error.retry or attempt == ATTEMPTS or pause > LONGEST_PAUSE_SECONDS:
                raise
        attempt += 1
        await asyncio.sleep(pause)


def _read(service: Service, status: int, text: str) -> Any:
    try:
        body = json.loads(text)
    except ValueError:
        body = None
    if body is not None and service.check:
        service.check(status, body)
    if status != 200:
        retry = status in (202, 408, 429) or status >= 500
        advice = " Try again later." if retry else ""
        raise ServiceError(f"{service.name} answered with HTTP {status}.{advice}", status=status, retry=retry)
    if body is None:
        raise ServiceError(f"{service.name} did not answer with JSON. A proxy or a sign-in page may be in the way.")
    return body


def _redacted(text: str, secrets: list[str]) -> str:
    """Remove the keys that a service has echoed. A very short value is left, since it would match ordinary text too."""
    for secret in secrets:
        if len(secret) >= 8:
            text = text.replace(secret, "[redacted]").replace(quote_plus(secret), "[redacted]")
    return text


def _too_slow(service: Service) -> ServiceError:
    return ServiceError(f"{service.name} did not answer in time. Try again later.", retry=True)


@dataclass
class _Connections:
    client: httpx2.AsyncClient
    limits: dict[str, asyncio.Semaphore]


@per_loop
async def _connections() -> AsyncIterator[_Connections]:
    # Making a transport reads certificates from disk, which would stall the loop.
    transport = await asyncio.to_thread(AsyncTransport)
    async with httpx2.AsyncClient(
        transport=transport, headers={"User-Agent": "pegboard"}, follow_redirects=True
    ) as client:
        yield _Connections(client, {})


_requesting = ContextVar("requesting", default=False)


@contextmanager
def _unlogged() -> Iterator[None]:
    """Drop the HTTP library's log records for this request, because they show URLs that may hold a key."""
    _install_filter()
    token = _requesting.set(True)
    try:
        yield
    finally:
        _requesting.reset(token)


@cache
def _install_filter() -> None:
    for name in ("httpx2", "httpcore2.http11"):
        logging.getLogger(name).addFilter(lambda _: not _requesting.get())
