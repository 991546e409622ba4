import pytest

from pegboard import Board
from pegboard.toolkits import cache
from support import nyc


@pytest.fixture(autouse=True)
def services(monkeypatch):
    monkeypatch.setattr("pegboard.toolkits.services.FIRST_PAUSE_SECONDS", 0.001)
    cache.clear()
    with nyc.city_services() as server:
        yield server


@pytest.fixture
def files(tmp_path):
    return nyc.write_made_up_city(tmp_path / "city")


@pytest.fixture
def city(tmp_path):
    nyc.load_made_up_city(tmp_path / "city")


@pytest.fixture(scope="package")
def board():
    with Board(toolkits=["nyc"]) as board:
        yield board


@pytest.fixture
def ask(board):
    """Call a tool that should succeed, for its data."""

    def ask(name, **arguments):
        result = board.call_tool(name, arguments)
        assert not result.is_error, result.text
        return result.data

    return ask


@pytest.fixture
def refusal(board):
    """Call a tool that should fail, for its message."""

    def refusal(name, **arguments):
        result = board.call_tool(name, arguments)
        assert result.is_error, result.text
        return result.text

    return refusal
