"""How a fleet scales and what a run costs it, and whether a batch's memory grows with its file.

    python benchmarks/fleet.py scaling [--runs 40] [--concurrency 2] [--rounds 2]
    python benchmarks/fleet.py memory [--lines 100000] [--asked 5000]

Temporal, Postgres, the workers and their MCP servers are real, and all on this machine. The model is a stand-in.
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from pegboard.workers import Queue
from support.databases import Postgres
from support.fleet import Workers, note_taker, temporal
from support.notes_server import entry
from support.providers import Provider
from support.terminal import COMMAND

REQUEST_SECONDS = 0.2


def slow_model(body):
    time.sleep(REQUEST_SECONDS)
    return note_taker(body)


def cpu_seconds(pid, *, children=False):
    root, total = psutil.Process(pid), 0.0
    for process in [root, *(root.children() if children else [])]:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[: 4 if children else 2])
    return total


async def answer_all(queue, runs):
    started = time.perf_counter()
    outcomes = await asyncio.gather(*(queue.ask(f"q{number}") for number in range(runs)))
    assert [outcome.answer for outcome in outcomes] == [f"q{number}: Saved." for number in range(runs)]
    return time.perf_counter() - started


def scaling(options, folder):
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": {"notes": entry(folder / "notes.txt")}}))
    with (
        temporal("one", "two") as (server, address),
        Postgres() as postgres,
        Provider(default=slow_model) as provider,
        asyncio.Runner() as runner,
    ):
        url = postgres.new_database()
        env = provider.env | {"TEMPORAL_ADDRESS": address, "PEGBOARD_DATABASE_URL": url}
        words = ["-m", "openai:test", "--config", folder / "mcp.json", "--yes", "-j", options.concurrency]
        with Workers(folder, env, *words) as workers, psycopg.connect(url, autocommit=True) as database:
            _, *pair = workers.wait_for(*(workers.start(TEMPORAL_NAMESPACE=name) for name in ("one", "two", "two")))
            queues = [runner.run(Queue.connect(address, namespace=name)) for name in ("one", "two")]
            for queue in queues:
                runner.run(answer_all(queue, 4 * options.concurrency))

            def ask(query):
                return int(database.execute(query).fetchone()[0])

            def meters():
                return {
                    "worker CPU, ms": 1000 * sum(cpu_seconds(worker.pid) for worker in pair),
                    "Temporal CPU, ms": 1000 * cpu_seconds(server.pid),
                    "Postgres CPU, ms": 1000 * cpu_seconds(postgres._process.pid, children=True),
                    "Postgres commits that write": ask("SELECT pg_snapshot_xmax(pg_current_snapshot())::text"),
                    "Postgres growth, KB": ask("SELECT pg_database_size(current_database())") / 1000,
                }

            ratios, costs = [], dict.fromkeys(meters(), 0.0)
            for _ in range(options.rounds):
                one = runner.run(answer_all(queues[0], options.runs))
                before = meters()
                two = runner.run(answer_all(queues[1], options.runs))
                for name, value in meters().items():
                    costs[name] += (value - before[name]) / options.runs / options.rounds
                ratios.append(one / two)
                print(f"{options.runs} runs: one worker {one:.2f} s, two workers {two:.2f} s, {one / two:.2f} times")
            connections = ask("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pegboard'") / 3
            megabytes = psutil.Process(pair[0].pid).memory_info().rss / 1e6

    print(
        f"\nTwo workers are {statistics.median(ratios):.2f} times as fast as one, at {options.concurrency} runs each."
    )
    print("A run (two model requests and a write) costs:")
    for name, value in costs.items():
        print(f"  {name:30}{value:8.1f}")
    print(f"A worker holds {megabytes:.0f} MB and {connections:.1f} connections to Postgres.")


def peak_megabytes(folder, lines, asked, env):
    """Of the real command, on a file of which all but the last `asked` lines have their answers."""
    questions, answers = folder / f"{lines}.txt", folder / f"{lines}.jsonl"
    with questions.open("w") as asking, answers.open("w") as answered:
        for id in range(1, lines + 1):
            print(question := f"What do you know of item {id}? {'Say it all. ' * 20}".strip(), file=asking)
            if id <= lines - asked:
                print(json.dumps({"id": id, "question": question, "answer": "Nothing. " * 50}), file=answered)
    command = [*COMMAND, "batch", questions, "-o", answers, "-m", "openai:test", "--toolkit", "math"]
    _, status, usage = os.wait4(subprocess.Popen(command, env=os.environ | env).pid, 0)
    with answers.open() as file:
        assert status == 0 and sum(1 for _ in file) == lines
    return usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3), usage.ru_utime + usage.ru_stime


def memory(options, folder):
    with Provider() as provider:
        for lines, asked in [(1000, min(options.asked, 1000)), (options.lines, min(options.asked, options.lines))]:
            peak, seconds = peak_megabytes(folder, lines, asked, provider.env)
            print(f"{lines:,} lines, {asked:,} of them asked now: {peak:.0f} MB at most, {seconds:.0f} s of CPU")
            provider.requests.clear()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", nargs="?", choices=["scaling", "memory"], default="scaling")
    for name, default in {"runs": 40, "concurrency": 2, "rounds": 2, "lines": 100_000, "asked": 5000}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith(("PEGBOARD_", "TEMPORAL_", "OTEL_", "LANGSMITH_"))]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PEGBOARD_HOME"] = folder
        {"scaling": scaling, "memory": memory}[options.what](options, Path(folder))


if __name__ == "__main__":
    main()
