"""Tool search beside LangChain's and FastMCP's: recall on three public sets, and the time of a warm search.

    python benchmarks/search.py [recall] [speed] [model] [--data FOLDER]

`model` measures what a model gets: how often a tool's name finds it first, and the size of 15 matches.

The data folder holds SET.tools.jsonl (server, name, description, inputSchema) and SET.queries.jsonl (query, and gold,
a list of "server/name") for MetaTool, BFCL and LiveMCPBench, and smithery.tools.jsonl from Toucan. Every search gets
the same tools, named `server__tool`. Pegboard's is `Board.search_tools`, over a real server. uv installs the peers.
The first run embeds some 4,600 tools, which takes a minute or two; set PEGBOARD_HOME to keep that work.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from itertools import count, islice
from pathlib import Path
from statistics import mean, median

from pegboard import Board
from pegboard.board.board import call_path_of
from pegboard.board.call import Call

HERE = Path(__file__).parent
PEERS = ["fastmcp==4.2.12", "langchain==1.7.1"]
QUIET = {"FASTMCP_CHECK_FOR_UPDATES": "off", "LANGSMITH_TRACING": "false", "OTEL_SDK_DISABLED": "true"}
PER_SERVER = 10_000  # A board takes no more from one.
# The set, how many hits count, and the recall to reach.
SETS = [("metatool", 5, 79), ("bfcl", 5, 91), ("livemcp", 10, 60)]


def read(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]


def wire(row, suffix=""):
    name = f"{row['server']}{suffix}__{row['name']}"
    return {"name": name, "description": row["description"] or "", "inputSchema": row["inputSchema"]}


class Peers:
    def __init__(self, process):
        self._process = process

    def ask(self, **request):
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline() or sys.exit("The peers' process ended."))

    def search(self, peer):
        return lambda query: self.ask(peer=peer, query=query)


@contextmanager
def start_peers():
    packages = [word for package in PEERS for word in ("--with", package)]
    command = ["uv", "run", "-q", "--no-project", "--isolated", *packages, "python", HERE / "search_peers.py"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=os.environ | QUIET) as process:
        yield Peers(process)


@contextmanager
def board_of(tools, limit=5, peers=None):
    """A board of these tools. The peers, if given, load the same."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tools.json")
        path.write_text(json.dumps(tools), encoding="utf-8")
        if peers:
            peers.ask(catalog=str(path), limit=limit)
        program = [str(HERE / "search_catalog.py"), str(path)]
        servers = {
            f"catalog{number or ''}": {
                "command": sys.executable,
                "args": [*program, str(start), str(start + PER_SERVER)],
            }
            for number, start in enumerate(range(0, len(tools), PER_SERVER))
        }
        with Board(servers) as board:
            if len(board.list_tools()) != len(tools):
                sys.exit(f"The board has {len(board.list_tools())} of {len(tools)} tools: {board.status()}")
            yield board


@contextmanager
def pegboard(tools, limit, peers=None):
    """Our search over these tools."""
    with board_of(tools, limit, peers) as board:

        def search(query):
            start = time.perf_counter()
            hits = board.search_tools(query, limit)
            return {"seconds": time.perf_counter() - start, "names": [tool.remote_name for tool in hits]}

        yield search


def recall(data, peers):
    print("| Recall, % | Queries | LangChain | FastMCP | Pegboard | Target |\n|---|---|---|---|---|---|")
    for name, limit, target in SETS:
        tools, queries = [wire(row) for row in read(data / f"{name}.tools.jsonl")], read(data / f"{name}.queries.jsonl")
        with pegboard(tools, limit, peers) as ours:
            searches = [peers.search("LangChain"), peers.search("FastMCP, ranking only"), ours]
            shares = [mean(found(search, query) for query in queries) for search in searches]
        cells = " | ".join(f"{100 * share:.1f}" for share in shares)
        print(f"| {name}, first {limit} of {len(tools)} | {len(queries)} | {cells} | {target} |", flush=True)


def found(search, query):
    names = search(query["query"])["names"]
    return mean(gold.replace("/", "__", 1) in names for gold in query["gold"])


def speed(data, peers):
    rows = read(data / "smithery.tools.jsonl") + read(data / "livemcp.tools.jsonl")
    rows = list({wire(row)["name"]: row for row in rows}.values())  # A few are listed twice.
    queries = [query["query"] for name, _, _ in SETS for query in read(data / f"{name}.queries.jsonl")[:20]]
    queries = list(dict.fromkeys(queries))  # No search sees one twice.

    with pegboard([wire(row) for row in rows], 5, peers) as ours:
        names = ("FastMCP", "FastMCP, ranking only", "LangChain")
        times = in_turn({"Pegboard": ours} | {name: peers.search(name) for name in names}, queries)
    print(f"\n| A warm search, {len(rows):,} tools | Median, ms | Pegboard's share (target 0.5) |\n|---|---|---|")
    for name, seconds in times.items():
        print(f"| {name} | {1000 * seconds:.1f} | {times['Pegboard'] / seconds:.2f} |", flush=True)

    # The same servers again under other names.
    copies = [*islice((wire(row, f"-{copy}") for copy in count() for row in rows), 40_000)]
    with pegboard(copies[:4_000], 5) as small, pegboard(copies, 5) as large:
        few, many = in_turn({"few": small, "many": large}, queries).values()
    print(f"\n4,000 tools: {1000 * few:.1f} ms. 40,000: {1000 * many:.1f} ms. {many / few:.1f} times (target 10).")


def model(data, peers):
    rows = read(data / "livemcp.tools.jsonl")
    with board_of([wire(row) for row in rows]) as board:
        sample = random.Random(0).sample(rows, 300)
        for form, name in [("with its prefix", lambda row: wire(row)["name"]), ("without", lambda row: row["name"])]:
            firsts = (board.search_tools(name(row))[0].remote_name for row in sample)
            right = sum(f"__{hit}".endswith(f"__{name(row)}") for row, hit in zip(sample, firsts, strict=True))
            print(f"A tool's name, {form}, finds it first: {right} of {len(sample)}")
        queries = [query["query"] for query in read(data / "livemcp.queries.jsonl")]
        calls = (Call("search_tools", {"query": query, "limit": 15}, origin="model") for query in queries)
        sizes = [len(call_path_of(board).run(call).text) for call in calls]
        print(f"15 matches take {median(sizes):,.0f} characters at the median, and {max(sizes):,} at most")


def in_turn(searches, queries):
    """Each search's median time. They take turns, so that the machine's load falls on all alike."""
    for search in searches.values():
        search("warm up")
    rounds = [[search(query)["seconds"] for search in searches.values()] for query in queries]
    return dict(zip(searches, map(median, zip(*rounds, strict=True)), strict=True))


def main():
    parts = {"recall": recall, "speed": speed, "model": model}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="recall|speed|model")
    parser.add_argument("--data", type=Path, default=HERE.parents[1] / "shared" / "data" / "tools")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"choose from recall, speed and model, not {', '.join(unknown)}")
    if not options.data.is_dir():
        parser.error(f"{options.data} is not a folder. Name the data's folder with --data.")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home, start_peers() as peers:
        os.environ.setdefault("PEGBOARD_HOME", home)
        for part in options.parts or parts:
            parts[part](options.data, peers)


if __name__ == "__main__":
    main()
