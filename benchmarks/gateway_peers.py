"""FastMCP as a gateway, in its own environment: `python gateway_peers.py SET_UP CONFIG [PORT]`."""

import asyncio
import json
import sys
from contextlib import AsyncExitStack
from pathlib import Path

from fastmcp import Client, FastMCP
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy
from fastmcp.server.providers.proxy import ProxyTool


async def build(set_up, config, stack):
    if set_up == "default":
        return create_proxy(config)
    gateway = FastMCP("gateway", dereference_schemas=False)
    for name, entry in config["mcpServers"].items():
        client = await stack.enter_async_context(Client(StdioTransport(entry["command"], entry["args"])))
        if set_up == "held":  # A proxy for each server, on a client that stays connected.
            gateway.mount(create_proxy(client), namespace=name)
            continue
        for tool in await client.list_tools():  # The same clients, and tools that are listed once and never again.
            proxy = ProxyTool.from_mcp_tool(lambda client=client: client, tool)
            gateway.add_tool(proxy.model_copy(update={"name": f"{name}_{tool.name}"}))
    return gateway


async def main(set_up, config, port=None):
    async with AsyncExitStack() as stack:
        gateway = await build(set_up, json.loads(Path(config).read_text()), stack)
        http = {"transport": "http", "host": "127.0.0.1", "port": int(port)} if port else {}
        await gateway.run_async(show_banner=False, log_level="ERROR", **http)


asyncio.run(main(*sys.argv[1:]))
