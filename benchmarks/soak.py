"""Many calls over five servers that are killed at random: `python benchmarks/soak.py [--calls 20000]`.

It fails on an exception, a hang, a wrong answer, a write that ran twice or was acknowledged and lost, a process left
behind, or growth in memory, file handles or tasks.
"""

import argparse
import asyncio
import gc
import json
import os
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from pegboard import Board

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.servers import SDK_SERVER, Faulty

WORKERS = 8
CALLS_PER_KILL = 200
HANG_SECONDS = 90
MEMORY_SLACK_MIB = 5


class Soak:
    """Three servers on stdio (one of them on the SDK, at 2026-07-28), one on streamable HTTP and one on SSE."""

    def __init__(self, folder: Path, seed: int) -> None:
        self.random, self.counts, self.acknowledged = random.Random(seed), Counter(), set()
        self.faulty = {name: Faulty(folder / name) for name in ("one", "two", "http", "sse")}
        self.sdk_file = folder / "sdk-appended"
        self.sdk_file.touch()
        entries = {name: s.entry(name if name in ("http", "sse") else "stdio") for name, s in self.faulty.items()}
        self.board = Board(entries | {"sdk": SDK_SERVER})
        self.names = [*entries, "sdk"]
        self.restarting = asyncio.Lock()

    async def run(self, numbers: range) -> None:
        shared = iter(numbers)
        await asyncio.gather(*(self.work(shared) for _ in range(WORKERS)))

    async def work(self, numbers) -> None:
        for number in numbers:
            if number % 2000 == 0:
                print(f"{number} calls", file=sys.stderr)
            async with asyncio.timeout(HANG_SECONDS):
                if self.random.random() < 1 / CALLS_PER_KILL:
                    await self.kill(self.random.choice(self.names))
                await self.call(self.random.choice(self.names), str(number), writes=self.random.random() < 0.5)

    async def call(self, server: str, line: str, *, writes: bool) -> None:
        if writes:
            tool, arguments = "append", {"line": line} | ({"path": str(self.sdk_file)} if server == "sdk" else {})
        else:
            tool, arguments = ("pid", {}) if server == "sdk" else ("echo", {"text": line})
        result = await self.board.acall_tool(f"{server}__{tool}", arguments)
        if result.is_error:
            unknown = "outcome is unknown" in result.text
            self.counts["unknown outcomes" if unknown else "other error results"] += 1
            await asyncio.sleep(0.05)  # As a caller would; otherwise a server that is down uses up the calls.
            return
        self.counts["answered"] += 1
        assert tool != "echo" or result.content[0]["text"] == line, f"call {line} got another's answer"
        if writes:
            self.acknowledged.add(line)

    async def kill(self, name: str) -> None:
        self.counts["kills"] += 1
        if name in ("http", "sse"):
            async with self.restarting:
                await asyncio.to_thread(self.faulty[name].kill)
                await asyncio.to_thread(self.faulty[name].serve)
            return
        mark = SDK_SERVER["args"][0] if name == "sdk" else str(self.faulty[name].folder)
        for child in psutil.Process().children():
            with suppress(psutil.NoSuchProcess):
                if mark in child.cmdline():
                    child.kill()

    async def footprint(self) -> dict[str, float]:
        """Taken with every server up, so that two of them compare."""
        for name in self.names:
            while (await self.board.acall_tool(f"{name}__pid")).is_error:
                await asyncio.sleep(0.1)
        await asyncio.sleep(1)
        gc.collect()
        me = psutil.Process()
        return {"MiB": round(me.memory_info().rss / 2**20, 1), "handles": me.num_fds(), "tasks": count_tasks()}

    def finish(self) -> dict[str, int]:
        self.board.close()
        for server in self.faulty.values():
            server.stop()
        written = Counter(self.sdk_file.read_text().split())
        written.update(line for server in self.faulty.values() for line in server.lines("appended"))
        return {
            "writes run twice": sum(count > 1 for count in written.values()),
            "acknowledged writes lost": len(self.acknowledged - set(written)),
            "processes left": len(psutil.Process().children(recursive=True)),
        }


def count_tasks() -> int:
    return sum(isinstance(item, asyncio.Task) and not item.done() for item in gc.get_objects())


async def main(calls: int, seed: int, folder: Path) -> bool:
    soak, began = Soak(folder, seed), time.monotonic()
    try:
        await soak.run(range(calls // 4))
        early = await soak.footprint()
        await soak.run(range(calls // 4, calls))
        late = await soak.footprint()
    finally:
        faults = soak.finish()
    figures = {"calls": calls, "seconds": round(time.monotonic() - began), **soak.counts, **faults}
    print(json.dumps(figures | {"after a quarter": early, "at the end": late}, indent=2))
    slack = {"MiB": MEMORY_SLACK_MIB, "handles": 2, "tasks": 2}
    return not any(faults.values()) and all(late[key] <= early[key] + slack[key] for key in slack)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PEGBOARD_HOME"] = scratch
        sys.exit(not asyncio.run(main(options.calls, options.seed, Path(scratch))))
