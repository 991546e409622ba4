"""Drives one library, in that library's environment.

    python worker.py MODULE default|best              one JSON request a line, one reply a line
    python worker.py MODULE default|best FILE TEXT    answer one question with the servers in FILE, as a script would

MODULE has `agent(servers, best)`, which gives `ask(question)`, or `client(server, best)`, which gives
`add(a, b)`, or both. They are async context managers.
"""

import asyncio
import json
import sys
import time
from importlib import import_module
from pathlib import Path

LIBRARY, BEST = import_module(sys.argv[1]), sys.argv[2] == "best"


async def read():
    line = await asyncio.to_thread(sys.stdin.readline)
    return json.loads(line) if line else None


def reply(**fields):
    print(json.dumps(fields), flush=True)


def describe(error):
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return f"{type(error).__name__}: {error}"[:300]


async def timed(function, inputs, together):
    wall, cpu = time.perf_counter(), time.process_time()
    if together:
        answers = await asyncio.gather(*(function(*each) for each in inputs))
    else:
        answers = [await function(*each) for each in inputs]
    return {"answers": answers, "wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}


async def session(kind, servers, **options):
    """Open an agent or a client, and use it until `null` comes."""
    async with getattr(LIBRARY, kind)(servers, BEST, **options) as function:
        reply()
        while request := await read():
            try:
                reply(**await timed(function, **request))
            except Exception as error:
                reply(error=describe(error))


async def serve():
    while request := await read():
        # In a task of its own, since some libraries cancel their caller when a connection fails.
        [outcome] = await asyncio.gather(session(**request), return_exceptions=True)
        reply(**({"error": describe(outcome), "closed": True} if outcome else {}))


async def answer_once(config, question):
    async with LIBRARY.agent(json.loads(Path(config).read_text())["mcpServers"], BEST) as ask:
        print(await ask(question), flush=True)


if __name__ == "__main__":
    asyncio.run(answer_once(*sys.argv[3:]) if sys.argv[3:] else serve())
