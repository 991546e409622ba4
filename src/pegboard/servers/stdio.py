"""The SDK's transport interface over a child process of our own."""

import asyncio
from contextlib import nullcontext

import anyio
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError
from mcp.shared.message import SessionMessage

from pegboard.redaction.secrets import get_logger
from pegboard.servers.jsonrpc import parse_line, serialize
from pegboard.servers.process import Process
from pegboard.servers.request import Attempt, RequestFailed, current_attempt
from pegboard.servers.transport import TOO_LARGE, Handshake, ServerTransport, Stream

log = get_logger(__name__)


class StdioTransport(ServerTransport, Stream):
    """One JSON message a line. It is both streams of its own transport, so a call passes through no other task."""

    def __init__(self, child: Process, *, probe: bool) -> None:
        super().__init__(child.name)
        self._child, self._mode = child, "auto" if probe else "legacy"
        self._overflowed = False

    @property
    def stateful(self) -> bool:
        return True

    async def open(self, handshake: Handshake) -> Client:
        return await handshake(self.watch(nullcontext((self, self))), self._mode)

    async def send(self, item: SessionMessage, /) -> None:
        if not self._child.running:
            raise anyio.BrokenResourceError
        self._child.write(serialize(item.message) + b"\n")
        if (attempt := current_attempt.get()) and attempt.offset is None:
            attempt.offset = self._child.written - 1  # The request is whole without its line end.

    async def receive(self) -> SessionMessage:
        while True:
            try:
                line = await self._child.stdout.readuntil()
            except (asyncio.IncompleteReadError, asyncio.LimitOverrunError) as error:
                self._overflowed = isinstance(error, asyncio.LimitOverrunError)
                raise StopAsyncIteration from None
            try:
                return SessionMessage(parse_line(line))
            except ValueError:
                log.info("%s wrote a line to stdout that is not MCP: %s", self.name, line.decode(errors="replace"))

    __anext__ = receive

    async def explain(self, error: BaseException, attempt: Attempt) -> RequestFailed | None:
        if not isinstance(error, ConnectionClosedError):
            return None
        self.break_off()
        await self.close()
        if self._overflowed:
            return RequestFailed(self.name, TOO_LARGE, "unknown")
        sent = attempt.offset is not None and self._child.may_have_read(attempt.offset)
        return RequestFailed(
            self.name, f"{self._child.fate}.{self._child.last_words}", "unknown" if sent else "unsent", passing=True
        )

    async def close(self) -> None:
        await (self._child.stop(0) if self._overflowed else self._child.stop())
