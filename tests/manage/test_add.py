import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from pegboard.config.files import read_entries
from pegboard.errors import ConfigError
from support import stateful_server
from support.kept import background_processes, is_running, state
from support.servers import Faulty
from support.terminal import pegboard

SERVER = (sys.executable, "-S", stateful_server.__file__)
KEY = "correct-horse-battery-9"


def written(own):
    return json.loads(own.read_text())["mcpServers"]


def test_a_server_is_started_once_and_its_tools_that_ask_are_named(run, own):
    said = run("servers", "add", "s", "--env", "A=b=c", "--", *SERVER, "--env", "its own")

    assert "6 tools" in said and "these 3:\n  crash, note, slow_write\n" in said
    assert written(own) == {"s": stateful_server.entry("--env", "its own", env={"A": "b=c"})}
    [pid] = Path("starts").read_text().split()
    assert not is_running(int(pid)) and background_processes() == []
    assert own.stat().st_mode & 0o777 == 0o600


def test_a_url_is_added_with_its_headers(run, own, tmp_path):
    server = Faulty(tmp_path / "server")
    try:
        url = server.entry("http")["url"]
        said = run("servers", "add", "wiki", f"{url}?key={KEY}", "--header", f"X-Team:{KEY}", "-H", "A: b:c")
    finally:
        server.stop()

    assert "It started" in said and KEY not in said
    assert written(own) == {"wiki": {"url": f"{url}?key={KEY}", "headers": {"X-Team": KEY, "A": "b:c"}}}


def test_a_server_that_fails_stays_listed_and_its_keys_are_not_printed(own):
    blurt = "import os, sys; sys.exit(f'Refused {os.environ[\"PLAIN\"]} and {sys.argv[2]}')"

    done = pegboard(
        "servers", "add", "s", "--env", f"PLAIN={KEY}", "--", sys.executable, "-c", blurt, "--token", "t0k3n" * 4
    )

    assert done.returncode == 1 and "Refused" in done.stderr and "servers remove s" in done.stderr
    assert KEY not in done.stdout + done.stderr and "t0k3n" not in done.stdout + done.stderr
    assert written(own)["s"]["env"] == {"PLAIN": KEY}


def test_a_file_that_gains_a_key_becomes_private(run, own):
    own.write_text("{}")
    own.chmod(0o644)
    run("servers", "add", "plain", "--", *SERVER)
    assert own.stat().st_mode & 0o777 == 0o644

    assert "you alone" in run("servers", "add", "s", "--env", f"API_KEY={KEY}", "--", *SERVER)
    assert own.stat().st_mode & 0o777 == 0o600


def test_a_variable_given_by_name_is_not_stored(run, own, monkeypatch):
    monkeypatch.setenv("API_KEY", KEY)
    run("servers", "add", "s", "--env", "API_KEY", "--", *SERVER)

    assert KEY not in own.read_text() and read_entries(own)["s"].resolve().env == {"API_KEY": KEY}


def test_a_script_in_this_folder_is_found_from_any_other(run, project, tmp_path):
    shutil.copy(stateful_server.__file__, "server.py")
    (tmp_path / "server.py").write_text("raise SystemExit('another program')")

    assert f"always run in {project}" in run("servers", "add", "s", f"'{sys.executable}' -S server.py")
    assert state(cwd=tmp_path)["folder"] == str(project)


def test_the_same_command_tries_again_and_another_entry_is_refused(run, own):
    run("servers", "add", "s", "--", *SERVER)
    before = own.read_bytes()

    assert "already" in run("servers", "add", "s", "--", *SERVER)
    with pytest.raises(ConfigError, match="another entry named 's'"):
        run("servers", "add", "s", "--", "other")
    assert own.read_bytes() == before and len(Path("starts").read_text().split()) == 2


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["s"], "a command or a URL"),
        (["s", "--", ""], "a command or a URL"),
        (["--", "npx", "server"], "name comes first"),
        ([f"http://127.0.0.1/{KEY}"], "name comes first"),
        (["s", "docker", "run", "--env", f"A={KEY}", "image"], "Put -- before"),
        (["s", "--env", "A=1", f"B={KEY}", "--", "server"], "once for each variable"),
        (["s", "--", f"A={KEY}", "server"], "--env NAME=VALUE"),
        (["s", "--env", KEY, "--", "server"], "--env takes"),
        (["s", "--header", f"A: {KEY}", "--", "server"], "for a URL"),
        (["s", "--cwd", "nowhere", "--", "server"], "not a folder"),
        (["s", "http://127.0.0.1/mcp", "--env", f"A={KEY}"], "use --header"),
        (["s", "http://127.0.0.1/mcp", "--header", f"Bearer {KEY}"], "--header takes"),
        (["s", "http://127.0.0.1/mcp", "--header", "Authorization: Bearer "], "variable is empty"),
        (["s", f"http://me:{KEY}/@127.0.0.1/mcp"], "malformed host"),
        (["s", "ws://127.0.0.1/mcp"], "uses a socket"),
        (["s", "localhost:8080/mcp"], "must begin with http"),
        (["s", "--", "server", os.fsdecode(b"caf\xe9")], "not UTF-8"),
    ],
)
def test_a_mistake_is_named_without_its_value_and_writes_nothing(run, own, words, problem):
    said = run("servers", "add", *words, status=2)

    assert problem in said and KEY not in said and not own.exists()


def test_a_servers_own_dash_h_is_no_request_for_help():
    Path(".env").write_text(f"API_KEY={KEY}")

    done = pegboard("servers", "add", "s", "--env", "API_KEY", "--", *SERVER, "-h", "localhost")

    assert done.returncode == 0 and "It started" in done.stdout
