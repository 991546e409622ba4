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
from pegboard.gateway.board_view import Options
from pegboard.gateway.server import Gateway
from pegboard.gateway.signals import first_of, run_until_stopped
from pegboard.servers.relay import enable_relay
from pegboard.servers.request import MAX_MESSAGE_BYTES

LAST_CALLS_SECONDS = 1.5
"""A host that closes stdin sends SIGTERM some two seconds later."""


def serve_stdio(board: Board, options: Options) -> None:
    """Serve until the input ends or a signal comes. From here on, whatever is printed goes to stderr."""
    enable_relay()
    sys.stdout.flush()
    reading, writing = os.dup(0), os.dup(1)
    os.dup2(2, 1)

    async def serve(stop: asyncio.Event) -> None:
        gateway = Gateway(board, options)
        pipes = _Pipes(reading, writing, gateway)

        async def talk() -> None:
            async with stdio_server(cast(Any, pipes), cast(Any, pipes)) as streams:
                await serve_dual_era_loop(gateway, *streams, lifespan_state={})

        talking = asyncio.create_task(talk())
        await first_of(talking, stop)
        await gateway.drain(options.grace_seconds)
        pipes.lines.put_nowait(b"")
        await talking

    run_until_stopped(serve)


class _Pipes:
    """What the SDK needs of two files. Its own takes three trips to a thread for a call, and cannot stop reading."""

    def __init__(self, reading: int, writing: int, gateway: Gateway) -> None:
        self.lines = asyncio.Queue[bytes]()
        self._writing, self._gateway = writing, gateway
        threading.Thread(target=self._read, args=[reading, asyncio.get_running_loop()], daemon=True).start()

    def _read(self, reading: int, loop: asyncio.AbstractEventLoop) -> None:
        with suppress(OSError), os.fdopen(reading, "rb") as file:
            while line := file.readline(MAX_MESSAGE_BYTES):
                loop.call_soon_threadsafe(self.lines.put_nowait, line)
        loop.call_soon_threadsafe(self.lines.put_nowait, b"")

    async def __aiter__(self) -> AsyncIterator[str]:
        while line := await self.lines.get():
            yield line.decode(errors="replace")
        await asyncio.sleep(0.05)  # The last requests are still on their way to their handlers.
        await self._gateway.drain(LAST_CALLS_SECONDS)
        await asyncio.sleep(0.05)  # And their answers on the way out.

    async def write(self, text: str) -> None:
        # This blocks only while the host is not reading, and there is no one else to serve.
        data = memoryview(text.encode())
        with suppress(OSError):  # The host is gone, and its end of stdin with it.
            while data:
                data = data[os.write(self._writing, data) :]

    async def flush(self) -> None:
        pass
