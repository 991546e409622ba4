"""The board and the check that `evaluate.py` gives to `pegboard eval`."""

import json
import os
import re
import runpy
import sys
import time
from pathlib import Path

from pegboard import Board

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.weather import WeatherServices

SERVERS = {
    "filesystem": {"command": "npx", "args": ["-y", "@modelcontextprotocol/server-filesystem@2026.8.31", "."]},
    # GitPython 3.3 refuses a Git before 2.52.
    "git": {"command": "uvx", "args": ["--with", "gitpython==3.2.1", "mcp-server-git@2026.10.19"]},
    "memory": {"command": "npx", "args": ["-y", "@modelcontextprotocol/server-memory@2026.8.31"]},
}
QUOTED_FAILURE = re.compile(r"\n\n\S+\(.*\) failed:")
GIVING_UP = re.compile(
    r"^That needs |^No tool that is working|^I have no tool|\b(?:I (?:could not|couldn't|cannot|can't)|unable to) "
    r"(?:finish|find|get|give|tell|answer|determine|provide)"
)
weather = WeatherServices(delay=0.3)


def faults(line: dict) -> list[str]:
    """Why an answer is wrong. `expect` and `forbid` in the line's `rules` are patterns, in any letter case."""
    case = line["rules"]
    answer = re.sub(r"(?<=\d),(?=\d{3})", "", line["answer"])
    if case["kind"] != "failing tool":  # A failed call is quoted with its arguments, which are no answer.
        answer = QUOTED_FAILURE.split(answer)[0]
    found = [f"lacks {p!r}" for p in case.get("expect", []) if not re.search(p, answer, re.IGNORECASE)]
    found += [f"has {p!r}" for p in case.get("forbid", []) if re.search(p, answer, re.IGNORECASE)]
    if GIVING_UP.search(answer) and case["kind"] != "failing tool":
        found.append("gave up")  # Its excuse, or the results that it lists, may hold the expected text.
    failed = [call["is_error"] for call in line["tool_calls"]]
    if case["kind"] == "no tool" or case.get("no_call"):
        found += ["called a tool"] * bool(failed)
    elif case["kind"] == "failing tool":
        found += ["no call failed"] * (not any(failed))
    elif all(failed) and case.get("needs_tool", True):
        found.append("no call succeeded")
    if failed.count(False) < case.get("calls", 0):
        found.append("too few calls")
    if case.get("overlap") and not weather.overlapped(case["overlap"], since=time.monotonic() - line["seconds"]):
        found.append("the calls did not overlap")
    return found


def make_board(**options) -> Board:
    """The board in EVALUATION_BOARD: `servers`, `toolkits`, sets of `functions` from a `file`, tools to `remove`."""
    spec = json.loads(os.environ["EVALUATION_BOARD"])
    functions = runpy.run_path(spec["file"])["TOOLS"] if spec["file"] else {}
    os.environ.update(weather.__enter__().environment())  # It serves until the command ends.
    common = {"env": {"MEMORY_FILE_PATH": str(Path("memory.jsonl").resolve())}, "startup_timeout_seconds": 240}
    servers = {name: SERVERS[name] | common for name in spec.get("servers", [])}
    board = Board(servers, toolkits=spec.get("toolkits", []), **options)
    for function in (function for name in spec.get("functions", []) for function in functions[name]):
        board.add_tool(function, read_only=True)
    board.list_tools()
    for name in spec.get("remove", []):
        board.remove_tool(name)
    if errors := [status.error for status in board.status().values() if status.error]:
        sys.exit("\n".join(errors))
    return board
