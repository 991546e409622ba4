"""What happens while vectors are missing, and where they are kept. Each process here is a user's program."""

import json
import os
import socket
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pegboard.search.model import FILES, REPOSITORY, REVISION, Model, on_disk
from support.outside import ROOT, free_port, wait_until
from support.search import EVERYDAY, board_of, names, suggest

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("search_model")]

PRELUDE = "import json, sys\nfrom support.search import *\n"
MANY = {f"tool_{n}": f"Look after the lighthouse on island {n}. " * 8 for n in range(3000)}


def start(code, **environment):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")} | environment
    pipe = subprocess.PIPE
    command = [sys.executable, "-c", PRELUDE + code]
    return subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, stderr=pipe, text=True)


def finish(process):
    printed, logged = process.communicate(timeout=120)
    assert process.returncode == 0, logged
    return json.loads(printed), logged


def without_model(tmp_path, port):
    return {"HF_HUB_CACHE": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{port}", "NO_PROXY": "127.0.0.1"}


def stored(home):
    try:
        with closing(sqlite3.connect(home / "cache/search/vectors.sqlite")) as database:
            return database.execute("SELECT count(*) FROM vectors").fetchone()[0]
    except sqlite3.OperationalError:
        return 0


@pytest.fixture
def embedded(monkeypatch):
    texts, embed = [], Model.embed
    monkeypatch.setattr(Model, "embed", lambda self, text: texts.append(text) or embed(self, text))
    return texts


def test_only_what_changed_is_embedded_again(embedded):
    cold = names(board_of(EVERYDAY).search_tools("do I need a coat", 10))
    embedded.clear()

    assert names(board_of(EVERYDAY).search_tools("do I need a coat", 10)) == cold
    assert embedded == []

    board_of(EVERYDAY | {"translate": "Put it in French."}).search_tools("anything")

    assert embedded == ["translate: Put it in French."]


def test_words_serve_until_the_vectors_are_ready(monkeypatch):
    allowed, embed = threading.Event(), Model.embed
    monkeypatch.setattr(Model, "embed", lambda self, text: allowed.wait(60) and embed(self, text))
    board = board_of(EVERYDAY | {f"tool_{n}": f"Number {n}." for n in range(60)})

    assert names(suggest(board, "the weather")) == ["get_forecast"]
    assert suggest(board, "is it raining") == []

    allowed.set()

    assert wait_until(lambda: suggest(board, "is it raining"))[0].name == "get_forecast"


def test_a_process_exits_in_the_middle_of_embedding_and_keeps_what_was_done(home):
    process = start(
        "print(json.dumps(names(suggest((board := board_of(json.loads(input()))), 'island 77', 1))));input()"
    )
    print(json.dumps(MANY), file=process.stdin, flush=True)
    wait_until(lambda: stored(home))
    print(file=process.stdin, flush=True)

    assert finish(process) == (["tool_77"], "")
    assert 0 < stored(home) < len(MANY)


@pytest.mark.parametrize("downloaded", [True, False])
def test_a_process_that_exits_at_once_does_so_in_silence(tmp_path, downloaded):
    code = "from pegboard import Tool, search\nindex = search.ToolIndex([Tool(name='a', remote_name='a')])\nprint(1)"

    assert finish(start(code, **({} if downloaded else without_model(tmp_path, free_port())))) == (1, "")


def test_with_no_network_the_model_is_given_up_at_once(tmp_path):
    code = "print(json.dumps(names(board_of(EVERYDAY).search_tools('weather'))))"

    hits, logged = finish(start(code, **without_model(tmp_path, free_port())))

    assert hits == ["get_forecast"]
    assert [line[:24] for line in logged.splitlines()] == ["Searching by words alone"]


def test_the_model_is_found_where_the_hubs_client_puts_it():
    from huggingface_hub import try_to_load_from_cache

    assert list(on_disk()) == [try_to_load_from_cache(REPOSITORY, name, revision=REVISION) for name in FILES]


def test_processes_share_one_cache(home, embedded):
    code = "print(json.dumps(names(board_of(EVERYDAY).search_tools('fly me to Rome', 1))))"

    assert [finish(process) for process in [start(code) for _ in range(3)]] == [(["book_flight"], "")] * 3
    assert board_of(EVERYDAY).search_tools("anything")
    assert embedded == []


def test_a_damaged_cache_is_replaced(home):
    (home / "cache/search").mkdir(parents=True)
    (home / "cache/search/vectors.sqlite").write_bytes(b"not a database" * 100)

    assert board_of(EVERYDAY).search_tools("is it raining")[0].name == "get_forecast"
    assert stored(home) > 0


def test_search_works_where_no_cache_can_be_written(home):
    (home / "cache").write_text("a file in the folder's place")

    assert board_of(EVERYDAY).search_tools("is it raining")[0].name == "get_forecast"


def test_words_serve_with_no_onnx_runtime():
    code = "sys.modules['onnxruntime'] = None\nprint(json.dumps(names(board_of(EVERYDAY).search_tools('weather'))))"

    hits, logged = finish(start(code))

    assert hits == ["get_forecast"]
    assert "ONNX Runtime is not installed" in logged


def test_words_serve_when_the_hub_refuses_and_it_is_asked_once(tmp_path):
    asked = []

    class Refusing(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            self.send_error(403)

    code = "print(json.dumps([names(board_of(EVERYDAY).search_tools('weather')) for _ in range(3)]))"
    with HTTPServer(("127.0.0.1", 0), Refusing) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        hits, logged = finish(start(code, **without_model(tmp_path, hub.server_port)))
        hub.shutdown()

    assert hits == [["get_forecast"]] * 3
    assert logged.count("Searching by words alone") == len(asked) == 1


def test_a_download_that_hangs_holds_up_neither_the_answer_nor_the_exit(tmp_path):
    code = "board = board_of(EVERYDAY)\nprint(json.dumps(names(suggest(board, 'weather'))));input()"
    with socket.create_server(("127.0.0.1", 0)) as hub:
        hub.settimeout(60)
        process = start(code, **without_model(tmp_path, hub.getsockname()[1]), HF_HUB_ETAG_TIMEOUT="600")
        with hub.accept()[0]:
            print(file=process.stdin, flush=True)

            assert finish(process) == (["get_forecast"], "")


def test_with_the_model_on_disk_no_connection_is_opened():
    code = """
import os
board = board_of(EVERYDAY)
board.list_tools()
light, events = not {"numpy", "onnxruntime"} & set(sys.modules), []
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and events.append(event))
print(json.dumps([light, names(board.search_tools("is it raining", 1)), events, os.environ["ORT_DISABLE_TELEMETRY"]]))
"""

    assert finish(start(code))[0] == [True, ["get_forecast"], [], "1"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_in_the_middle_of_embedding_finishes_the_work():
    code = """
import os
os.cpu_count = lambda: 8
board = board_of(EVERYDAY | {f"tool_{n}": f"Number {n}." for n in range(80)})
suggest(board, "weather")
if os.fork():
    sys.exit(os.wait()[1] != 0)
print(json.dumps(names(board.search_tools("is it raining", 1))))
"""

    assert finish(start(code))[0] == ["get_forecast"]
