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
    """Exchanges JSON messages with a child process, one to a line.

    The object itself serves as the SDK's read stream and write stream, so a call needs no extra task.
    """

    def __init__(self, process: Process, *, probe: bool) -> None:
        super().__init__(process.name)
        self._process, self._mode = process, "auto" if probe else "legacy"
        self._overflowed = False

    @property
    def stateful(self) -> bool:
        return True

    async def open(self, handshake: Handshake) -> Client:
        return await handshake(self.watch(nullcontext((self, self))), self._mode)

    async def send(self, item: SessionMessage, /) -> None:
        if not self._process.running:
            raise anyio.BrokenResourceError
        self._process.write(serialize(item.message) + b"\n")
        if (attempt := current_attempt.get()) and attempt.offset is None:
            attempt.offset = self._process.bytes_written - 1  # The request is whole without its line end.

    async def receive(self) -> SessionMessage:
        while True:
            try:
                line = await self._process.stdout.readuntil()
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
        self.mark_broken()
        await self.close()
        if self._overflowed:
            return RequestFailed(self.name, TOO_LARGE, "unknown")
        sent = attempt.offset is not None and self._process.may_have_read(attempt.offset)
        return RequestFailed(
            self.name,
            f"{self._process.exit_description}.{self._process.stderr_note}",
            "unknown" if sent else "unsent",
            transient=True,
        )

    async def close(self) -> None:
        await (self._process.stop(0) if self._overflowed else self._process.stop())
