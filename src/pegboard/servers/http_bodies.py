"""Limiting the size of a server's HTTP response, and repairing its messages before the SDK parses them."""

from collections.abc import AsyncIterator, Callable
from typing import cast

import httpx2

from pegboard.servers.jsonrpc import well_formed
from pegboard.servers.request import MAX_MESSAGE_BYTES


class TooLarge(httpx2.ReadError):
    """A message in a response is over `MAX_MESSAGE_BYTES`."""


def limit(response: httpx2.Response, on_overflow: Callable[[], None]) -> None:
    """Make reading a response raise `TooLarge` past the size limit. In an event stream, the limit is for each line."""
    response.stream = _Limited(cast(httpx2.AsyncByteStream, response.stream), _has_events(response), on_overflow)


def repaired(response: httpx2.Response, on_overflow: Callable[[], None]) -> httpx2.Response:
    """Return a successful, unread response with its body decompressed, limited in size and repaired."""
    if "content-encoding" in response.headers:
        response = _decompressed(response)
    # Frameworks label JSON as plain text unless they are told otherwise.
    if response.headers.get("content-type", "text/plain").lower().startswith(("text/plain", "application/")):
        response.headers["content-type"] = "application/json"
    limit(response, on_overflow)
    response.stream = _Repaired(cast(httpx2.AsyncByteStream, response.stream), _has_events(response))
    return response


def _decompressed(response: httpx2.Response) -> httpx2.Response:
    headers = response.headers.copy()
    del headers["content-encoding"]
    headers.pop("content-length", None)
    stream = _Decompressed(response)
    return httpx2.Response(response.status_code, headers=headers, stream=stream, request=response.request)


def _has_events(response: httpx2.Response) -> bool:
    return str(response.headers.get("content-type", "")).lower().startswith("text/event-stream")


class _Decompressed(httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response) -> None:
        self._response = response

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._response.aiter_bytes()

    async def aclose(self) -> None:
        await self._response.aclose()


class _Limited(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, by_line: bool, on_overflow: Callable[[], None]) -> None:
        self._stream, self._by_line, self._on_overflow = stream, by_line, on_overflow

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            end = chunk.find(b"\n") if self._by_line else -1
            size += len(chunk) if end < 0 else end
            if size > MAX_MESSAGE_BYTES:
                self._on_overflow()
                raise TooLarge("too large")
            if end >= 0:
                size = len(chunk) - chunk.rfind(b"\n")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


class _Repaired(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, has_events: bool) -> None:
        self._stream, self._has_events = stream, has_events

    async def __aiter__(self) -> AsyncIterator[bytes]:
        pending: list[bytes] = []
        async for chunk in self._stream:
            if self._has_events and (end := max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1):
                yield _repair_lines(b"".join([*pending, chunk[:end]]))
                pending = [chunk[end:]]
            else:
                pending.append(chunk)
        rest = b"".join(pending)
        yield rest if self._has_events else well_formed(rest)

    async def aclose(self) -> None:
        await self._stream.aclose()


def _repair_lines(lines: bytes) -> bytes:
    return b"".join(map(_repair_line, lines.splitlines(keepends=True)))


def _repair_line(line: bytes) -> bytes:
    if not line.startswith(b"data:"):
        return line
    content = line.rstrip(b"\r\n")
    return b"data:" + well_formed(content[5:]) + line[len(content) :]
