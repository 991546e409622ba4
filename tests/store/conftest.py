import pytest

from pegboard.store import Store
from support.databases import Postgres


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    """Where an empty store is, on each database."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_database()
    return str(tmp_path / "store.db")


@pytest.fixture
def store(location):
    with Store(location) as store:
        yield store
