import subprocess
from contextlib import ExitStack

import pytest

from pegboard import Board, create_agent
from support.agents import DESK, invoke_async, invoke_sync, langchains_agent
from support.outside import free_port, listening, wait_until
from support.providers import Provider


@pytest.fixture(scope="session")
def desk_url():
    port = free_port()
    with subprocess.Popen([DESK["command"], *DESK["args"], str(port)]) as process:
        try:
            wait_until(lambda: listening(port))
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()


@pytest.fixture
def desk(desk_url):
    """Makes boards with the desk server on them. `entry` adds to the server's entry."""
    with ExitStack() as stack:

        def make(entry=None, **options):
            return stack.enter_context(Board({"desk": {"url": desk_url, **(entry or {})}}, **options))

        yield make


@pytest.fixture
def board(desk):
    return desk({"allow": ["*"]})


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log.txt"


@pytest.fixture
def provider(monkeypatch):
    with Provider() as stand_in:
        yield stand_in.apply(monkeypatch)
    assert not stand_in.refusals


@pytest.fixture(params=[create_agent, langchains_agent], ids=["ours", "langchains"])
def make_agent(request):
    return request.param


@pytest.fixture(params=[invoke_sync, invoke_async], ids=["sync", "async"])
def invoke(request):
    return request.param
