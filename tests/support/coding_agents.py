"""The real Codex, Gemini CLI and opencode, run headless in a scratch home against a scripted model on loopback."""

import fcntl
import json
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import tomlkit

from support.outside import npx, program
from support.providers import KEY, Provider, Turn, say

PACKAGES = ["@openai/codex@0.177.4", "@google/gemini-cli@0.72.0", "opencode-ai@1.19.5"]
CLOSED = "http://127.0.0.1:9"
NOTEBOOK = Path(__file__).with_name("notebook_server.py")


def install_agents():
    """Give the folder of the three programs. They take 900 MB, so they are installed once for a user and kept."""
    npx(node=22)
    versions = "-".join(package.rpartition("@")[2] for package in PACKAGES)
    folder = Path(tempfile.gettempdir(), f"pegboard-coding-agents-{os.getuid()}-{versions}")
    folder.mkdir(mode=0o700, exist_ok=True)
    assert folder.stat().st_uid == os.getuid(), f"{folder} is another user's"
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            options = ["--prefix", folder, "--no-audit", "--no-fund", "--no-update-notifier", "--ignore-scripts"]
            subprocess.run([program("npm"), "install", *options, *PACKAGES], check=True)
            # The one install script that is needed: it picks opencode's binary for this machine.
            with tempfile.TemporaryDirectory() as home:
                script = folder / "node_modules/opencode-ai/postinstall.mjs"
                subprocess.run([program("node"), script], env=isolated(Path(home)), check=True)
            (folder / "complete").touch()
    return folder / "node_modules/.bin"


def isolated(home):
    """An environment with nothing of the user's in it, whose proxies refuse whatever is not for loopback."""
    proxies = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"), CLOSED) | {"NO_PROXY": "127.0.0.1,localhost"}
    return {
        "HOME": str(home),
        "PATH": os.pathsep.join([str(Path(program("node")).parent), os.defpath]),
        "DO_NOT_TRACK": "1",
        "HF_HUB_OFFLINE": "1",
        "npm_config_registry": CLOSED,
        "npm_config_offline": "true",
        **proxies,
        **{name.lower(): value for name, value in proxies.items()},
    }


def notebook(log, name, more_tools=0):
    return {"command": sys.executable, "args": ["-S", str(NOTEBOOK), name, str(log), str(more_tools)]}


class Run(NamedTuple):
    calls: list
    """What reached a server, as `server.tool`."""
    seen: str
    """The model's last request, which holds every result."""
    offered: set
    """The names of the tools that the model was shown."""


