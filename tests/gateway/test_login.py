"""A client and an issuer that others wrote: from the gateway's 401, through a login, to a call."""

import json
import os
import shutil
import subprocess

import pytest

from support.gateway import HERE, SERVE, served
from support.outside import free_port, listening, npx, program, wait_until
from support.team import records

pytestmark = pytest.mark.slow

PACKAGES = ["@modelcontextprotocol/sdk@1.32.3", "oidc-provider@9.16.1"]


def test_the_typescript_sdk_logs_in_at_oidc_provider_and_calls_a_tool(tmp_path):
    npx(node=22)
    install = [program("npm"), "install", "--prefix", tmp_path, "--no-audit", "--no-fund", *PACKAGES]
    subprocess.run(install, env=os.environ | {"NO_UPDATE_NOTIFIER": "1"}, check=True)
    issuer_script, client_script = (shutil.copy(HERE / f"oidc_{name}.mjs", tmp_path) for name in ("issuer", "client"))
    (tmp_path / "access.json").write_text('{"groups": {"eng": {"only": ["reverse"]}}}')
    issuer_port, port = free_port(), free_port()
    url = f"http://127.0.0.1:{port}/mcp"
    options = ["--toolkit", "text", "--access", "access.json", "--port", port]
    options += ["--issuer", f"http://127.0.0.1:{issuer_port}", "--audience", url, "--login-scope", "tools"]

    with subprocess.Popen([program("node"), issuer_script, str(issuer_port), url]) as issuer:
        try:
            wait_until(lambda: listening(issuer_port))
            with served(tmp_path, *options, command=[*SERVE, "--http"], token="") as gateway:
                done = subprocess.run([program("node"), client_script, url, "ada"], capture_output=True, text=True)
        finally:
            issuer.kill()

    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [["reverse", "read_result"], "desserts"]
    assert [(each["user"], each["tool"], each["outcome"]) for each in records(gateway)] == [
        (None, None, "refused"),
        ("ada", "reverse", "ok"),
    ]
