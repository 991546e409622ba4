"""Real `pegboard serve` processes, and hosts that talk to them."""

import json
import os
import re
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import anyio
import httpx2
import mcp_types as types
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from support.outside import wait_until

HERE = Path(__file__).parent
SERVE = [sys.executable, "-m", "pegboard", "serve"]
OLD = {"command": sys.executable, "args": [str(HERE / "old_server.py")]}
NEW = {"command": sys.executable, "args": [str(HERE / "sdk_server.py")]}
TOKEN = "a-token-for-these-tests"
MODES = ["legacy", "2026-07-28"]


def config(folder, **servers):
    path = folder / "mcp.json"
    path.write_text(json.dumps({"mcpServers": servers}))
    return path


@dataclass
class Served:
    process: subprocess.Popen
    port: int
    log: Path

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/mcp"

    def get(self, path, **options):
        return httpx2.get(f"http://127.0.0.1:{self.port}{path}", trust_env=False, timeout=60, **options)

    def post(self, token=TOKEN, headers=(), **options):
        """Send a handshake, or the `content` given."""
        usual = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
        usual |= {"Authorization": f"Bearer {token}"} if token else {}
        options = options or {"json": handshake()}
        return httpx2.post(self.url, headers=usual | dict(headers), trust_env=False, timeout=60, **options)

    @asynccontextmanager
    async def host(self, mode="auto", **options):
        headers = {"Authorization": f"Bearer {TOKEN}"}
        async with (
            httpx2.AsyncClient(headers=headers, trust_env=False, timeout=120) as http,
            Client(streamable_http_client(self.url, http_client=http), mode=mode, cache=None, **options) as client,
        ):
            yield client


@contextmanager
def served(folder, *options, token=TOKEN, command=(*SERVE, "--http", "--port", "0"), env=None):
    log = folder / f"gateway-{len(list(folder.glob('*.log')))}.log"
    env = (env or os.environ) | {"PEGBOARD_TOKEN": token, "HF_HUB_OFFLINE": "1"}
    with log.open("w") as output:
        process = subprocess.Popen([*command, *map(str, options)], stderr=output, env=env, cwd=folder)
    try:
        found = wait_until(lambda: re.search(r"Serving MCP at \S+:(\d+)/", log.read_text()) or process.poll(), 180)
        assert process.poll() is None, log.read_text()
        yield Served(process, int(found[1]), log)
    finally:
        process.terminate()
        process.wait(90)
        print(log.read_text())
    assert "Traceback" not in log.read_text()


def on_stdio(*options, mode="auto", **client_options):
    env = dict(os.environ, HF_HUB_OFFLINE="1")
    parameters = StdioServerParameters(command=SERVE[0], args=[*SERVE[1:], *map(str, options)], env=env)
    return Client(parameters, mode=mode, cache=None, **client_options)


def handshake(revision="2025-11-25"):
    params = {"protocolVersion": revision, "capabilities": {}, "clientInfo": {"name": "host", "version": "1"}}
    return {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params}


def answering(name, asked=None):
    async def answer(context, params):
        (asked if asked is not None else []).append(params.message)
        return types.ElicitResult(action="accept", content={"name": name})

    return {"elicitation_callback": answer}


def rooted(*uris):
    async def roots(context):
        return types.ListRootsResult(roots=[types.Root(uri=uri) for uri in uris])

    return {"list_roots_callback": roots}


async def said(client, tool, /, **arguments):
    return (await client.call_tool(tool, arguments)).content[0].text


async def names(client):
    return [tool.name for tool in (await client.list_tools()).tools]


async def until(condition):
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.02)
