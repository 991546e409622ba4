"""The base of the stdio and HTTP transports, which by itself reaches a server in this process."""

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
"""Opens the SDK's client on a transport or an in-process server, in the mode "auto" or "legacy"."""

TOO_LARGE = f"sent a message over the limit of {MAX_MESSAGE_BYTES >> 20} MiB. Ask it for less at a time."


class ServerTransport:
    """Carries one connection's messages to a server, and explains failures that happen on the way.

    This base class connects directly to `server`, an MCP server object in this process.
    """

    def __init__(self, name: str, server: object = None) -> None:
        self.name, self._server = name, server
        self.broken = False
        """Whether the transport can no longer take new requests."""
        self.on_broken: Callable[[], None] = lambda: None
        self.requests = OpenRequests()

    @property
    def stateful(self) -> bool:
        """Whether the server may keep state between calls, which is lost when this transport closes."""
        return False

    async def open(self, handshake: Handshake) -> Client:
        """Connect, and return the SDK's client once its handshake is done."""
        return await handshake(self._server, "auto")

    async def explain(self, error: BaseException, attempt: Attempt) -> RequestFailed | None:
        """Describe an error and its outcome, or return None if the transport is not its cause."""
        return None

    async def close(self) -> None:
        """Release what is left after the client has closed."""

    def mark_broken(self) -> None:
        """Refuse new requests, and tell the connection so that it can end."""
        self.broken = True
        self.on_broken()

    @asynccontextmanager
    async def watch(self, transport: Transport) -> AsyncIterator[tuple[Any, Any]]:
        """Wrap one of the SDK's transports, to notice when it closes and to repair the replies that it reads."""
        async with transport as (incoming, outgoing):
            yield _ReadStream(incoming, self.requests, self.mark_broken), _WriteStream(outgoing, self.requests)


class Stream:
    """Default methods for the SDK's read stream and write stream protocols."""

    def __aiter__(self) -> Self:
        return self

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        pass


class _WriteStream(Stream):
    def __init__(self, stream: Any, requests: OpenRequests) -> None:
        self._stream, self._requests = stream, requests

    async def send(self, item: SessionMessage, /) -> None:
        self._requests.note_sent(item.message)
        await self._stream.send(item)

    async def aclose(self) -> None:
        await self._stream.aclose()


class _ReadStream(Stream):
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
