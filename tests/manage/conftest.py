import os

import pytest
from typer.testing import CliRunner

from pegboard.cli.app import app
from pegboard.install import rules


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A project in a scratch home, so that no test meets a real client's files."""
    (project := tmp_path / "user" / "project").mkdir(parents=True)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(project.parent))
    for name in ("XDG_CONFIG_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR", "GEMINI_CLI_HOME", "APPDATA"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(rules, "system_folder", lambda _, name: tmp_path / "system" / name)
    monkeypatch.chdir(project)
    yield project
    os.environ.pop("PEGBOARD_WORKSPACE", None)


@pytest.fixture
def own(home):
    return home / "mcp.json"


@pytest.fixture
def run():
    """Run a command in this process, which is quicker, and return what it printed. A `PegboardError` is raised."""

    def run(*words, status=0):
        result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run
