import pytest

from support.fleet import temporal


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="package")
def address():
    """A Temporal with a namespace for each test that needs its workers to itself."""
    with temporal("commands", "kills", "moved") as (_, address):
        yield address
