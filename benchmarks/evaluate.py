"""Ask a model varied questions through a real board, and count the right answers.

    python benchmarks/evaluate.py [-m MODEL] [--questions FILE] [--only 1-10,14] [--nyc DIR]

Weather comes from the tests' stand-in, so that the right figures are known. Files are real, and are read through the
reference servers, which need Node, uv and git. The exit status is 1 under 90%.
"""

import argparse
import asyncio
import os
import re
import runpy
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import Counter
from contextlib import ExitStack, chdir
from pathlib import Path
from uuid import uuid4

from langgraph.checkpoint.memory import InMemorySaver

from pegboard import Board, PegboardError, create_agent, toolkits
from pegboard.agent.events import CallFinished, Outcome, Reasoning
from pegboard.agent.graph import Agent
from pegboard.agent.models import load_model
from pegboard.agent.turns import stream_turn
from pegboard.toolkits import nyc

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "tests"))

from support.weather import WeatherServices  # noqa: E402

SERVERS = {
    "filesystem": {"command": "npx", "args": ["-y", "@modelcontextprotocol/server-filesystem@2026.8.31", "."]},
    "git": {"command": "uvx", "args": ["mcp-server-git@2026.10.19"]},
    "memory": {"command": "npx", "args": ["-y", "@modelcontextprotocol/server-memory@2026.8.31"]},
}
BOARDS = {
    "default": {"toolkits": toolkits.DEFAULT},
    "files": {"toolkits": toolkits.DEFAULT, "servers": ["filesystem"]},
}
PASS_MARK = 0.9
QUOTED_FAILURE = re.compile(r"\n\n\S+\(.*\) failed:")
GIVING_UP = re.compile(
    r"^That needs |^No tool that is working|^I have no tool|\b(?:I (?:could not|couldn't|cannot|can't)|unable to) "
    r"(?:finish|find|get|give|tell|answer|determine|provide)"
)


def faults(case: dict, outcome: Outcome, weather: WeatherServices) -> list[str]:
    """Why an answer is wrong. A case's `expect` and `forbid` are patterns, in which case does not matter."""
    answer = re.sub(r"(?<=\d),(?=\d{3})", "", outcome.answer)
    if case["kind"] != "failing tool":  # A failed call is quoted with its arguments, which are no answer.
        answer = QUOTED_FAILURE.split(answer)[0]
    found = [f"lacks {p!r}" for p in case.get("expect", []) if not re.search(p, answer, re.IGNORECASE)]
    found += [f"has {p!r}" for p in case.get("forbid", []) if re.search(p, answer, re.IGNORECASE)]
    if GIVING_UP.search(answer) and case["kind"] != "failing tool":
        found.append("gave up")  # Its excuse, or the results that it lists, may hold the expected text.
    failed = [call["is_error"] for call in outcome.tool_calls]
    if case["kind"] == "no tool" or case.get("no_call"):
        found += ["called a tool"] * bool(failed)
    elif case["kind"] == "failing tool":
        found += ["no call failed"] * (not any(failed))
    elif all(failed) and case.get("needs_tool", True):
        found.append("no call succeeded")
    if failed.count(False) < case.get("calls", 0):
        found.append("too few calls")
    if case.get("overlap") and not weather.overlapped(case["overlap"]):
        found.append("the calls did not overlap")
    return found


def make_board(spec: dict, functions: dict[str, list]) -> Board:
    """A board as a question file describes it: `servers`, `toolkits`, sets of `functions`, and tools to `remove`."""
    common = {"env": {"MEMORY_FILE_PATH": str(Path("memory.jsonl").resolve())}, "startup_timeout_seconds": 240}
    servers = {name: SERVERS[name] | common for name in spec.get("servers", [])}
    board = Board(servers, toolkits=spec.get("toolkits", []))
    for function in (function for name in spec.get("functions", []) for function in functions[name]):
        board.add_tool(function, read_only=True)
    board.list_tools()
    for name in spec.get("remove", []):
        board.remove_tool(name)
    if errors := [status.error for status in board.status().values() if status.error]:
        sys.exit("\n".join(errors))
    return board


async def ask(agent: Agent, questions: list[str], *, verbose: bool) -> Outcome:
    thread = uuid4().hex
    for question in questions:
        async for event in stream_turn(agent, question, thread=thread, stream=False):
            if verbose and isinstance(event, Reasoning | CallFinished):
                print(f"      {'·' if isinstance(event, Reasoning) else '←'} {event.text[:200]!r}", flush=True)
    return event


