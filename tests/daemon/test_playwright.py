"""Playwright's real server, with the system's Chromium, keeps its page from one command to the next."""

import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from support.kept import all_processes, is_running, own_servers
from support.outside import npx, program
from support.pages import QUIET
from support.providers import call, echo
from support.terminal import pegboard

pytestmark = pytest.mark.slow

PAGE = """<!doctype html><title>Counter</title>
<button onclick="this.textContent = `Clicked ${++clicks} times`">Not clicked</button><script>let clicks = 0</script>"""


@pytest.fixture
def page(tmp_path):
    (site := tmp_path / "site").mkdir()
    (site / "index.html").write_text(PAGE)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_a_page_lasts_across_calls_and_questions(page, provider, tmp_path):
    launch = {"executablePath": program("chromium"), "args": QUIET, "chromiumSandbox": False, "headless": True}
    (settings := tmp_path / "playwright.json").write_text(
        json.dumps({"browser": {"browserName": "chromium", "launchOptions": launch}})
    )
    arguments = ["-y", "@playwright/mcp@0.0.88", "--isolated", "--config", str(settings)]
    own_servers(browser={"command": npx(), "args": arguments, "startup_timeout_seconds": 240, "timeout_seconds": 120})

    for words in (["browser_navigate", f"url={page}"], ["browser_click", "target=button"]):
        assert (done := pegboard("call", *words)).returncode == 0, done.stderr
    assert "Clicked 1 times" in pegboard("call", "browser_snapshot").stdout

    provider.script = [call("browser__browser_click", target="button"), echo, call("browser__browser_snapshot"), echo]
    assert pegboard("ask", "--yes", "Click the button").returncode == 0
    assert "Clicked 2 times" in pegboard("ask", "What does it say now?").stdout

    assert pegboard("call", "browser_take_screenshot", "--save", "shots").returncode == 0
    assert [path.read_bytes()[:4] for path in Path("shots").iterdir()] == [b"\x89PNG"]

    ours = all_processes()
    assert any("chrom" in process.name() for process in ours)
    pegboard("servers", "stop")
    assert [process for process in ours if is_running(process)] == []
