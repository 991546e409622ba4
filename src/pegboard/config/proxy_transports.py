"""Transports for httpx2 that choose the proxy for each address.

Left to itself, httpx2 sends loopback to the proxy, and cannot make a client at all while `ALL_PROXY` says `socks://`.
"""

from functools import cache
from ssl import SSLContext
from typing import Any

import httpx2

from pegboard.config.proxies import proxy_for
from pegboard.errors import ConfigError


@cache
def certificates() -> SSLContext:
    """Return the shared SSL context. Loading certificates is most of the cost of a new client."""
    return httpx2.create_ssl_context()


class _Routes:
    def __init__(self, **options: Any) -> None:
        """The options are those of httpx2's own transports, such as `limits`."""
        self._options = {"verify": certificates(), **options}
        self._by_origin: dict[tuple[str, bytes], Any] = {}

    def _route(self, request: httpx2.Request, transport: type) -> Any:
        origin = (request.url.scheme, request.url.netloc)
        if origin not in self._by_origin:
            try:
                proxy = proxy_for(str(request.url))
            except ConfigError as error:
                raise httpx2.ProxyError(str(error), request=request) from None
            self._by_origin.setdefault(origin, transport(proxy=proxy, **self._options))
        return self._by_origin[origin]


class Transport(_Routes, httpx2.BaseTransport):
    """A sync httpx2 transport that chooses the proxy for each origin with `proxy_for`."""

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        route: httpx2.HTTPTransport = self._route(request, httpx2.HTTPTransport)
        return route.handle_request(request)

    def close(self) -> None:
        for route in list(self._by_origin.values()):
            route.close()


class AsyncTransport(_Routes, httpx2.AsyncBaseTransport):
    """An async httpx2 transport that chooses the proxy for each origin with `proxy_for`."""

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        route: httpx2.AsyncHTTPTransport = self._route(request, httpx2.AsyncHTTPTransport)
        return await route.handle_async_request(request)

    async def aclose(self) -> None:
        for route in list(self._by_origin.values()):
            await route.aclose()
