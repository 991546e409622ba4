import json

import pytest

from support.notes_server import entry
from support.providers import Provider


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def notes(tmp_path, home):
    """The file of a `notes` server, which is in the user's own mcp.json."""
    path = tmp_path / "notes.txt"
    (home / "mcp.json").write_text(json.dumps({"mcpServers": {"notes": entry(path)}}))
    return path


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setenv("PEGBOARD_MODEL", "openai:test")
    with Provider() as provider:
        yield provider.apply(monkeypatch)
        assert provider.refusals == []
