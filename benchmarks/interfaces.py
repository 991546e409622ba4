"""One board behind each of its interfaces, for timing. Every answer is checked."""

import asyncio
import json
import logging
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from statistics import median

import httpx2
import psutil
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters, stdio_client

from pegboard import Board

COMMAND = shutil.which("pegboard", path=Path(sys.executable).parent)
REVISION = "2026-07-28"
SETTLE_SECONDS = 10
runner = asyncio.Runner()
logging.getLogger("client").setLevel(logging.ERROR)  # A small board does not list `run_code`.


def timed(work, expect, rounds=7):
    """The median, in ms. `work` may give a coroutine. `expect` is a check, or text that the answer must hold."""
    times = []
    for _ in range(rounds):
        began = time.perf_counter()
        if asyncio.iscoroutine(value := work()):
            value = runner.get_loop().run_until_complete(value)
        times.append(1000 * (time.perf_counter() - began))
        assert expect(value) if callable(expect) else expect in value, repr(value)[:500]
    return median(times)


def warmed(work, expect):
    """As `timed`, once a first round is over and every process has finished opening its store and its index."""
    timed(work, expect, 1)
    for _ in range(SETTLE_SECONDS * 5):
        before = _busy_seconds()
        time.sleep(0.2)
        if _busy_seconds() - before < 0.025:
            break
    return timed(work, expect)


def _busy_seconds():
    seconds = time.process_time()
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            seconds += sum(child.cpu_times()[:2])
    return seconds


def pegboard(*arguments, **options):
    done = subprocess.run([COMMAND, *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    return done.stdout + done.stderr


@contextmanager
def pages(*options):
    """A client of a real `pegboard ui`."""
    command = [COMMAND, "ui", "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            address, _, token = process.stdout.readline().strip().partition("?token=")
            headers = {"Authorization": f"Bearer {token}"}
            limits = httpx2.Limits(keepalive_expiry=2)  # The default is the moment at which the server hangs up.
            with httpx2.Client(
                base_url=address, headers=headers, trust_env=False, timeout=120, limits=limits
            ) as client:
                yield client
        finally:
            process.terminate()


@contextmanager
def over_http(entry):
    """The entry for a plain server once it is serving on loopback."""
    with subprocess.Popen([entry["command"], *entry["args"], "--http"], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield {"url": process.stdout.readline().strip()}
        finally:
            process.terminate()


@contextmanager
def team_gateway(servers, groups):
    """A real `pegboard serve --http --access`. Gives a function that sends it one request with a user's token."""

    def post(token, method, **params):
        headers = {"Authorization": f"Bearer {token}", "Mcp-Method": method, "Mcp-Protocol-Version": REVISION}
        headers |= {"Mcp-Name": params["name"]} if "name" in params else {}
        about = {"io.modelcontextprotocol/protocolVersion": REVISION, "io.modelcontextprotocol/clientCapabilities": {}}
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": about}}
        return client.post(url[0], json=request, headers=headers).raise_for_status().text

    config, access, log = (Path(os.environ["PEGBOARD_HOME"], name) for name in ("team.json", "access.json", "log"))
    config.write_text(json.dumps({"mcpServers": servers}))
    access.write_text(json.dumps({"groups": groups}))
    command = [COMMAND, "serve", "--http", "--port", "0", "--config", config, "--access", access]
    with log.open("w") as output, subprocess.Popen(command, stderr=output) as process:
        try:
            while not (url := re.search(r"http://127\S+/mcp", log.read_text())):
                assert process.poll() is None, log.read_text()
                time.sleep(0.1)
            with httpx2.Client(
                headers={"Accept": "application/json, text/event-stream"}, trust_env=False, timeout=120
            ) as client:
                yield post
        finally:
            process.terminate()


class Interfaces(ExitStack):
    """The gateway and the pages are started when they are first used."""

    def __init__(self, servers, toolkits=()):
        super().__init__()
        self.servers, self.board = servers, self.enter_context(Board(servers, toolkits=toolkits, allow=["*"]))
        self.config = Path(os.environ["PEGBOARD_HOME"], "servers.json")
        self.config.write_text(json.dumps({"mcpServers": servers}))
        self._options = ["--config", str(self.config), *(word for name in toolkits for word in ("--toolkit", name))]

    def command(self, name, *arguments):
        return pegboard(name, *self._options, *arguments)

    @cached_property
    def pages(self):
        return self.enter_context(pages(*self._options, "--allow", "*"))

    @cached_property
    def _gateway(self):
        serve = StdioServerParameters(command=COMMAND, args=["serve", *self._options], env=os.environ)
        portal = self.enter_context(start_blocking_portal())
        host = self.enter_context(portal.wrap_async_context_manager(Client(stdio_client(serve), cache=None)))
        return portal, host, [tool.name for tool in portal.call(host.list_tools).tools]

    def host_lists(self):
        portal, host, _ = self._gateway
        return portal.call(host.list_tools).tools

    def host_calls(self, name, arguments):
        portal, host, listed = self._gateway
        behind = "call_tool" in listed and name not in listed
        call = ("call_tool", {"name": name, "arguments": arguments}) if behind else (name, arguments)
        return portal.call(partial(host.call_tool, *call)).content[0].text

    def page_calls(self, name, arguments):
        called = self.pages.post(f"/tools/{name}", json={"json": json.dumps(arguments)})
        while 'value="stop"' in (page := self.pages.get(called.headers["location"]).text):
            time.sleep(0.1)
        return page

    def page_asks(self, question, thread=""):
        """The chat's page, fetched as often as it would fetch itself, until the turn has ended."""
        asked = self.pages.post("/chat/ask", params={"thread": thread}, json={"question": question})
        while 'id="stop"' in (page := self.pages.get(asked.headers["location"]).text):
            time.sleep(int(re.search(r'data-poll="(\d+)', page)[1]) / 1000)
        return page
