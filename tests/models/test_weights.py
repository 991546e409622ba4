"""The embedded model's download, from a stand-in for the hub."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pegboard.agent.local.weights import PUBLISHED
from support.outside import wait_until

pytestmark = pytest.mark.slow


# By path, since importing the package above it would cost each process LangChain's start.
FETCH = """
import json, sys, types, pegboard
sys.modules["pegboard.agent"] = package = types.ModuleType("agent")
package.__path__ = [pegboard.__path__[0] + "/agent"]
from pegboard.agent.local.weights import SOURCES, fetch
SOURCES.update(json.loads(sys.argv[1]))
try:
    print(fetch())
except pegboard.PegboardError as error:
    sys.exit(str(error))
"""


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        name = self.path.rpartition("/")[2]
        self.server.asked.append((self.command, name))
        self.server.paths.append(self.path)
        data = self.server.files.get(name) if self.server.has_history or "/main/" in self.path else None
        self.send_response(200 if data else self.server.refusal)
        self.send_header("content-length", str(len(data or b"")))
        self.send_header("ratelimit", '"resolvers";r=0;t=0')
        self.send_header("retry-after", "0")
        self.send_header("etag", hashlib.sha256(data or b"").hexdigest())
        self.send_header("x-repo-commit", "a" * 40)
        self.end_headers()
        return data or b""

    def do_GET(self):
        data = self.do_HEAD()
        with suppress(ConnectionError):
            self.wfile.write(data[:10])
            if self.server.cuts:
                return
            if self.path.endswith((".gguf", ".safetensors")):
                self.server.flowing.wait(120)
            self.wfile.write(data[10:])

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked, server.flowing = {}, [], threading.Event()
        server.paths, server.has_history, server.refusal = [], True, 403
        server.cuts = False
        server.flowing.set()
        for name in [name for name in os.environ if name.startswith(("HF_", "HUGGINGFACE_"))]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.flowing.set()
        server.shutdown()


def start(pinned=None):
    digests = json.dumps({name: hashlib.sha256(data).hexdigest() for name, data in (pinned or {}).items()})
    return subprocess.Popen(
        [sys.executable, "-c", FETCH, digests], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def kept(folder):
    return [path for path in (folder / "assets").rglob("*") if path.is_file() and path.suffix != ".lock"]


def test_two_processes_download_once_and_then_need_no_network(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", "gsk-set")
    hub.files[PUBLISHED] = b"GGUF" + bytes(1000)
    hub.flowing.clear()
    first = start()
    assert "GROQ_API_KEY is set. To use it and skip this download, pass -m groq:" in first.stderr.readline()
    wait_until(lambda: ("GET", PUBLISHED) in hub.asked)
    second = start()
    assert any("Waiting" in line for line in second.stderr)
    hub.flowing.set()

    (file,) = {process.communicate()[0].strip() for process in (first, second)}

    assert [(str(path), path.read_bytes()) for path in kept(tmp_path)] == [(file, hub.files[PUBLISHED])]
    assert hub.asked.count(("GET", PUBLISHED)) == 1
    hub.asked.clear()
    assert start().communicate() == (f"{file}\n", "")
    assert hub.asked == []


def test_a_killed_download_is_finished_by_the_next_run_and_converted(hub, tmp_path, tiny_weights):
    hub.files = tiny_weights
    hub.flowing.clear()
    with start(tiny_weights) as killed:
        wait_until(lambda: ("GET", "model.safetensors") in hub.asked)
        killed.kill()
    hub.flowing.set()

    start(tiny_weights).communicate()

    (file,) = kept(tmp_path)
    assert file.read_bytes().startswith(b"GGUF")
    assert hub.asked.count(("GET", "tokenizer.json")) == 1


def test_a_hub_that_serves_nothing_gives_a_line_that_names_the_way_out(hub, tmp_path):
    last = start().communicate()[1].splitlines()[-1]

    assert last.startswith("Could not fetch the embedded model")
    assert "local:PATH.gguf" in last
    assert not [path for path in kept(tmp_path) if path.suffix == ".gguf"]


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_hub_is_no_reason_to_convert(status, hub, tmp_path, tiny_weights):
    hub.files, hub.refusal = tiny_weights, status

    assert "try again" in start(tiny_weights).communicate()[1]
    assert {name for _, name in hub.asked} == {PUBLISHED}


def test_a_cut_connection_leaves_no_model_and_is_no_reason_to_convert(hub, tmp_path, tiny_weights):
    hub.files, hub.cuts = tiny_weights | {PUBLISHED: b"GGUF" + bytes(1000)}, True

    assert "try again" in start(tiny_weights).communicate()[1]
    assert {name for _, name in hub.asked} == {PUBLISHED}
    assert not [path for path in kept(tmp_path) if path.suffix == ".gguf"]

    hub.cuts = False
    start().communicate()
    assert [path.read_bytes() for path in kept(tmp_path)] == [hub.files[PUBLISHED]]


def test_a_mirror_with_no_history_serves_only_the_pinned_weights(hub, tmp_path, tiny_weights):
    hub.files, hub.has_history = tiny_weights | {"config.json": tiny_weights["config.json"] + b" "}, False
    assert "config.json is not that of" in start(tiny_weights).communicate()[1]

    hub.files = tiny_weights
    assert start(tiny_weights).communicate()[0].strip().endswith(".gguf")


def test_the_download_is_of_one_revision_and_names_the_old_model(hub, tmp_path):
    old = tmp_path / "assets" / "pegboard" / "smollm2-1.7b-instruct.gguf"
    old.parent.mkdir(parents=True)
    old.touch()
    hub.files[PUBLISHED] = b"GGUF"

    assert f"delete {old}" in start().communicate()[1]
    assert old.exists()
    assert not any("/main/" in path for path in hub.paths)
