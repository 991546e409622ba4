"""The connections under the OpenAI and Anthropic SDKs."""

import asyncio

import httpx2

from pegboard.agent.models import silence
from pegboard.config.proxy_transports import AsyncTransport, Transport

# The SDKs' own. httpx2 would hold a large batch to 100 requests at a time.
_LIMITS = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)


def timeout(seconds: float) -> httpx2.Timeout:
    """For an SDK. Its reads outlast the limit on silence, so that the limit's own message is the one given."""
    return httpx2.Timeout(seconds + 1, connect=5)


class Connections(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    """One pool for sync calls, and one for each event loop, since a connection belongs to the loop that opened it."""

    def __init__(self) -> None:
        self._sync = Transport(limits=_LIMITS)
        self._by_loop: dict[asyncio.AbstractEventLoop, AsyncTransport] = {}

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        silence.stop_if_abandoned()
        response = self._sync.handle_request(request)
        silence.saw_status(response.status_code)
        return response

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        loop = asyncio.get_running_loop()
        if loop not in self._by_loop:
            for closed in [other for other in list(self._by_loop) if other.is_closed()]:
                self._by_loop.pop(closed, None)
            self._by_loop[loop] = AsyncTransport(limits=_LIMITS)
        response = await self._by_loop[loop].handle_async_request(request)
        silence.saw_status(response.status_code)
        return response

    def close(self) -> None:
        self._sync.close()
