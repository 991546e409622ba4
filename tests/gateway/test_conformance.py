"""The official conformance suite, in server mode: against a fixture server, and through the gateway in front of it."""

import json
import subprocess
import sys

import pytest

from support.gateway import HERE, served
from support.outside import free_port, listening, npx, wait_until

pytestmark = pytest.mark.slow


SUITE = "@modelcontextprotocol/conformance@0.2.0-alpha.12"


@pytest.fixture(scope="module")
def urls(tmp_path_factory):
    port = free_port()
    direct = f"http://127.0.0.1:{port}/mcp"
    with subprocess.Popen([sys.executable, HERE / "conformance_server.py", str(port)]) as fixture:
        try:
            wait_until(lambda: listening(port))
            # The suite sends no token, and looks for tools under their own names.
            options = ["--server", f"fixture={direct}", "--no-prefix", "--trust-platform"]
            with served(tmp_path_factory.mktemp("gateway"), *options, token="") as gateway:
                yield direct, gateway.url
        finally:
            fixture.kill()


def run_suite(url, revision, folder):
    """The suite's own verdict, and each scenario's checks that failed or warned."""
    command = [npx(node=22), "-y", SUITE, "server", "--url", url, "--requirements", revision, "-o", folder]
    run = subprocess.run(command, capture_output=True, text=True, cwd=folder.parent)
    print(run.stdout.partition("=== SUMMARY")[2], run.stderr[-2000:])
    faults = {}
    for path in folder.glob("*/checks.json"):
        checks = [check for check in json.loads(path.read_text()) if check["status"] in ("FAILURE", "WARNING")]
        faults[path.parent.name.rsplit("-", 6)[0]] = {check["id"]: check.get("errorMessage") for check in checks}
    return run.returncode, faults


@pytest.mark.parametrize("revision", ["2025-11-25", "2026-07-28"])
def test_the_gateway_passes_what_the_server_behind_it_passes(urls, revision, tmp_path):
    direct_status, direct = run_suite(urls[0], revision, tmp_path / "direct")
    status, through = run_suite(urls[1], revision, tmp_path / "through")

    assert through.keys() == direct.keys() and len(direct) > 25
    assert {name: faults for name, faults in through.items() if faults.keys() - direct[name].keys()} == {}
    assert (direct_status, status) == (0, 0)
