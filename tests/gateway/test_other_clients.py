"""Clients that others wrote, each in an environment of its own, list and call tools through the gateway."""

import json
import os
import subprocess

import pytest

from support.gateway import NEW, config, served
from support.outside import program

pytestmark = pytest.mark.slow


QUIET = {"FASTMCP_CHECK_FOR_UPDATES": "off", "LANGSMITH_TRACING": "false", "NO_UPDATE_NOTIFIER": "1"}
FASTMCP = """
from fastmcp import Client

async def use(url):
    async with Client(url) as client:
        result = await client.call_tool("reverse", {"text": "stressed"})
        return [tool.name for tool in await client.list_tools()], result.content[0].text
"""
LANGCHAIN = """
from langchain.mcp import MCPAdapter

async def use(url):
    async with MCPAdapter(url) as adapter:
        tools = {tool.name: tool for tool in await adapter.list_tools()}
        return list(tools), (await tools["reverse"].ainvoke({"text": "stressed"}))[0]["text"]
"""
ADAPTERS = """
from langchain_mcp_adapters.client import MultiServerMCPClient

async def use(url):
    client = MultiServerMCPClient({"pegboard": {"transport": "streamable_http", "url": url}})
    tools = {tool.name: tool for tool in await client.get_tools()}
    return list(tools), (await tools["reverse"].ainvoke({"text": "stressed"}))[0]["text"]
"""
MAIN = "import asyncio, json, sys; print(json.dumps(asyncio.run(use(sys.argv[1]))))"
TYPESCRIPT = """
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const client = new Client({ name: "test", version: "1" });
await client.connect(new StreamableHTTPClientTransport(new URL(process.argv[1])));
const { tools } = await client.listTools();
const { content } = await client.callTool({ name: "reverse", arguments: { text: "stressed" } });
console.log(JSON.stringify([tools.map((tool) => tool.name), content[0].text]));
await client.close();
"""


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gateway")
    path = config(folder, new=NEW | {"deny": ["append"]})
    with served(folder, "--config", path, "--toolkit", "text", token="") as gateway:
        yield f"http://localhost:{gateway.port}/mcp"


def check(command, folder):
    done = subprocess.run(command, cwd=folder, env=os.environ | QUIET, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    names, answer = json.loads(done.stdout)
    assert {"reverse", "new__pid"} <= set(names)
    assert answer == "desserts"


@pytest.mark.parametrize(
    ("packages", "code"),
    [
        pytest.param(["fastmcp==4.2.12", "langchain==1.7.1"], FASTMCP, id="fastmcp"),
        pytest.param(["fastmcp==4.2.12", "langchain==1.7.1"], LANGCHAIN, id="langchain.mcp"),
        pytest.param(["langchain-mcp-adapters==0.3.2", "mcp==1.30.0"], ADAPTERS, id="langchain-mcp-adapters"),
    ],
)
def test_python_clients(url, packages, code, tmp_path):
    wanted = [f"--with={package}" for package in packages]
    check(
        [program("uv"), "run", "-q", "--no-project", "--isolated", *wanted, "python", "-c", code + MAIN, url], tmp_path
    )


def test_the_typescript_sdk(url, tmp_path):
    install = ["install", "--prefix", tmp_path, "--no-audit", "--no-fund", "@modelcontextprotocol/sdk@1.32.3"]
    subprocess.run([program("npm"), *install], env=os.environ | QUIET, check=True)

    check([program("node"), "--input-type=module", "-e", TYPESCRIPT, url], tmp_path)
