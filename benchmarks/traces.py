"""What traces and checkpoints cost. Exits 1 if a target is missed.

python benchmarks/traces.py [reading] [tracing] [checkpoints] [--runs 100000] [--rounds 15]
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
import uuid
from functools import partial
from pathlib import Path

from pegboard.store import Store
from pegboard.store.trace_writer import TraceWriter

TOOLS = ["convert_address_to_point", "get_police_precinct", "get_precinct_info"]
DETAILS = {
    tool: json.dumps(
        {"attributes": {"gen_ai.tool.name": tool, "gen_ai.tool.call.result": "x" * 300}, "events": [], "error": None}
    )
    for tool in (None, *TOOLS)
}


def in_turn(works, rounds, clock=time.perf_counter):
    """The median seconds of each piece of work. They take turns, so that a busy machine slows them alike."""
    times = [[] for _ in works]
    for _ in range(rounds + 1):
        for work, taken in zip(works, times, strict=True):
            start = clock()
            work()
            taken.append(clock() - start)
    return [statistics.median(taken[1:]) for taken in times]


def report(name, base, ours, target=None):
    ratio = ours / base
    verdict = "" if target is None else f"  at most {target}: {'holds' if ratio <= target else 'MISSED'}"
    print(f"  {name:<34}{base * 1000:9.2f} ms {ours * 1000:9.2f} ms {ratio:7.2f}{verdict}")
    return target is None or ratio <= target


def fill(store, count):
    """Runs of five spans each, one a second until now, five to a thread. Gives their ids."""
    log, chance, now = TraceWriter(store.database, days=365, megabytes=10**6), random.Random(0), time.time()
    ids = [f"{chance.getrandbits(64):016x}" for _ in range(count)]
    for start in range(0, count, 2000):
        runs, spans = [], []
        for number, id in enumerate(ids[start : start + 2000], start):
            times = {"started": now - count + number, "ended": now - count + number + 0.5}
            status = "error" if number % 15 == 0 else "ok"
            run = {"id": id, "status": status, "thread": f"thread-{number // 5}", "user": None, "trace_id": id * 2}
            run |= {"model": "gpt-4o", "question": f"Which precinct has {number} Broadway?", "answer": "The first."}
            runs.append({**run, **times, "error": None})
            for place, (kind, tool) in enumerate([("run", None), ("model", None), *(("tool", t) for t in TOOLS)]):
                tokens = 500 + number % 997 if kind == "model" else None
                span = {"run_id": id, "id": str(place), "parent_id": "0" if place else None, "name": tool or kind}
                span |= {"kind": kind, "status": status, "tool": tool, "provider": "openai", "model": "gpt-4o"}
                span |= {"input_tokens": tokens, "output_tokens": tokens, "detail": DETAILS[tool]}
                span |= {"cached_tokens": None, "cache_write_tokens": None, "cost": tokens and tokens * 12.5e-6}
                span |= {"words": [tool]}
                spans.append(span | times)
        log.save(runs, spans)
    return ids


def reading(folder, options):
    print(f"Reading, with 1,000 runs and with {options.runs:,}")
    stores = [Store(folder / "few.db"), Store(folder / "many.db")]
    ids = [fill(store, count) for store, count in zip(stores, (1000, options.runs), strict=True)]
    now = time.time()
    cases = [
        ("the list", lambda traces, _: traces.list(), 50, 2),
        ("a page from the middle", lambda traces, ids: traces.list(before=ids[len(ids) // 2]), 50, 2),
        ("failed runs", lambda traces, _: traces.list(status="error"), 50, 2),
        ("a thread", lambda traces, _: traces.list(thread="thread-7"), 5, 2),
        ("a look for changes", lambda traces, _: traces.list(changed_after=now), 0, 2),
        ("a run, by the start of its id", lambda traces, ids: traces.get(random.choice(ids)[:12]).spans, 5, 2),
        ("a search for a common word", lambda traces, _: traces.list(search="broadway"), 50, 2),
        ("a search that finds nothing", lambda traces, _: traces.list(search="zebra"), 0, 2),
        ("a search for one old run", lambda traces, ids: traces.list(search=ids[0]), 1, None),
        ("a tool that was never called", lambda traces, _: traces.list(tool="zebra"), 0, 2),
        ("runs with a failed call", lambda traces, _: traces.list(failed_call=True), 50, None),
        ("spend, of all runs", lambda traces, _: traces.totals_by("day", "model", "user"), 3, None),
        ("each tool's use", lambda traces, _: traces.tool_use(), 3, None),
    ]
    held = True
    for name, read, expected, target in cases:
        works = [partial(read, store.traces, its) for store, its in zip(stores, ids, strict=True)]
        assert [len(work()) for work in works] == [expected] * 2, name
        held &= report(name, *in_turn(works, options.rounds if target else 3), target)
    for store in stores:
        store.close()
    return held


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def script(steps):
    from pegboard.testing import ScriptedModel, call, say

    return ScriptedModel([*(call("add", a=step, b=1) for step in range(steps)), say("Done.")])


def runs_of(make_agent, steps, rounds, after=lambda: None, **options):
    """Work that is one checked run each time. The agents are built beforehand."""
    agents = [make_agent(script(steps)) for _ in range(rounds + 1)]

    def work():
        config = {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": 1000}
        messages = agents.pop().invoke({"messages": "Count."}, config, **options)["messages"]
        after()
        assert [message.text for message in messages[-2:]] == [str(steps), "Done."]

    return work


def tracing(folder, options):
    from pegboard import Board, create_agent

    print("An agent step, without traces and with them: CPU time of all threads, up to the last write")
    boards = [Board(), Board(store=folder / "traced.db", trace=True)]
    for board in boards:
        board.add_tool(add, read_only=True)
    held = True
    for steps in (10, 50):
        works = [
            runs_of(partial(create_agent, board=board), steps, options.rounds, board.tracer.flush) for board in boards
        ]
        times = in_turn(works, options.rounds, time.process_time)
        held &= report(f"{steps} steps", *(each / steps for each in times), 1.15)
        assert boards[1].store.traces.list(limit=1)[0].tools == ["add"] * steps
    for board in boards:
        board.close()
    return held


def checkpoints(folder, options):
    from langchain.agents import create_agent
    from langgraph.checkpoint.sqlite import SqliteSaver

    from pegboard.store.checkpoints import checkpointer

    print("A step of LangChain's own agent, on SqliteSaver and on the store, each synced to disk")
    held = True
    with SqliteSaver.from_conn_string(str(folder / "theirs.db")) as theirs, Store(folder / "ours.db") as store:
        for steps in (3, 10, 50):
            makers = [partial(create_agent, tools=[add], checkpointer=each) for each in (theirs, checkpointer(store))]
            works = [runs_of(make, steps, options.rounds, durability="sync") for make in makers]
            held &= report(f"{steps} steps", *(each / steps for each in in_turn(works, options.rounds)), 1.0)
    return held


def main():
    parts = {part.__name__: part for part in (reading, tracing, checkpoints)}
    parser = argparse.ArgumentParser(description="What traces and checkpoints cost.")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        held = [parts[name](Path(folder), options) for name in options.parts or parts]
    sys.exit(not all(held))


if __name__ == "__main__":
    main()
