"""A key that the command line knows stays out of all that it shows, sends and keeps."""

import json

import pytest

from pegboard.redaction.secrets import REDACTED
from support.notes_server import entry
from support.providers import call, say
from support.terminal import pegboard

pytestmark = pytest.mark.slow


def test_a_tool_that_reads_dot_env_gives_away_no_key(provider, tmp_path, home, monkeypatch):
    key = "b71c09e4d2aa53f8"
    monkeypatch.setenv("LOG_LEVEL", "debug")
    (tmp_path / ".env").write_text(f"BILLING_API_KEY={key}\n")
    (tmp_path / "servers.json").write_text(json.dumps({"mcpServers": {"notes": entry(tmp_path / ".env")}}))
    provider.script = [call("notes__read"), say("Read.")]

    done = pegboard("ask", "What is in the notes?", "--config", "servers.json")

    assert done.stdout == "Read.\n"
    assert f"BILLING_API_KEY={REDACTED}" in provider.requests[-1]["messages"][-1]["content"]
    stored = [path.read_bytes().decode("latin-1") for path in home.rglob("*") if path.is_file()]
    assert stored
    assert key not in "".join([done.stderr, json.dumps(provider.requests), *stored])
