"""What is timed. Each row gives a figure for every contender that can do its work."""

import json
import math
import random
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from peers.contenders import (
    AGENTS,
    ALL_SHOWN,
    BEST_AGENTS,
    CLIENTS,
    HERE,
    IN_OPENAI_AGENTS,
    IN_PYDANTIC_AI,
    KEPT,
    LANGCHAINS,
    OPENAI_AGENTS,
    PEGBOARD,
    PYDANTICS,
    SDK,
    UNNAMED,
    Contender,
    Failed,
    pegboard_command,
    plain_server,
    python_of,
)

SUBJECTS = ["math", "invoices", "tickets", "contacts", "recipes"]


class Row(NamedTuple):
    title: str
    unit: str
    target: float | None
    measure: Callable
    peers: Sequence[Contender]
    against: Sequence[Contender] = ()
    """Whom the ratio is taken against, where that is not the best of all peers."""
    ours: Contender = PEGBOARD


async def in_turn(stage, trials, rounds):
    """Each contender's median. They take turns, so that the machine's load falls on all alike.

    To keep a run short, a peer that has never come within half again of the best peer runs in every fourth round only.
    A peer's defaults may fail, as when a server is too slow for its timeout. Its best may not.
    """
    samples = defaultdict(list)
    for number in range(stage.rounds or rounds):
        least = {contender: min(seen) for contender, seen in samples.items() if seen and not contender.is_ours}
        slow = {each for each, figure in least.items() if figure > 1.5 * min(least.values())} if number % 4 else ()
        for contender in random.sample(list(trials), len(trials)):
            if contender not in slow:
                try:
                    samples[contender].append(await trials[contender]())
                except Failed as error:
                    if contender.best or contender.is_ours or contender == SDK:
                        raise Failed(str(error), contender) from None
                    print(f"{contender} failed, and this turn of its is left out: {error}", file=sys.stderr)
    return {contender: median(samples.get(contender) or [math.inf]) for contender in trials}


def sum_to_do(steps, *, names_tool=True):
    """A question that no cache has seen, and its answer."""
    start = random.randrange(1000, 1_000_000)
    question = f"Add 1 to {start}, {steps} times." if names_tool else f"What comes after {start}?"
    return question, f"The total is {start + steps}."


def check(got, expected):
    if got != expected:
        raise Failed(f"answered {got!r:.200}, not {expected!r:.200}")


def config_file(stage, count):
    python = str(python_of("sdk"))
    entries = {name: {"command": python, "args": [str(HERE / "sdk_server.py"), name]} for name in SUBJECTS}
    path = stage.folder / f"{count}-servers.json"
    path.write_text(json.dumps({"mcpServers": dict(list(entries.items())[:count])}))
    return path


async def run_program(stage, command, expected):
    """The seconds until a process printed what was expected, and until it ended."""
    began, printed = time.perf_counter(), None
    process = await stage.spawn(command)
    async for line in process.stdout:
        if printed is None and expected in line.decode():
            printed = time.perf_counter() - began
    if await process.wait() or (expected and printed is None):
        raise Failed(f"{Path(command[0]).name} did not print {expected!r} and exit with 0")
    return printed, time.perf_counter() - began


async def first_answer(stage, contenders, clock, *, servers):
    config = config_file(stage, servers)

    async def trial(contender):
        question, answer = sum_to_do(1, names_tool=contender != UNNAMED)
        session = ["--session", "benchmark"] if contender == KEPT else []
        ours = [pegboard_command(), "ask", "-m", "openai:scripted", *session, "--config"]
        command = ours if contender.is_ours else contender.command
        return (await run_program(stage, [*command, config, question], answer))[0]

    await stage.end_workers()
    try:
        for contender in contenders:  # Each library's files are read once, and Pegboard's catalog is stored.
            if contender.best or contender.is_ours:
                await trial(contender)
        return await in_turn(stage, {contender: partial(trial, contender) for contender in contenders}, rounds=3)
    finally:
        if KEPT in contenders:
            await run_program(stage, [pegboard_command(), "servers", "stop"], "")


async def command_line(stage, contenders, clock, *, command):
    arguments = {"help": ["--help"], "tools": ["tools", "--config", config_file(stage, 5)]}[command]

    async def trial(command, expected):
        return 1000 * (await run_program(stage, command, expected))[1]

    trials = {
        PEGBOARD: partial(trial, [pegboard_command(), *arguments], {"help": "Usage", "tools": "math__add"}[command]),
        SDK: partial(trial, [python_of("pegboard"), "-c", "import mcp"], ""),
    }
    await trials[PEGBOARD]()
    return await in_turn(stage, trials, rounds=7)


