"""The gateway over five stdio servers: a call's time beside FastMCP's, and many clients while servers are killed.

    python benchmarks/gateway.py latency [--http]
    python benchmarks/gateway.py load [--clients 200] [--seconds 60]

The servers cost next to nothing to start or to call, and the client is the official SDK's. Each gateway is a process of
its own, Pegboard's with its defaults, traces included. They are timed in turn, and every answer is checked. uv installs
FastMCP.
"""

import argparse
import asyncio
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from statistics import median

import httpx2
import psutil
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

HERE = Path(__file__).parent
FASTMCP = "fastmcp==4.2.12"
SERVERS = [f"s{number}" for number in range(5)]
MODES = ["legacy", "auto"]
TOKEN = "a-token-for-this-benchmark"
HUNG_SECONDS = 90  # Past the gateway's own limit for a call.
SERVER = """
import json, sys

name, writes, era = sys.argv[1:]
new = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
schema = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
tools = [{"name": t, "inputSchema": schema, "annotations": {"readOnlyHint": t == "echo"}} for t in ("echo", "append")]

def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)

for line in sys.stdin:
    match json.loads(line):
        case {"id": id, "method": "initialize"}:
            info = {"name": name, "version": "1"}
            send(id=id, result={"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info})
        case {"id": id, "method": "server/discover"} if era == "any":
            send(id=id, result={"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}, **new})
        case {"id": id, "method": "tools/list"}:
            send(id=id, result={"tools": tools, **new})
        case {"id": id, "method": "tools/call", "params": {"arguments": {"text": text}} as params}:
            if " " in text:
                step = {"progressToken": params["_meta"]["progressToken"], "progress": 1, "message": text}
                send(method="notifications/progress", params=step)
            if params["name"] == "append":
                with open(writes, "a") as file:
                    file.write(text + "\\n")
            send(id=id, result={"content": [{"type": "text", "text": f"{name}:{text}"}], "resultType": "complete"})
        case {"id": id}:
            send(id=id, error={"code": -32601, "message": "Method not found"})
"""


def write_config(folder, old=()):
    (folder / "server.py").write_text(SERVER)
    script, writes = str(folder / "server.py"), str(folder / "writes")
    servers = {
        name: {"command": sys.executable, "args": [script, name, writes, "old" if name in old else "any"]}
        for name in SERVERS
    }
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    return str(folder / "mcp.json")


