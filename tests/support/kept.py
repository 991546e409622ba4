"""Looking at the background process, and at the servers that it keeps."""

import json
import os
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from support.outside import wait_until
from support.terminal import COMMAND, pegboard


def own_servers(**servers):
    """Write the user's own mcp.json."""
    Path(os.environ["PEGBOARD_HOME"], "mcp.json").write_text(json.dumps({"mcpServers": servers}))


def state(*options, **run):
    """What the `stateful_server` named `s` knows."""
    done = pegboard("call", "s__state", *options, **run)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def started(*words, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*COMMAND, *words], text=True, **pipes | options)


def background_processes():
    """The background processes of the current PEGBOARD_HOME."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            is_one = "pegboard.cli.background" in process.cmdline()
            if is_one and process.environ().get("PEGBOARD_HOME") == os.environ["PEGBOARD_HOME"]:
                found.append(process)
    return found


def all_processes():
    """The one background process, and everything under it."""
    [process] = background_processes()
    return [process, *process.children(recursive=True)]


def is_running(process):
    try:
        process = psutil.Process(process) if isinstance(process, int) else process
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_for_end(*processes):
    wait_until(lambda: not any(map(is_running, processes)))


def is_handed_over(*words, **run):
    """Run a call, and say whether it did without the libraries that a command usually loads."""
    command = [COMMAND[0], "-X", "importtime", *COMMAND[1:], "call", *words]
    done = subprocess.run(command, capture_output=True, text=True, **{"input": ""} | run)
    assert done.returncode == 0, done.stderr
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    return imported.isdisjoint({"typer", "rich", "asyncio", "mcp", "sqlalchemy", "pydantic"})