async def agent_step(stage, contenders, clock, *, steps=10, tools=2, runs=1, rounds=12, durable=False, **options):
    async def trial(worker):
        questions, answers = zip(*(sum_to_do(steps) for _ in range(runs)), strict=True)
        reply = await worker.run([[question] for question in questions], together=True)
        check(tuple(reply["answers"]), answers)
        return 1000 * reply[clock] / steps / runs

    async with AsyncExitStack() as stack:
        trials, servers = {}, {"math": plain_server("add", "multiply", "--filler", tools - 2)}
        for contender in contenders:
            own = {"database": str(stage.folder / f"{contender}.db")} if durable else {}
            own |= {"show_all": True} if contender == ALL_SHOWN else {}
            worker = await stack.enter_async_context(stage.session(contender, "agent", servers, **own, **options))
            await worker.run([[sum_to_do(2)[0]]])
            trials[contender] = partial(trial, worker)
        return await in_turn(stage, trials, rounds)


async def one_call(stage, contenders, clock, *, http):
    async def trial(worker, count):
        pairs = [(random.randrange(1000), random.randrange(1000)) for _ in range(count)]
        reply = await worker.run(pairs)
        check(reply["answers"], [str(a + b) for a, b in pairs])
        return 1000 * reply[clock] / count

    async with AsyncExitStack() as stack:
        server = await stack.enter_async_context(stage.http_server("add")) if http else plain_server("add")
        trials = {}
        for contender in contenders:
            worker = await stack.enter_async_context(stage.session(contender, "client", server))
            await trial(worker, 2)
            # About 50 ms of calls at a time. Some defaults make a new connection for each.
            trials[contender] = partial(trial, worker, 100 if await trial(worker, 5) < 10 else 3)
        # A turn's time swings by half with where its threads land, so a steady median takes many.
        return await in_turn(stage, trials, rounds=48)


async def memory(stage, contenders, clock):
    await stage.end_workers()
    figures = {}
    for contender in contenders:
        async with stage.session(contender, "agent", {"math": plain_server("add", "multiply")}) as worker:
            question, answer = sum_to_do(10)
            check((await worker.run([[question]]))["answers"], [answer])
            figures[contender] = psutil.Process(worker.process.pid).memory_info().rss / 2**20
    return figures


# Rows that have the same `measure` are taken together, so that the peers run once for all of them.
five_servers, one_server = partial(first_answer, servers=5), partial(first_answer, servers=1)
many_tools = partial(agent_step, tools=200, rounds=8)
many_steps = partial(agent_step, steps=50, rounds=4)
many_runs = partial(agent_step, runs=50, steps=5, rounds=3)


def over_responses(work, measure):
    return Row(f"A step over Responses, {work}", "ms", 0.6, partial(measure, responses=True), BEST_AGENTS)


ROWS = {
    "ask-5": Row("Start to answer, 5 servers, one needed", "s", 0.25, five_servers, AGENTS),
    "ask-unnamed": Row("The same, the question not naming its tool", "s", None, five_servers, AGENTS, ours=UNNAMED),
    "ask-1": Row("Start to answer, 1 server", "s", 0.5, one_server, AGENTS),
    "ask-kept": Row("The same, with the server kept", "s", 0.3, one_server, AGENTS, ours=KEPT),
    "memory": Row("Memory after a run, 2 tools", "MiB", 0.9, memory, AGENTS, LANGCHAINS),
    "tools-200": Row("A step, 200 tools", "ms", 0.2, many_tools, AGENTS),
    "shown-200": Row("A step, 200 tools, all shown", "ms", 0.5, many_tools, AGENTS, ours=ALL_SHOWN),
    "in-pydantic-ai": Row("A step in pydantic-ai, 200 tools", "ms", 0.35, many_tools, PYDANTICS, ours=IN_PYDANTIC_AI),
    "in-openai-agents": Row(
        "A step in openai-agents, 200 tools", "ms", 0.35, many_tools, OPENAI_AGENTS, ours=IN_OPENAI_AGENTS
    ),
    "search-200": Row(
        "A step, 200 tools, peers' search on", "ms", None, partial(many_tools, search=True), [*LANGCHAINS, *PYDANTICS]
    ),
    "steps-50": Row("A step, 2 tools, 50 steps", "ms", 0.35, many_steps, AGENTS),
    "steps-10": Row("A step, 2 tools, 10 steps", "ms", 0.5, agent_step, AGENTS),
    "runs-50": Row("A step, 50 runs at once", "ms", 0.5, many_runs, AGENTS),
    "durable": Row("A step, SQLite checkpointer", "ms", 0.75, partial(agent_step, durable=True), LANGCHAINS),
    "responses-200": over_responses("200 tools", many_tools),
    "responses-50": over_responses("50 steps", many_steps),
    "responses-10": over_responses("10 steps", agent_step),
    "responses-runs": over_responses("50 runs at once", many_runs),
    "stdio": Row("One call, stdio", "ms", 1.4, partial(one_call, http=False), CLIENTS, [SDK]),
    "http": Row("One call, HTTP", "ms", 1.25, partial(one_call, http=True), CLIENTS, [SDK]),
    "help": Row("`pegboard --help`, against `import mcp`", "ms", 0.25, partial(command_line, command="help"), [SDK]),
    "list": Row("`pegboard tools`, against `import mcp`", "ms", 0.75, partial(command_line, command="tools"), [SDK]),
}
