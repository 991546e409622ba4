"""Real server processes for tests: `Faulty` misbehaves on request, and `SDK_SERVER` is the SDK's own kind."""

import json
import subprocess
import sys
from pathlib import Path

import psutil

from support.outside import free_port, listening, wait_until

HERE = Path(__file__).parent
SDK_SERVER = {"command": sys.executable, "args": [str(HERE / "sdk_server.py")]}


class Faulty:
    """One faulty_server.py: how it is to behave, and what it has recorded."""

    def __init__(self, folder, **mode):
        self.folder, self.process, self.port = folder, None, free_port()
        self.command = [sys.executable, "-S", "-E", str(HERE / "faulty_server.py"), str(folder)]
        folder.mkdir(parents=True, exist_ok=True)
        self.set(**mode)

    def set(self, **mode):
        (self.folder / "draft").write_text(json.dumps(mode))
        (self.folder / "draft").replace(self.folder / "mode.json")

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def touch(self, name):
        (self.folder / name).touch()

    @property
    def pids(self):
        return [int(line) for line in self.lines("starts")]

    def entry(self, transport="stdio", **keys):
        """An entry that reaches it. Any transport but stdio starts it now."""
        if transport == "stdio":
            return {"command": self.command[0], "args": self.command[1:], **keys}
        if self.process is None:
            self.serve()
        return {"url": f"http://127.0.0.1:{self.port}/{'mcp' if transport == 'http' else transport}", **keys}

    def serve(self):
        self.process = serve(self.command, self.port)

    def kill(self):
        """Kill the latest process, and wait until it is dead."""
        psutil.Process(pid := self.pids[-1]).kill()
        self.process.wait() if self.process else wait_until(lambda: not alive(pid))

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()


def serve(command, port):
    process = subprocess.Popen([*command, str(port)])
    wait_until(lambda: listening(port) or process.poll() is not None)
    return process


def alive(pid):
    try:
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False


def said(result):
    """What the tool itself answered, without any note after it."""
    assert not result.is_error, result.text
    return result.content[0]["text"]
