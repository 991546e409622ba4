"""The official conformance suite, in client mode, with a `Board` as its client.

The suite starts a command for each scenario. That command only posts the scenario here, where a board plays it, which
saves some sixty imports of the SDK.
"""

import json
import re
import subprocess
import threading
import traceback
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pegboard import Board
from pegboard.config.entries import parse_entries
from pegboard.errors import ServerError
from pegboard.servers import login
from support.issuer import browse
from support.outside import npx, program

pytestmark = pytest.mark.slow


SUITE = "@modelcontextprotocol/conformance@0.2.0-alpha.12"
# The suite only compares this address; no one fetches it.
METADATA_DOCUMENT = "https://conformance-test.local/client-metadata.json"
# Extensions, which no revision requires. The suite runs them without scoring them.
EXPECTED_FAILURES = {
    "auth/client-credentials-jwt": "an entry cannot name a signing key",
    "auth/wif-jwt-bearer": "an entry cannot name a workload's identity token",
    "auth/enterprise-managed-authorization": "an entry cannot name an identity provider's token",
    "auth/dpop": "the SDK has no DPoP",
    "auth/dpop-nonce": "the SDK has no DPoP",
}


def play(url, scenario, context):
    oauth = {key: context[key] for key in ("client_id", "client_secret") if key in context}
    if scenario == "auth/basic-cimd":
        oauth["client_metadata_url"] = METADATA_DOCUMENT
    if scenario == "auth/client-credentials-basic":
        oauth["grant"] = "client_credentials"
    servers = parse_entries({"s": {"url": url, "oauth": oauth, "timeout_seconds": 20}})
    with Board(servers, on_question=lambda question: sample(question.schema or {})) as board:
        for _ in range(3):
            if not any("pegboard login" in error for error in use(board, context)):
                return
            with suppress(ServerError):  # Several scenarios are passed by refusing to log in.
                login(servers["s"], open_url=browse)
                continue
            return


def use(board, context):
    """Do all that a user might, and give the errors."""
    tools = {tool.remote_name: tool for tool in board.list_tools()}
    calls = context.get("toolCalls") or [
        {"name": name, "arguments": sample(tool.input_schema)} for name, tool in tools.items()
    ]
    if "json_schema_echo" in tools:
        calls = [{"name": "json_schema_echo", "arguments": {"schema": tools["json_schema_2020_12_tool"].input_schema}}]
    results = [board.call_tool(tools[call["name"]].name, call["arguments"]) for call in calls]
    for resource in board.list_resources():
        board.read_resource(resource["uri"])
    for prompt in board.list_prompts():
        board.get_prompt(prompt["name"])
    return [board.status()["s"].error or "", *(result.text for result in results if result.is_error)]


def sample(schema):
    values = {"string": "text", "number": 2, "integer": 2, "boolean": True, "object": {}}
    return {name: values.get(schema["properties"][name].get("type")) for name in schema.get("required", [])}


class Player(BaseHTTPRequestHandler):
    def do_POST(self):
        url, scenario, context = self.rfile.read(int(self.headers["content-length"])).decode().split("\n", 2)
        try:
            play(url, scenario, json.loads(context or "{}"))
        except Exception:
            self.send_error(500, explain=traceback.format_exc())
        else:
            self.send_response(200)
            self.end_headers()

    def log_message(self, *_):
        pass


class Queueing(HTTPServer):
    """Plays one scenario at a time, since one of them measures a delay."""

    request_queue_size = 128


@pytest.fixture
def command(tmp_path):
    with Queueing(("127.0.0.1", 0), Player) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        relay = tmp_path / "relay.sh"
        relay.write_text(
            f'printf "%s\\n%s\\n%s" "$1" "$MCP_CONFORMANCE_SCENARIO" "$MCP_CONFORMANCE_CONTEXT" | '
            f"{program('curl')} -sS --noproxy '*' --fail-with-body --data-binary @- 127.0.0.1:{server.server_port} >&2"
        )
        yield f"sh {relay}"
        server.shutdown()


@pytest.mark.parametrize(("revision", "scenarios"), [("2025-11-25", 25), ("2026-07-28", 39)])
def test_every_scenario_that_a_revision_requires_passes(command, revision, scenarios, tmp_path):
    options = ["--command", command, "--requirements", revision, "--timeout", "240000", "-o", tmp_path / "results"]

    run = subprocess.run([npx(node=22), "-y", SUITE, "client", *options], capture_output=True, text=True, cwd=tmp_path)

    marks = {name: mark for mark, name in re.findall(r"^([✓✗⚠]) (\S+):", run.stdout, re.MULTILINE)}
    assert len(marks) == scenarios, run.stderr[-3000:]
    assert {name for name, mark in marks.items() if mark != "✓"} == set(EXPECTED_FAILURES), run.stdout
    assert run.returncode == 0
