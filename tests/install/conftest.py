import json
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from pegboard.cli.app import app
from pegboard.config.files import parse_document, read_entries, read_text
from pegboard.install import rules
from pegboard.install.clients import CLIENTS, in_common_form


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A project in a scratch home, so that no test meets a real client's files."""
    user = tmp_path / "some one"
    (project := user / "project").mkdir(parents=True)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(user))
    for name in ("XDG_CONFIG_HOME", "CODEX_HOME", "APPDATA", "LOCALAPPDATA"):
        monkeypatch.setenv(name, str(user / name.lower()))
    for name in ("CLAUDE_CONFIG_DIR", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(rules, "system_folder", lambda _, name: tmp_path / "system" / name)
    monkeypatch.chdir(project)
    return project


class Desk:
    """One client on the scratch machine."""

    echo = {"command": sys.executable, "args": [str(Path(__file__).parents[1] / "support/echo_server.py")]}  # noqa: RUF012

    def __init__(self, name, scope="user"):
        self.client, self.scope = CLIENTS[name], scope
        self.file = self.client.user_file() if scope == "user" else Path(self.client.project_files[0]).absolute()
        self.name = "pegboard" if scope == "user" else "pegboard-project"

    def write(self, content, file=None):
        import tomlkit

        file = Path(file or self.file).expanduser()
        if isinstance(content, dict):
            content = tomlkit.dumps(content) if file.suffix == ".toml" else json.dumps(content, indent=2)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode())
        return self

    def having(self, **servers):
        return self.write({self.client.root: servers})

    def run(self, *words):
        scope = ["--scope", self.scope] if self.scope != "user" else []
        result = CliRunner().invoke(
            app, ["install", self.client.name, *scope, *map(str, words)], catch_exceptions=False
        )
        assert result.exit_code == 0, result.output
        return result.output

    def install(self, *words):
        return self.run("--yes", *words)

    @property
    def data(self):
        return parse_document(read_text(self.file), self.file)

    @property
    def servers(self):
        return self.data[self.client.root]

    @property
    def gateway(self):
        return in_common_form(self.servers[self.name])

    @property
    def moved_file(self):
        return Path(self.gateway["args"][-1])

    @property
    def moved(self):
        return read_entries(self.moved_file)

    def edit_moved(self, edit):
        data = json.loads(self.moved_file.read_text())
        edit(data["mcpServers"])
        self.moved_file.write_text(json.dumps(data))


@pytest.fixture
def desk():
    return Desk


@pytest.fixture(params=CLIENTS)
def each(request):
    return Desk(request.param)