@asynccontextmanager
async def listening(command):
    """Run a gateway whose command line ends with its port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with (
        tempfile.TemporaryFile("w+") as log,  # Pegboard writes a line for each call.
        subprocess.Popen([*command, str(port)], stdout=subprocess.DEVNULL, stderr=log) as process,
    ):
        try:
            while True:
                assert process.poll() is None, f"{command} has ended"
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                await asyncio.sleep(0.1)
            yield f"http://127.0.0.1:{port}/mcp", psutil.Process(process.pid)
        finally:
            process.terminate()
            process.wait()
            log.seek(0)
            sys.stderr.writelines(line for line in log if not line.startswith("{"))


@asynccontextmanager
async def connect(url, mode):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    async with (
        httpx2.AsyncClient(headers=headers, trust_env=False, timeout=300, verify=False) as http,  # No TLS to set up.
        Client(streamable_http_client(url, http_client=http), mode=mode) as client,
    ):
        yield client


async def latency(folder, options):
    config = write_config(folder)
    peer = ["uv", "run", "-q", "--no-project", "--isolated", "--with", FASTMCP, "python"]
    peer.append(str(HERE / "gateway_peers.py"))
    ours = [sys.executable, "-m", "pegboard", "serve", "--config", config, *(["--http", "--port"] * options.http)]
    commands = {"Pegboard": ours} | {f"FastMCP, {way}": [*peer, way, config] for way in ("default", "held", "fixed")}
    times = defaultdict(list)
    async with AsyncExitStack() as stack:
        clients = {}
        for name, command in commands.items():
            if options.http:
                url, _ = await stack.enter_async_context(listening(command))
                connecting = connect(url, options.mode)
            else:
                parameters = StdioServerParameters(command=command[0], args=command[1:], env=dict(os.environ))
                connecting = Client(parameters, mode=options.mode)
            clients[name] = await stack.enter_async_context(connecting)
            await clients[name].list_tools()
        for turn in range(options.rounds + 1):
            for name, client in clients.items():
                for number in range(1 if "default" in name else 25):
                    server, text = SERVERS[(turn + number) % 5], f"{turn}-{number}"
                    began = time.perf_counter()
                    result = await client.call_tool(
                        f"{server}{'__' if name == 'Pegboard' else '_'}echo", {"text": text}
                    )
                    times[name] += [time.perf_counter() - began] if turn else []
                    assert result.content[0].text == f"{server}:{text}", (name, result)
    own, default, *others = medians = [median(times[name]) for name in commands]
    for name, seconds in zip(commands, medians, strict=True):
        print(f"{name:18}{seconds * 1000:8.2f} ms")
    print(
        f"Against the default {own / default:.3f} (at most 0.1), against the best {own / min(others):.2f} (at most 1)"
    )
    return own <= default / 10 and own <= min(others)


async def load(folder, options):
    counts, answered, samples = Counter(), set(), []
    everyone = asyncio.Barrier(options.clients + 1)
    stop, chance = asyncio.Event(), random.Random(0)

    async def visit(number, url):
        async with connect(url, MODES[number % 2]) as client:
            await client.list_tools()
            await everyone.wait()
            while not stop.is_set():
                counts["calls"] += 1
                server, text = chance.choice(SERVERS), f"{number} {counts['calls']}"
                tool = "append" if chance.random() < 0.1 else "echo"

                async def progress(done, total, message, text=text):
                    counts["crossed"] += message != text

                async with asyncio.timeout(HUNG_SECONDS):
                    result = await client.call_tool(f"{server}__{tool}", {"text": text}, progress_callback=progress)
                if result.is_error:
                    counts["errors: " + " ".join(result.content[0].text.replace(server, "S").split())] += 1
                else:
                    counts["wrong"] += result.content[0].text != f"{server}:{text}"
                    answered.update([text] if tool == "append" else [])

    config = write_config(folder, old=SERVERS[:2])
    command = [sys.executable, "-m", "pegboard", "serve", "--config", config, "--http", "--port"]
    launched = time.monotonic()

    def mark(stage):
        print(f"{time.monotonic() - launched:6.1f} s  {stage}", file=sys.stderr)

    async with listening(command) as (url, gateway), asyncio.TaskGroup() as group:
        mark("listening")
        for number in range(options.clients):
            group.create_task(visit(number, url))
        await everyone.wait()
        mark("all clients connected")
        began = time.monotonic()
        for tick in range(1, 13):
            await asyncio.sleep(began + options.seconds * tick / 12 - time.monotonic())
            children = gateway.children(recursive=True)
            samples.append((gateway.memory_info().rss / 2**20, len(children)))
            with suppress(psutil.Error, IndexError):
                chance.choice([child for child in children if str(folder / "server.py") in child.cmdline()]).kill()
                counts["kills"] += 1
        stop.set()
        counts["seconds of the gateway's CPU"] = round(sum(gateway.cpu_times()[:2]))
        mark("last calls sent")
    mark("ended")
    written = Counter((folder / "writes").read_text().splitlines())
    counts["lost writes"], counts["doubled writes"] = len(answered - written.keys()), written.total() - len(written)
    counts["processes left"] = sum(child.is_running() for child in children)
    memory, processes = zip(*samples, strict=True)
    print(*(f"{name}: {count:,}" for name, count in counts.items()), sep="\n")
    print("Memory, MiB:", *(f"{size:.0f}" for size in memory), "\nChild processes:", *processes)
    faults = ("wrong", "crossed", "lost writes", "doubled writes", "processes left")
    return not any(counts[name] for name in faults) and max(processes) <= 12 and memory[-1] <= 1.1 * memory[5]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["latency", "load"])
    parser.add_argument("--http", action="store_true", help="time calls over HTTP, not stdio")
    parser.add_argument("--mode", choices=MODES, default="auto", help="legacy: a client of 2025-11-25")
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--clients", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in [name for name in os.environ if name.startswith(("OTEL_", "PEGBOARD_"))]:
            del os.environ[name]
        os.environ.update(PEGBOARD_HOME=folder, PEGBOARD_TOKEN=TOKEN)
        os.environ.update(FASTMCP_CHECK_FOR_UPDATES="off", FASTMCP_LOG_LEVEL="ERROR")
        held = asyncio.run({"latency": latency, "load": load}[options.part](Path(folder), options))
    sys.exit(0 if held else "A target was missed.")


if __name__ == "__main__":
    main()