async def evaluate(
    model_name: str, cases: dict[int, dict], boards: dict[str, Board], weather: WeatherServices, *, verbose: bool
) -> dict[int, bool]:
    model = load_model(model_name)
    agents = {name: create_agent(model, b, checkpointer=InMemorySaver(), pause=False) for name, b in boards.items()}
    right = {}
    for number, case in cases.items():
        began = time.perf_counter()
        weather.requests.clear()
        try:
            outcome = await ask(agents[case.get("board", "default")], case["ask"], verbose=verbose)
            wrong = faults(case, outcome, weather)
        except PegboardError as error:
            outcome, wrong = Outcome("", "", ""), [str(error)]
        right[number] = not wrong
        calls = ", ".join(f"{call['name']}({call['arguments']})" for call in outcome.tool_calls)
        verdict = f"WRONG ({'; '.join(wrong)})" if wrong else "right"
        print(f"{number}. {verdict}, {time.perf_counter() - began:.0f} s: {' / '.join(case['ask'])}")
        print(f"    {calls or 'no calls'}\n    {outcome.answer[:400]!r}", flush=True)
    return right


def fill(folder: Path, suite: dict) -> None:
    """Make a question file's `commit`s, and write its `files`."""

    def write(files: dict[str, str]) -> None:
        for name, text in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")

    for commit in suite.get("commit", []):
        write(commit["files"])
        author = ["-c", f"user.name={commit['author']}", "-c", "user.email=dev@example.test"]
        for command in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", commit["message"]]):
            subprocess.run(["git", *command], cwd=folder, check=True)
    write(suite["files"])


def numbers(text: str) -> set[int]:
    ranges = (part.split("-") for part in text.split(","))
    return {number for ends in ranges for number in range(int(ends[0]), int(ends[-1]) + 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-m", "--model", default="local")
    parser.add_argument("--questions", type=Path, default=HERE / "questions" / "test.toml")
    parser.add_argument("--only", type=numbers, help="the numbers of the questions to ask")
    parser.add_argument("--nyc", type=Path, help="the files for `pegboard nyc update --from`; else they are downloaded")
    parser.add_argument("--home", type=Path, help="a PEGBOARD_HOME to keep between runs; else a temporary one")
    parser.add_argument("-v", "--verbose", action="store_true", help="show each thought and result")
    options = parser.parse_args()
    suite = tomllib.loads(options.questions.read_text(encoding="utf-8"))
    cases = {n: case for n, case in enumerate(suite["case"], 1) if not options.only or n in options.only}
    functions = runpy.run_path(options.questions.with_name(suite["tools"]))["TOOLS"] if "tools" in suite else {}
    specs = BOARDS | suite.get("boards", {})
    model = (
        f"local:{Path(options.model[6:]).expanduser().resolve()}" if options.model[:6] == "local:" else options.model
    )

    with tempfile.TemporaryDirectory() as scratch, WeatherServices(delay=0.3) as weather:
        home = (options.home or Path(scratch, "home")).resolve()
        os.environ.update(weather.environment(), PEGBOARD_HOME=str(home))
        # Addresses are judged on the loaded lots alone, so that the score does not depend on a live geocoder.
        os.environ.update(dict.fromkeys(["PEGBOARD_GEOSEARCH_URL", "PEGBOARD_GOOGLE_MAPS_URL"], "http://127.0.0.1:9"))
        if any(case.get("city_data") for case in cases.values()) and not (home / "nyc.zip").exists():
            nyc.update(options.nyc)
        (folder := Path(scratch, "project")).mkdir()
        fill(folder, suite)
        with chdir(folder), ExitStack() as stack:
            names = {case.get("board", "default") for case in cases.values()}
            boards = {name: stack.enter_context(make_board(specs[name], functions)) for name in names}
            right = asyncio.run(evaluate(model, cases, boards, weather, verbose=options.verbose))

    for kind, asked in Counter(case["kind"] for case in cases.values()).items():
        print(f"{kind}: {sum(right[n] for n, case in cases.items() if case['kind'] == kind)} of {asked}")
    score = sum(right.values()) / len(right)
    print(f"{options.model}: {sum(right.values())} of {len(right)} ({score:.0%})")
    sys.exit(score < PASS_MARK)


if __name__ == "__main__":
    main()
