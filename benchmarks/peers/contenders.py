"""Who is measured, the environment of each, and the processes that run them."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tomllib
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import platformdirs
import psutil
from filelock import FileLock

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
ENVIRONMENTS = platformdirs.user_cache_path("pegboard-benchmarks")
SDKS = ["mcp==2.4.1", "openai==3.77.0"]
LANGCHAIN = ["langchain==1.7.1", "langchain-core==1.9.8", "langgraph==1.3.6", "langchain-openai==1.8.11"]
PACKAGES = {
    "pegboard": ["--editable", str(ROOT), "mcp==2.4.1"],  # A plain install, with none of the tools for working on it.
    "board_in": ["--editable", str(ROOT), *SDKS, "pydantic-ai-slim[openai]==2.85.0", "openai-agents==0.30.0"],
    "langchain": [*LANGCHAIN, *SDKS, "fastmcp==4.2.12", "langgraph-checkpoint-sqlite==3.2.0"],
    "adapters": [*LANGCHAIN, "langchain-mcp-adapters==0.3.2", "mcp==1.30.0", "openai==3.77.0"],
    "pydantic_ai": ["pydantic-ai-slim[openai,mcp]==2.85.0", "fastmcp-slim==4.2.12", *SDKS],
    "openai_agents": ["openai-agents==0.30.0", *SDKS],
    "fastmcp": ["fastmcp==4.2.12", "mcp==2.4.1"],
    "sdk": ["mcp==2.4.1"],
}
QUIET = {
    "DO_NOT_TRACK": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "FASTMCP_SHOW_SERVER_BANNER": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
}
# No key or endpoint of the user's reaches a contender, and Python keeps its bytecode as it does for anyone.
LEFT_OUT = ("OPENAI_", "LANGSMITH_", "LANGCHAIN_", "LOGFIRE_", "OTEL_", "PEGBOARD_", "PYTHON")


class Failed(Exception):
    """A contender raised, hung or gave a wrong answer."""

    def __init__(self, problem, contender=None):
        super().__init__(problem)
        self.contender = contender


@dataclass(frozen=True)
class Contender:
    library: str
    title: str = field(compare=False)
    best: bool = False
    variant: str = ""
    """What sets this apart from the library's usual settings, for a row of its own."""

    def __str__(self):
        if self.is_ours or self == SDK:
            return f"{self.title}, {self.variant}" if self.variant else self.title
        return f"{self.title}, {'best' if self.best else 'default'}"

    @property
    def is_ours(self):
        return self.library == "pegboard" or self.library.startswith("board_in")

    @property
    def command(self):
        python = python_of("board_in" if self.library.startswith("board_in") else self.library)
        return [python, HERE / "worker.py", f"with_{self.library}", "best" if self.best else "default"]


def both(library, title):
    return [Contender(library, title), Contender(library, title, best=True)]


PEGBOARD, SDK = Contender("pegboard", "Pegboard"), Contender("sdk", "Bare SDK")
KEPT, UNNAMED, ALL_SHOWN = (replace(PEGBOARD, variant=each) for each in ("kept", "tool not named", "all shown"))
IN_PYDANTIC_AI = Contender("board_in_pydantic_ai", "In pydantic-ai")
IN_OPENAI_AGENTS = Contender("board_in_openai_agents", "In openai-agents")
OURS = [PEGBOARD, IN_PYDANTIC_AI, IN_OPENAI_AGENTS, Contender("board_in_loop", "In a plain loop")]
LANGCHAINS, PYDANTICS = both("langchain", "LangChain"), both("pydantic_ai", "pydantic-ai")
OPENAI_AGENTS = both("openai_agents", "openai-agents")
AGENTS = [*LANGCHAINS, *both("adapters", "adapters"), *PYDANTICS, *OPENAI_AGENTS]
BEST_AGENTS = [contender for contender in AGENTS if contender.best]
CLIENTS = [*AGENTS, *both("fastmcp", "FastMCP"), SDK]


