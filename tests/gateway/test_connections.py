import asyncio
import gc
import socket
import struct
import weakref

import pytest
import uvicorn
from starlette.responses import Response
from uvicorn.server import ServerState

from pegboard.gateway.http_connections import ReleasingH11Protocol


@pytest.mark.anyio
async def test_a_connection_that_its_client_reset_is_freed_at_once():
    config, state = uvicorn.Config(Response("ok"), timeout_keep_alive=650, log_config=None), ServerState()
    async with await asyncio.get_running_loop().create_server(
        lambda: ReleasingH11Protocol(config, state, {}), "127.0.0.1", 0
    ) as server:
        reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
        writer.write(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        await reader.readuntil(b"\r\n\r\nok")
        (connection,) = map(weakref.ref, state.connections)

        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        writer.transport.abort()
        while state.connections:
            await asyncio.sleep(0.01)
        gc.collect()

        assert connection() is None