class Agent:
    """One coding agent with a home and a project of its own. Subclasses know its settings and its model's format."""

    name = file = root = None

    def __init__(self, programs, folder):
        self.program, self.home, self.log = programs / self.name, folder / "user", folder / "calls.log"
        self.project, self.settings = self.home / "project", self.home / self.file
        for path in (self.project, self.settings.parent, self.home / "tmp"):
            path.mkdir(parents=True, exist_ok=True)
        subprocess.run([program("git"), "init", "--quiet"], cwd=self.project, check=True)
        self.model = Provider(default=self._next_turn)
        self.env = isolated(self.home) | {"TMPDIR": str(self.home / "tmp")} | self.variables()

    def notebook(self, name, *, more_tools=0):
        return notebook(self.log, name, more_tools)

    def configure(self, servers, **settings):
        data = self.quiet_settings() | settings | {self.root: servers}
        self.settings.write_text(tomlkit.dumps(data) if self.file.endswith(".toml") else json.dumps(data, indent=2))

    def install(self, *words):
        return self._execute(sys.executable, "-m", "pegboard", "install", self.name, "--yes", *words)

    def run(self, *wanted):
        """Have the model try each `server.tool` in turn, by whatever way it is offered."""
        self._wanted, self._offered, self._seen = list(wanted), set(), ""
        self.log.write_text("")
        output = self._execute(self.program, *self.arguments())
        assert self._seen and not self._wanted, output
        return Run(self.log.read_text().split(), self._seen, self._offered)

    def _execute(self, *command):
        with tempfile.TemporaryFile("w+") as output:
            process = subprocess.Popen(
                command, cwd=self.project, env=self.env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
            try:
                process.wait(600)
            finally:
                process.kill()
                self._end_descendants()
                output.seek(0)
                print(text := output.read())
        assert process.wait() == 0, text
        return text

    def _end_descendants(self):
        """The agents leave their servers behind, in other process groups. Only those have this scratch home."""
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("HOME") == str(self.home):
                    process.kill()

    def _next_turn(self, body):
        if not (names := self.tools_in(body)):
            return say("A title")
        self._offered |= names
        self._seen = json.dumps(body)
        while self._wanted:
            server, tool = self._wanted.pop(0).split(".")
            generic = "call_read_tool" if tool == "read" else "call_tool"
            ways = [
                (self.tool_name(server, tool), {}),
                *((self.tool_name(gateway, f"{server}__{tool}"), {}) for gateway in ("pegboard", "pegboard-team")),
                (self.tool_name("pegboard", generic), {"name": f"{server}__{tool}", "arguments": {}}),
            ]
            if found := next((way for way in ways if way[0] in names), None):
                return self.turn(*found)
        return say("Done.")

    def turn(self, name, arguments):
        return Turn(calls=((name, arguments),))


class Codex(Agent):
    name, file, root = "codex", ".codex/config.toml", "mcp_servers"

    def notebook(self, name, **options):
        # On a busy machine, even this server may miss the second that Codex gives an optional one.
        waiting = {"required": True, "startup_timeout_sec": 180}
        # Codex passes on only the variables that are named, and the gateway must have the closed proxies too.
        passed = [variable for variable in self.env if variable.upper().endswith(("_PROXY", "_OFFLINE"))]
        return super().notebook(name, **options) | waiting | {"env_vars": passed}

    def variables(self):
        return {"SCRIPTED_KEY": KEY}

    def quiet_settings(self):
        provider = {"name": "Scripted", "base_url": f"{self.model.url}/v1", "env_key": "SCRIPTED_KEY"}
        return {
            "model": "scripted",
            "model_provider": "scripted",
            "check_for_update_on_startup": False,
            "model_providers": {"scripted": provider | {"wire_api": "responses"}},
            "analytics": {"enabled": False},
            "feedback": {"enabled": False},
            "features": {"plugins": False, "apps": False},
        }

    def arguments(self):
        return ["exec", "Go"]

    def tool_name(self, server, tool):
        return f"mcp__{server.replace('-', '_')}/{tool}"

    def tools_in(self, body):
        groups = body.get("tools", [])
        return {
            f"{group.get('name')}/{tool['name']}" for group in groups for tool in group.get("tools", [{"name": ""}])
        }

    def turn(self, name, arguments):
        namespace, name = name.split("/")
        item = {"type": "function_call", "call_id": f"call_{len(self.model.requests)}", "namespace": namespace}
        item |= {"name": name, "arguments": json.dumps(arguments)}
        done = {"type": "response.completed", "response": {"id": "resp"}}
        return Turn(raw=[{"type": "response.output_item.done", "item": item}, done])


class Gemini(Agent):
    name, file, root = "gemini", ".gemini/settings.json", "mcpServers"

    def variables(self):
        model = {"GOOGLE_GEMINI_BASE_URL": self.model.url, "GEMINI_API_KEY": KEY}
        return model | {"GEMINI_CLI_TRUST_WORKSPACE": "true", "GEMINI_CLI_NO_RELAUNCH": "true"}

    def quiet_settings(self):
        return {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
        }

    def arguments(self):
        return ["-m", "gemini-2.5-flash", "-p", "Go"]

    def tool_name(self, server, tool):
        return f"mcp_{server}_{tool}"

    def tools_in(self, body):
        return {tool["name"] for group in body.get("tools", []) for tool in group.get("functionDeclarations", [])}


class Opencode(Agent):
    name, file, root = "opencode", ".config/opencode/opencode.json", "mcp"

    def notebook(self, name, **options):
        entry = super().notebook(name, **options)
        return {"type": "local", "command": [entry["command"], *entry["args"]], "timeout": 180_000}

    def variables(self):
        features = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE", "SHARE")
        return {f"OPENCODE_DISABLE_{feature}": "true" for feature in features}

    def quiet_settings(self):
        provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{self.model.url}/v1", "apiKey": KEY}}
        return {
            "$schema": "https://opencode.ai/config.json",
            "model": "scripted/model",
            "provider": {"scripted": provider | {"models": {"model": {"tool_call": True}}}},
            "snapshot": False,
        }

    def arguments(self):
        return ["run", "--title", "Test", "Go"]

    def tool_name(self, server, tool):
        return f"{server}_{tool}"

    def tools_in(self, body):
        return {tool["function"]["name"] for tool in body.get("tools", [])}
