import psycopg
import pytest

from pegboard.store import Store
from support.databases import Postgres


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def empty_postgres(postgres):
    # Much less work for the disk than a new database.
    with psycopg.connect(postgres.url()) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return postgres.url()


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    """Where an empty store is, on each database."""
    if request.param == "postgres":
        return request.getfixturevalue("empty_postgres")
    return str(tmp_path / "store.db")


@pytest.fixture
def store(location):
    with Store(location) as store:
        yield store
