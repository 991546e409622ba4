"""A board's agent under the real `langgraph dev`, which fails a run that blocks an event loop.

`langgraph` must be from an environment that also has Pegboard: `pip install . 'langgraph-cli[inmem]'`.
"""

import json
import os
import subprocess
from contextlib import suppress

import httpx
import psutil
import pytest

from support import notes_server
from support.outside import free_port, listening, program, wait_until
from support.providers import Provider, call, echo

pytestmark = pytest.mark.slow

GRAPH = """
from pegboard import Board, create_agent

board = Board.from_file("mcp.json", toolkits=["math"], store="pegboard.db", trace=True, max_result_tokens=500)
agent = create_agent("openai:test", board)
large = create_agent("openai-responses:test", Board.from_file("mcp.json", max_tools=0))


@board.tool(read_only=True)
def dump() -> str:
    return "A line of text.\\n" * 5000
"""
CLOSED = "http://127.0.0.1:9"
QUIET = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "true", "LANGSMITH_TRACING": "false"}
LOOPBACK_ONLY = {"HTTP_PROXY": CLOSED, "HTTPS_PROXY": CLOSED, "NO_PROXY": "127.0.0.1", "HF_HUB_OFFLINE": "1"}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    langgraph, folder, port = program("langgraph"), tmp_path_factory.mktemp("langgraph"), free_port()
    graphs = {name: f"./graph.py:{name}" for name in ("agent", "large")}
    (folder / "graph.py").write_text(GRAPH)
    (folder / "langgraph.json").write_text(json.dumps({"dependencies": ["."], "graphs": graphs}))
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": {"notes": notes_server.entry(folder / "notes.txt")}}))
    command = [langgraph, "dev", "--no-browser", "--no-reload", "--port", str(port)]
    with Provider() as provider, (folder / "log").open("w") as log:
        env = os.environ | provider.env | QUIET | LOOPBACK_ONLY | {"HOME": str(folder)}
        process = psutil.Popen(command, cwd=folder, env=env, stdout=log, stderr=subprocess.STDOUT)
        try:
            wait_until(lambda: listening(port) or process.poll() is not None, 240)
            assert process.poll() is None, (folder / "log").read_text()
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as client:
                yield client, provider, folder
        finally:
            for each in [*process.children(recursive=True), process] if process.poll() is None else ():
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            process.wait()


@pytest.fixture
def run(served):
    """Runs one turn on this test's thread, and gives the thread's state."""
    client, _, folder = served
    thread = client.post("/threads", json={}).json()["thread_id"]

    def run(graph="agent", **body):
        state = client.post(f"/threads/{thread}/runs/wait", json={"assistant_id": graph, **body}).json()
        assert "__error__" not in state, (folder / "log").read_text()[-6000:]
        return state

    yield run
    assert "Blocking call" not in (folder / "log").read_text()


def results(state):
    return [str(message["content"]) for message in state["messages"] if message["type"] == "tool"]


def test_a_stdio_server_starts_and_a_write_waits_for_a_yes(served, run):
    _, provider, folder = served
    reads = call("notes__read") + call("calculate", expression="17 * 23") + call("dump")
    provider.script = [reads, call("notes__append", line="391"), echo]

    state = run(input={"messages": [{"role": "user", "content": "Go"}]})
    notes, product, preview = results(state)
    assert "no notes" in notes and "391" in product and "read_result" in preview
    assert state["__interrupt__"] and not (folder / "notes.txt").exists()

    state = run(command={"resume": {"decisions": [{"type": "approve"}]}})
    assert state["messages"][-1]["content"] == "Saved." and (folder / "notes.txt").read_text() == "391\n"


def test_a_server_that_died_is_started_again(served, run):
    served[1].script = [call("notes__append_and_die", line="once"), call("notes__count", to=1)]

    run(input={"messages": [{"role": "user", "content": "Go"}]})
    unknown, counted = results(run(command={"resume": {"decisions": [{"type": "approve"}]}}))

    assert "outcome is unknown" in unknown and counted.startswith("Counted.")


def test_a_large_board_is_searched_and_scripted(served, run):
    served[1].script = [call("search_tools", query="count"), call("run_code", code="await notes__count(to=1)")]

    found, counted = results(run("large", input={"messages": [{"role": "user", "content": "Count"}]}))

    assert "notes__count" in found and "Counted." in counted
