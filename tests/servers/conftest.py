import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from pegboard import Board
from support.servers import Faulty


@pytest.fixture
def make_faulty(tmp_path):
    made, numbers = [], itertools.count()
    yield lambda **mode: made.append(Faulty(tmp_path / f"server{next(numbers)}", **mode)) or made[-1]
    for server in made:
        server.stop()


@pytest.fixture
def faulty(make_faulty):
    return make_faulty()


@pytest.fixture
def threads():
    with ThreadPoolExecutor(16) as pool:
        yield pool


@pytest.fixture
def board_of(make_faulty, threads):
    """Builds boards that are closed after the test. A lone entry is named `s`."""
    boards = []

    def build(servers, **options):
        boards.append(Board({"s": servers} if {"command", "url"} & set(servers) else servers, **options))
        return boards[-1]

    yield build
    for board in boards:
        board.close()


@pytest.fixture(params=["stdio", "http", "sse"])
def transport(request):
    return request.param
