"""An MCP server on the official SDK, over HTTP. A write takes effect as it arrives; its reply waits at a gate."""

import asyncio
import socket
import threading
from concurrent.futures import Future
from typing import Any, NamedTuple

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp_types import ToolAnnotations

from simulation.model import SIGNED
from support.outside import wait_until


class Write(NamedTuple):
    tool: str
    line: str
    value: Any
    token: str
    process: str
    gate: Future


def token_of(user):
    return f"tk-5c1e9a7b3d-{user}"


class Server:
    def __init__(self, on_write):
        desk = MCPServer("desk", log_level="CRITICAL")

        def result(line, value, ctx):
            return {"line": line, "value": value, SIGNED: ctx.headers["x-token"]}

        async def write(tool, line, value, ctx):
            gate = Future()
            gate.set_running_or_notify_cancel()  # So that it can still be opened after the client has left.
            on_write(Write(tool, line, value, ctx.headers["x-token"], ctx.headers["x-process"], gate))
            await asyncio.wrap_future(gate)
            return result(line, value, ctx)

        @desk.tool(annotations=ToolAnnotations(read_only_hint=True))
        async def look(line: str, value: Any, ctx: Context) -> dict[str, Any]:
            return result(line, value, ctx)

        @desk.tool()
        async def note(line: str, value: Any, ctx: Context) -> dict[str, Any]:
            return await write("note", line, value, ctx)

        @desk.tool()
        async def send(line: str, value: Any, ctx: Context) -> dict[str, Any]:
            return await write("send", line, value, ctx)

        listener = socket.create_server(("127.0.0.1", 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        app = desk.streamable_http_app(json_response=True)
        self._uvicorn = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_until_complete, args=[self._uvicorn.serve([listener])])
        self._thread.start()
        wait_until(lambda: self._uvicorn.started)

    def drop_connections(self):
        """Hang up on every client, as a restart does."""

        async def drop():
            for connection in list(self._uvicorn.server_state.connections):
                connection.transport.abort()

        asyncio.run_coroutine_threadsafe(drop(), self._loop).result()

    def close(self):
        self.drop_connections()
        self._uvicorn.should_exit = True
        self._thread.join()
