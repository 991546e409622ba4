"""The gateway on stdin and stdout, for the one host that started it."""

import asyncio
import os
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, cast

from mcp.server.runner import serve_dual_era_loop
from mcp.server.stdio import stdio_server

from pegboard.board import Board
from pegboard.gateway.options import Options
from pegboard.gateway.server import Gateway
from pegboard.gateway.signals import run_until_stopped, wait_for_stop
from pegboard.servers.relay import enable_relay
from pegboard.servers.request import MAX_MESSAGE_BYTES

LAST_CALLS_SECONDS = 1.5
"""How long calls may go on after stdin closes. Hosts send SIGTERM about two seconds after they close it."""


def serve_stdio(board: Board, options: Options) -> None:
    """Serve the board until stdin ends or a signal comes.

    From this call on, anything that is printed to stdout goes to stderr, so that it cannot corrupt the protocol.
    """
    enable_relay()
    sys.stdout.flush()
    input_fd, output_fd = os.dup(0), os.dup(1)
    os.dup2(2, 1)

    async def serve(stop: asyncio.Event) -> None:
        gateway = Gateway(board, options)
        pipes = _Pipes(input_fd, output_fd, gateway)

        async def run_session() -> None:
            async with stdio_server(cast(Any, pipes), cast(Any, pipes)) as streams:
                await serve_dual_era_loop(gateway, *streams, lifespan_state={})

        session = asyncio.create_task(run_session())
        await wait_for_stop(session, stop)
        await gateway.drain(options.grace_seconds)
        pipes.end_input()
        await session

    run_until_stopped(serve)


class _Pipes:
    """Stands in for stdin and stdout in the SDK's `stdio_server`.

    The SDK's own wrappers switch threads three times for each call, and their read cannot be cancelled at shutdown.
    """

    def __init__(self, input_fd: int, output_fd: int, gateway: Gateway) -> None:
        self._lines = asyncio.Queue[bytes]()
        self._output_fd, self._gateway = output_fd, gateway
        threading.Thread(target=self._read, args=[input_fd, asyncio.get_running_loop()], daemon=True).start()

    def end_input(self) -> None:
        """Make the SDK see the end of stdin, once it has read the lines that came before."""
        self._lines.put_nowait(b"")

    def _read(self, input_fd: int, loop: asyncio.AbstractEventLoop) -> None:
        with suppress(OSError), os.fdopen(input_fd, "rb") as file:
            while line := file.readline(MAX_MESSAGE_BYTES):
                loop.call_soon_threadsafe(self._lines.put_nowait, line)
        loop.call_soon_threadsafe(self.end_input)

    async def __aiter__(self) -> AsyncIterator[str]:
        while line := await self._lines.get():
            yield line.decode(errors="replace")
        # The SDK cancels its handlers when the input ends, so hold that back until the calls have finished.
        await asyncio.sleep(0.05)  # Let the last requests reach their handlers.
        await self._gateway.drain(LAST_CALLS_SECONDS)
        await asyncio.sleep(0.05)  # Let their responses be written.

    async def write(self, text: str) -> None:
        # Blocking the loop is acceptable: it happens only while the one host is not reading.
        data = memoryview(text.encode())
        with suppress(OSError):  # The host has gone. Stdin will end too, which stops the gateway.
            while data:
                data = data[os.write(self._output_fd, data) :]

    async def flush(self) -> None:
        """Do nothing, since `write` has no buffer."""
