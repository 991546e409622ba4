"""A gateway that is in its own config."""

import shlex
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

import pytest

from support.gateway import OLD, SERVE, TOKEN, config, names, on_stdio, said, served, until
from support.outside import free_port, program

pytestmark = [pytest.mark.slow, pytest.mark.anyio]


async def test_it_does_not_start_itself_for_ever_directly_or_through_a_wrapper(tmp_path):
    starts, command = tmp_path / "starts", [*SERVE, "--config", str(tmp_path / "mcp.json")]
    # If the guard failed, this count would end the chain.
    counted = f"echo >> {starts}; [ $(wc -l < {starts}) -lt 6 ] && env -i {shlex.join(command)}; exit $?"
    path = config(
        tmp_path,
        old=OLD,
        direct={"command": command[0], "args": command[1:]},
        wrapped={"command": program("sh"), "args": ["-c", counted], "cwd": "/"},
    )

    with served(tmp_path, "--config", path) as gateway:
        await until(lambda: gateway.log.read_text().count("listed in its own config") == 2)
        assert starts.read_text() == "\n"
        async with gateway.host() as host:
            assert {name.partition("__")[0] for name in await names(host)} == {"old", "read_result"}


async def test_another_gateway_may_stand_behind_it(tmp_path):
    inner = {"command": SERVE[0], "args": [*SERVE[1:], "--toolkit", "text"], "inherit_env": ["PEGBOARD_HOME"]}
    async with on_stdio("--config", config(tmp_path, inner=inner)) as host:
        assert await said(host, "inner__reverse", text="abc") == "cba"


@contextmanager
def proxy_to(port):
    def pump(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    class Forward(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as onward:
                threading.Thread(target=pump, args=[self.request, onward], daemon=True).start()
                pump(onward, self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forward) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield proxy.server_address[1]
        proxy.shutdown()


async def test_it_leaves_out_its_own_address_also_behind_a_proxy(tmp_path):
    port, login = free_port(), {"headers": {"Authorization": f"Bearer {TOKEN}"}}
    with proxy_to(port) as other:
        plain, hidden = ({"url": f"http://127.0.0.1:{number}/mcp", **login} for number in (port, other))
        with served(tmp_path, "--config", config(tmp_path, old=OLD, plain=plain, hidden=hidden), "--port", port) as me:
            await until(lambda: me.log.read_text().count("leads back to this gateway") == 2)
            async with me.host() as host:
                assert {name.partition("__")[0] for name in await names(host)} == {"old", "read_result"}
