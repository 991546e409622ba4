"""What the ways to reach a server have in common."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, Self

from mcp import Client
from mcp.client import Transport
from mcp.shared.message import SessionMessage
from mcp_types import JSONRPCError, JSONRPCResponse

from pegboard.servers.jsonrpc import OpenRequests
from pegboard.servers.request import MAX_MESSAGE_BYTES, Attempt, RequestFailed

Handshake = Callable[[Any, str], Awaitable[Client]]
"""Opens the SDK's client on a transport or an in-process server, in one of its modes."""

TOO_LARGE = f"sent a message over the limit of {MAX_MESSAGE_BYTES >> 20} MiB. Ask it for less at a time."


class ServerTransport:
    """A way to reach a server. This base reaches one in process, where nothing lies between."""

    def __init__(self, name: str, server: object = None) -> None:
        self.name, self._server = name, server
        self.broken = False
        """Set once no new request can go this way."""
        self.on_broken: Callable[[], None] = lambda: None
        self.requests = OpenRequests()

    @property
    def stateful(self) -> bool:
        """Whether the server may remember things for as long as this link lasts."""
        return False

    async def open(self, handshake: Handshake) -> Client:
        return await handshake(self._server, "auto")

    async def explain(self, error: BaseException, attempt: Attempt) -> RequestFailed | None:
        """Say what went wrong on the way, if the fault lies there."""
        return None

    async def close(self) -> None:
        """Release what is left after the client has closed."""

    def mark_broken(self) -> None:
        self.broken = True
        self.on_broken()

    @asynccontextmanager
    async def watch(self, transport: Transport) -> AsyncIterator[tuple[Any, Any]]:
        """The same transport, with its end noticed and its replies made fit for the SDK."""
        async with transport as (incoming, outgoing):
            yield _Incoming(incoming, self.requests, self.mark_broken), _Outgoing(outgoing, self.requests)


class Stream:
    """The parts of the SDK's stream protocols that need no work here."""

    def __aiter__(self) -> Self:
        return self

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        pass


class _Outgoing(Stream):
    def __init__(self, stream: Any, requests: OpenRequests) -> None:
        self._stream, self._requests = stream, requests

    async def send(self, item: SessionMessage, /) -> None:
        self._requests.note_sent(item.message)
        await self._stream.send(item)

    async def aclose(self) -> None:
        await self._stream.aclose()


class _Incoming(Stream):
    def __init__(self, stream: Any, requests: OpenRequests, on_end: Callable[[], None]) -> None:
        self._stream, self._requests, self._on_end = stream, requests, on_end

    @property
    def last_context(self) -> Any:
        return getattr(self._stream, "last_context", None)

    async def __anext__(self) -> object:
        item = await anext(self._stream)
        if isinstance(item, SessionMessage) and isinstance(item.message, JSONRPCResponse | JSONRPCError):
            self._requests.repair(item.message)
        return item

    async def aclose(self) -> None:
        self._on_end()
        await self._stream.aclose()
