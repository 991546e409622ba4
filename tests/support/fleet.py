"""A real Temporal on loopback, and real workers."""

import os
import subprocess
import time
from contextlib import contextmanager

from support.outside import free_port, listening, program, wait_until
from support.providers import call
from support.terminal import COMMAND


@contextmanager
def temporal(*namespaces):
    """Give the server's process and its address."""
    port = free_port()
    command = [program("temporal"), "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
    command += [word for name in namespaces for word in ("--namespace", name)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            # It prints its address once its namespaces can be used.
            assert any(str(port) in line for line in server.stdout), "Temporal did not start"
            wait_until(lambda: listening(port))
            yield server, f"127.0.0.1:{port}"
        finally:
            server.kill()


class Workers:
    """`pegboard worker` processes, each with a log in `folder`."""

    def __init__(self, folder, env, *options):
        self._folder, self._env, self._options = folder, os.environ | env, [*map(str, options)]
        self._logs = {}

    def start(self, **env):
        path = self._folder / f"worker-{time.monotonic_ns()}.log"
        with path.open("w") as log:
            command = [*COMMAND, "worker", *self._options]
            process = subprocess.Popen(command, env=self._env | env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self._logs[process] = path
        return process

    def log(self, process):
        return self._logs[process].read_text()

    def wait_for(self, *processes):
        for process in processes:
            wait_until(lambda p=process: "Taking questions" in self.log(p) or p.poll() is not None, 240)
            assert process.poll() is None, self.log(process)
        return processes

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._logs:
            process.kill()
            process.wait()


def note_taker(body):
    """A model that writes its question down, and tries again when it cannot tell whether that worked."""
    last = body["messages"][-1]
    question = next(message["content"] for message in body["messages"][::-1] if message["role"] == "user")
    if last["role"] == "user" or "Outcome unknown" in last["content"]:
        return call("notes__append", line=question)
    return f"{question}: {last['content']}"
