"""The HTTP transport and timeout of model requests, for Pegboard's own models and for providers' SDKs."""

import asyncio

import httpx2

from pegboard.agent.models import silence
from pegboard.config.proxy_transports import AsyncTransport, Transport

# These are the SDKs' own limits. httpx2's default would hold a large batch to 100 requests at a time.
_LIMITS = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)


def timeout(seconds: float) -> httpx2.Timeout:
    """Return the HTTP timeout for a limit on silence of `seconds`.

    Its read timeout is a second longer, so that the limit is reached first and gives its clearer message.
    """
    return httpx2.Timeout(seconds + 1, connect=5)


class PerLoopTransport(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    """Keeps one connection pool for sync calls and one for each event loop.

    A connection works only on the loop that opened it, and one model may be used by several `asyncio.run` calls.
    """

    def __init__(self) -> None:
        self._sync = Transport(limits=_LIMITS)
        self._by_loop: dict[asyncio.AbstractEventLoop, AsyncTransport] = {}

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        silence.stop_if_abandoned()
        response = self._sync.handle_request(request)
        silence.record_status(response.status_code)
        return response

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        loop = asyncio.get_running_loop()
        if loop not in self._by_loop:
            for closed in [other for other in list(self._by_loop) if other.is_closed()]:
                self._by_loop.pop(closed, None)
            self._by_loop[loop] = AsyncTransport(limits=_LIMITS)
        response = await self._by_loop[loop].handle_async_request(request)
        silence.record_status(response.status_code)
        return response

    def close(self) -> None:
        self._sync.close()
