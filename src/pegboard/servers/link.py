"""What the ways to reach a server have in common."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, Self

from mcp import Client
from mcp.client import Transport
from mcp.shared.message import SessionMessage
from mcp_types import JSONRPCResponse

from pegboard.servers.calls import MAX_MESSAGE_BYTES, Attempt, Failure
from pegboard.tools.tool import Json

Handshake = Callable[[Any, str], Awaitable[Client]]
"""Opens the SDK's client on a transport or an in-process server, in one of its modes."""

LISTING = "pegboard/listing"
TOO_LARGE = f"sent a message over the limit of {MAX_MESSAGE_BYTES >> 20} MiB. Ask it for less at a time."


class Link:
    """A way to reach a server. This base reaches one in process, where nothing lies between."""

    def __init__(self, name: str, server: object = None) -> None:
        self.name, self._server = name, server
        self.broken = False
        """Set once no new request can go this way."""
        self.on_broken: Callable[[], None] = lambda: None

    @property
    def stateful(self) -> bool:
        """Whether the server may remember things for as long as this link lasts."""
        return False

    async def open(self, handshake: Handshake) -> Client:
        return await handshake(self._server, "auto")

    async def explain(self, error: BaseException, attempt: Attempt) -> Failure | None:
        """Say what went wrong on the way, if the fault lies there."""
        return None

    async def close(self) -> None:
        """Release what is left after the client has closed."""

    def break_off(self) -> None:
        self.broken = True
        self.on_broken()

    @asynccontextmanager
    async def watch(self, transport: Transport) -> AsyncIterator[tuple[Any, Any]]:
        """The same transport, with its end noticed and its replies made fit for the SDK."""
        async with transport as (incoming, outgoing):
            yield _Watched(incoming, self.break_off), outgoing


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


class _Watched(Stream):
    def __init__(self, stream: Any, on_end: Callable[[], None]) -> None:
        self._stream, self._on_end = stream, on_end

    @property
    def last_context(self) -> Any:
        return getattr(self._stream, "last_context", None)

    async def __anext__(self) -> object:
        item = await anext(self._stream)
        if isinstance(item, SessionMessage) and isinstance(item.message, JSONRPCResponse):
            _mend(item.message.result)
        return item

    async def aclose(self) -> None:
        self._on_end()
        await self._stream.aclose()


def _mend(result: Json) -> None:
    # Go writes null for an empty list, and Java for a flag that is not set.
    for key in ("content", "tools", "resources", "resourceTemplates", "prompts"):
        if result.get(key, ()) is None:
            result[key] = []
    if result.get("isError", False) is None:
        del result["isError"]
    if "structuredContent" in result:
        result.setdefault("content", [])
    elif isinstance(tools := result.get("tools"), list) and "content" not in result:
        # The SDK refuses a whole page for one bad tool, so the page travels past it in `_meta`.
        # It is shown only the tools that it has work for: those that mirror arguments into headers.
        result["_meta"] = {LISTING: tools}
        result["tools"] = [
            {"name": tool["name"], "inputSchema": {**tool["inputSchema"], "type": "object"}}
            for tool in tools
            if mirrors_headers(tool)
        ]


def mirrors_headers(tool: object) -> bool:
    match tool:
        case {"name": str(), "inputSchema": dict(schema)}:
            return "'x-mcp-header'" in repr(schema)
    return False
