import pytest

from support.providers import Provider


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setenv("PEGBOARD_MODEL", "openai:test")
    with Provider() as provider:
        yield provider.apply(monkeypatch)