@cache
def python_of(library):
    """The interpreter of a library's environment, which is made on first use and then kept."""
    folder = ENVIRONMENTS / library
    python, stamp = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python"), folder / "installed.txt"
    wanted = "\n".join([sys.version, *PACKAGES[library]])
    if "--editable" in PACKAGES[library]:
        wanted += str(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    with FileLock(folder.with_suffix(".lock")):
        if not stamp.exists() or stamp.read_text() != wanted:
            uv = shutil.which("uv") or sys.exit("The peers are installed with uv. Run: pip install uv")
            print(f"Installing {library} in {folder}", file=sys.stderr)
            subprocess.run([uv, "venv", "-q", "--clear", "--python", sys.executable, folder], check=True)
            install = [uv, "pip", "install", "-q", "--compile-bytecode", "--python", python, *PACKAGES[library]]
            subprocess.run(install, check=True, cwd=folder)
            stamp.write_text(wanted)
    return python


def pegboard_command():
    return shutil.which("pegboard", path=python_of("pegboard").parent)


def plain_server(*arguments):
    return {"command": sys.executable, "args": ["-S", str(HERE / "plain_server.py"), *map(str, arguments)]}


class Stage:
    """Starts every process of a run, with the same environment, and ends those that it started."""

    def __init__(self, folder, model_url, rounds=None):
        self.folder, self.log, self._workers = folder, folder / "stderr.log", {}
        self.rounds = rounds
        """How many rounds every row takes, in place of its own number."""
        kept = {name: value for name, value in os.environ.items() if not name.startswith(LEFT_OUT)}
        model = {"OPENAI_BASE_URL": model_url, "OPENAI_API_KEY": "scripted-model-key", "NO_PROXY": "127.0.0.1"}
        self._environment = kept | QUIET | model | {"PEGBOARD_HOME": str(folder / "home")}

    async def spawn(self, command, stdin=subprocess.DEVNULL):
        with self.log.open("ab") as log:
            return await asyncio.create_subprocess_exec(
                *command, stdin=stdin, stdout=subprocess.PIPE, stderr=log, env=self._environment, cwd=self.folder
            )

    @asynccontextmanager
    async def http_server(self, *arguments):
        entry = plain_server("--http", *arguments)
        process = await self.spawn([entry["command"], *entry["args"]])
        try:
            yield {"url": (await process.stdout.readline()).decode().strip()}
        finally:
            await end(process)

    @asynccontextmanager
    async def session(self, contender, kind, servers, **options):
        """An agent or a client in the contender's worker, which is kept for the next session if it is still well."""
        worker = self._workers.get(contender)
        if worker is None or worker.process.returncode is not None:
            worker = self._workers[contender] = Worker(contender, await self.spawn(contender.command, subprocess.PIPE))
        worker.is_open = True
        try:
            await worker.send({"kind": kind, "servers": servers, **options}, patience=120)
            yield worker
        finally:
            if worker.is_open:
                with suppress(Failed):
                    await worker.send(None)

    async def end_workers(self):
        while self._workers:
            await end(self._workers.popitem()[1].process)


class Worker:
    def __init__(self, contender, process):
        self.contender, self.process, self.is_open = contender, process, False

    async def run(self, inputs, together=False, patience=120):
        return await self.send({"inputs": inputs, "together": together}, patience)

    async def send(self, request, patience=30):
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        try:
            reply = json.loads(await asyncio.wait_for(self.process.stdout.readline(), patience))
        except (TimeoutError, ValueError) as error:
            await end(self.process)
            reply = {"error": "hangs" if isinstance(error, TimeoutError) else "the process ended", "closed": True}
        if reply.get("closed"):
            self.is_open = False
        if "error" in reply:
            raise Failed(reply["error"], self.contender)
        return reply


async def end(process):
    if process.returncode is None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(process.pid)
            for each in [parent, *parent.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
    await process.wait()
