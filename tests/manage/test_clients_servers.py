"""`servers import` and `--client`."""

import json
from pathlib import Path

import pytest
import tomlkit
import typer

from pegboard.cli.app import app
from pegboard.config.files import read_entries
from pegboard.errors import ConfigError
from pegboard.install.clients import CLIENTS
from support.kept import is_handed_over, own_servers, state
from support.stateful_server import entry
from support.terminal import pegboard


def give(name, file=None, /, **servers):
    client = CLIENTS[name]
    file, content = Path(file or client.user_file()), {client.root: servers}
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(tomlkit.dumps(content) if file.suffix == ".toml" else json.dumps(content))
    return file


@pytest.mark.parametrize("name", CLIENTS)
def test_each_clients_servers_are_copied_and_none_is_started(run, own, name):
    before = (file := give(name, s=CLIENTS[name].in_own_form(entry(env={"A": "b"})))).read_bytes()

    assert "+ s" in run("servers", "import", name)
    assert "Already there: s." in run("servers", "import", name)

    copy = read_entries(own)["s"].resolve()
    assert (copy.command, list(copy.args), copy.env["A"]) == (entry()["command"], entry()["args"], "b")
    assert copy.timeout_seconds <= 600 and file.read_bytes() == before and not Path("starts").exists()


def test_import_keeps_rules_and_says_what_it_leaves(run, own):
    own_servers(mine={"command": "mine"})
    careful = {"command": "c", "excludeTools": ["wipe"], "env": {"API_KEY": "correct-horse-battery-9"}}
    give("gemini", careful=careful, mine={"command": "theirs"}, off={"command": "o", "disabled": True})

    said = run("servers", "import", "gemini")

    assert "+ careful (deny: wipe)" in said and "horse" not in said
    assert "Left off: it is turned off" in said and "Left mine: your list has another" in said
    assert read_entries(own)["mine"].command == "mine" and read_entries(own)["careful"].denies("wipe")


def test_a_projects_servers_are_copied_only_when_asked_for_and_keep_their_folder(run, own, project, monkeypatch):
    local = {"command": "node", "args": ["${workspaceFolder}/a.js"], "env": {"API_KEY": "correct-horse-battery-9"}}
    give("cursor", ".cursor/mcp.json", local=local)
    with pytest.raises(ConfigError, match="add --scope project"):
        run("servers", "import", "cursor")

    run("servers", "import", "cursor", "--scope", "project")

    monkeypatch.chdir(project.parent)
    copy = read_entries(own)["local"].resolve()
    assert (copy.cwd, copy.args) == (str(project), (f"{project}/a.js",))


def test_a_name_is_not_put_twice_on_one_gateway(run, own):
    own_servers()
    give("cursor", s=entry())
    run("install", "cursor", "--yes")
    run("install", "cursor", "--move", "--yes")

    assert "would have it twice" in run("servers", "import", "cursor", status=1)
    with pytest.raises(ConfigError, match="was moved from cursor"):
        run("servers", "add", "s", "--", "other")
    assert read_entries(own) == {}


def test_client_gives_the_moved_servers_with_their_folder_and_no_key_from_dotenv(run, project):
    give("cursor", s=entry(env={"OPEN": "${workspaceFolder}"}))
    with pytest.raises(ConfigError, match="install cursor --move"):
        run("tools", "--client", "cursor")
    run("install", "cursor", "--move", "--yes")
    Path(".env").write_text("OPENAI_API_KEY=sk-made-up-1234567890\nSTRIPE_TOKEN=made-up-1234567890")

    first, second = state("--client", "cursor"), state("--client", "cursor")

    assert first["env"]["OPEN"] == str(project) and first["pid"] != second["pid"]
    assert not first["env"].keys() & {"OPENAI_API_KEY", "STRIPE_TOKEN"}


def test_a_moved_server_is_kept_in_a_session_and_can_be_disabled(run):
    give("codex", s=entry())
    run("install", "codex", "--move", "--yes")
    options = ("--client", "codex", "--session", "work")
    state(*options)
    assert is_handed_over("s__state", *options)

    run("servers", "disable", "s", "--client", "codex")
    assert pegboard("call", "s__state", *options).returncode == 1

    run("servers", "enable", "s", "--client", "codex")
    assert "Left" not in run("install", "codex", "--undo", "--yes")


def test_one_clients_gateway_can_serve_anothers_moved_servers(run):
    give("codex", s=entry())
    run("install", "codex", "--move", "--yes")

    run("install", "cursor", "--client", "codex", "--yes")

    option, file = read_entries(CLIENTS["cursor"].user_file())["pegboard"].args[-2:]
    assert option == "--config" and list(read_entries(file)) == ["s"]
    assert "already" in run("install", "codex", "--client", "codex", "--yes", status=2)


def test_every_command_with_config_has_client():
    def walk(command):
        yield command.name, {option for param in command.params for option in param.opts}
        for each in getattr(command, "commands", {}).values():
            yield from walk(each)

    with_config = {name: options for name, options in walk(typer.main.get_command(app)) if "--config" in options}

    assert len(with_config) > 10 and [name for name, options in with_config.items() if "--client" not in options] == []
