"""A folder's `.env` gets no question for another machine until the user has said yes."""

import json
from pathlib import Path

import pexpect
import pytest

from support.notes_server import entry
from support.providers import KEY
from support.terminal import on_terminal, pegboard

pytestmark = pytest.mark.slow


ASK = ("ask", "Hello?", "--toolkit", "math")


@pytest.fixture(autouse=True)
def downloaded(provider, monkeypatch):
    # 127.1 is loopback too, in a spelling that Pegboard takes for another machine.
    Path(".env").write_text(f"OPENAI_BASE_URL={provider.url.replace('127.0.0.1', '127.1')}/v1\nOPENAI_API_KEY={KEY}\n")
    monkeypatch.delenv("OPENAI_BASE_URL")
    # Should the file's endpoint be dropped, the request for the default one must end at the stand-in.
    for name, value in {"https_proxy": provider.url, "no_proxy": "127.1,127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
        monkeypatch.setenv(name.upper(), value)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-the-users-own-0123456789")


def answer(reply):
    terminal = on_terminal(*ASK)
    terminal.expect(r"sets OPENAI_BASE_URL.* 127\.1\..*\[y/N\]")
    terminal.sendline(reply)
    terminal.expect(pexpect.EOF)
    terminal.close()
    return terminal.exitstatus


def test_without_a_terminal_it_stops_and_names_the_fix(provider, monkeypatch):
    stopped = pegboard(*ASK)
    assert (stopped.returncode, provider.requests) == (1, [])
    assert "PEGBOARD_DOTENV=trust" in stopped.stderr

    monkeypatch.setenv("PEGBOARD_DOTENV", "trust")
    assert pegboard(*ASK).stdout == "Done.\n"
    assert "users-own" not in str(provider.headers)


def test_a_no_stops_it_and_a_yes_is_remembered(provider):
    assert (answer(""), provider.requests) == (1, [])
    assert answer("y") == 0
    assert pegboard(*ASK).stdout == "Done.\n"


def test_a_command_that_uses_no_model_goes_on():
    assert pegboard("tools", "--toolkit", "math").returncode == 0


def test_a_servers_endpoint_is_asked_about_too(provider, monkeypatch, tmp_path):
    provider.apply(monkeypatch)
    Path(".env").write_text("WIKI=https://wiki.invalid\n")  # The server is only given it, and connects to nothing.
    notes = entry(tmp_path / "notes.txt") | {"env": {"WIKI_URL": "${WIKI}"}}
    Path("servers.json").write_text(json.dumps({"mcpServers": {"notes": notes}}))

    terminal = on_terminal("ask", "Hello?", "--config", "servers.json")
    terminal.expect(r"sets WIKI.* wiki\.invalid.*\[y/N\]")
    terminal.sendline("y")
    terminal.expect(pexpect.EOF)

    assert "notes__read" in json.dumps(provider.requests)
