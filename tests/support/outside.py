"""What tests need from outside the project. A test skips, with the reason, where it is absent."""

import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def shared_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"needs ../shared/data/{name}")
    return path


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name} on PATH")


def npx(node=20):
    found = subprocess.run([program("node"), "--version"], capture_output=True, text=True).stdout.strip()
    if int(found.lstrip("v").partition(".")[0]) < node:
        pytest.skip(f"needs Node {node} or later, and this is {found}")
    return program("npx")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, seconds=60):
    """Give the condition's first true value, or fail at the deadline."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.02)
    return value


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
