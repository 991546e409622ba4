"""How long `pegboard ui` takes to send its pages, with 1,000 stored runs and with many. Exits 1 if a target is missed.

python benchmarks/pages.py [--runs 100000] [--rounds 15] [--keep FOLDER]
"""

import argparse
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import httpx2
from traces import fill, in_turn, report

from pegboard.store import Store

# Older copies of the first thousand runs, under ids and threads of their own. Saving each in turn takes a minute.
COPIES = """
PRAGMA cache_size = -1000000; PRAGMA temp_store = MEMORY; PRAGMA synchronous = OFF;
BEGIN;
CREATE TEMP TABLE copies AS
    WITH RECURSIVE numbers(n) AS (SELECT 1 WHERE {copies} > 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < {copies})
    SELECT id AS old, lower(hex(randomblob(8))) AS new, n * 1000 AS age FROM numbers, pegboard_runs;
CREATE TEMP TABLE r AS SELECT pegboard_runs.*, new, age FROM copies JOIN pegboard_runs ON id = old;
CREATE TEMP TABLE s AS SELECT pegboard_spans.*, new, age FROM copies JOIN pegboard_spans ON run_id = old;
INSERT INTO pegboard_runs
    SELECT new, status, thread || '-' || age, user, model, trace_id, started - age, ended - age, changed - age, host,
        pid, seen, size, words, question, answer, error, "limit", waiting_for FROM r;
INSERT INTO pegboard_run_trigrams (run_id, trigrams)
    SELECT new, trigrams FROM copies JOIN pegboard_run_trigrams ON run_id = old;
INSERT INTO pegboard_spans
    SELECT new, id, parent_id, name, kind, status, started - age, ended - age, tool, provider, model, input_tokens,
        output_tokens, cached_tokens, cache_write_tokens, detail, cost FROM s;
INSERT INTO pegboard_threads (id, title, created, updated)
    SELECT thread, 'A question', min(started), max(ended) FROM pegboard_runs GROUP BY thread;
COMMIT;
"""


def stock(folder, count):
    """The ids of a store's runs, oldest first. A store that is there already is used again."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (path := folder / "runs.db").exists():
        with Store(path) as store:
            fill(store, 1000)
        with closing(sqlite3.connect(path)) as database:
            database.executescript(COPIES.format(copies=count // 1000 - 1))
    with closing(sqlite3.connect(path)) as database:
        ids = [id for (id,) in database.execute("SELECT id FROM pegboard_runs ORDER BY started")]
    assert len(ids) == count, f"{path} has {len(ids):,} runs. --runs takes whole thousands."
    return ids


@contextmanager
def served(folder, count):
    """A client of a real `pegboard ui` on such a store, and the ids of its runs."""
    ids = stock(folder, count)
    env = os.environ | {"PEGBOARD_HOME": str(folder), "PEGBOARD_DATABASE_URL": Store(folder / "runs.db").url}
    command = [sys.executable, "-m", "pegboard", "ui", "--port", "0", "--toolkit", "math"]
    start = time.perf_counter()
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            address = process.stdout.readline().strip()
            with httpx2.Client(base_url=address.partition("?")[0], trust_env=False, timeout=120) as client:
                client.headers["Authorization"] = f"Bearer {address.partition('token=')[2]}"
                client.get("/").raise_for_status()
                print(f"  from the command to its first page, {count:,} runs: {time.perf_counter() - start:.2f} s")
                yield client, ids
        finally:
            process.terminate()


def fetch(client, path, expected):
    response = client.get(path)
    assert response.status_code == 200 and expected in response.text, path


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the stores here, for the next time")
    options = parser.parse_args()
    cases = [
        ("the list", lambda _: "/", "Broadway", 2),
        ("a page from the middle", lambda ids: f"/?before={ids[len(ids) // 2]}", "Broadway", 2),
        ("failed runs", lambda _: "/?status=error", "Broadway", 2),
        ("a thread", lambda _: "/?thread=thread-7", "5 runs", 2),
        ("a search for a common word", lambda _: "/?search=broadway", "Broadway", 2),
        ("a run", lambda ids: f"/runs/{ids[len(ids) // 3]}", "get_precinct_info", 2),
        ("a search that finds nothing", lambda _: "/?search=zebra", "No run matches", 2),
        ("spend, of all runs", lambda _: "/spend", "gpt-4o", None),
        ("the tools, their figures kept", lambda _: "/tools", "math", None),
        ("a chat", lambda _: "/chat?thread=thread-7", "A question", None),
    ]
    print(f"Whole pages over HTTP, with 1,000 runs and with {options.runs:,}")
    held = True
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        counts = (1000, options.runs)
        sites = [stack.enter_context(served(Path(options.keep or folder, str(count)), count)) for count in counts]
        for name, path, expected, target in cases:
            works = [partial(fetch, client, path(ids), expected) for client, ids in sites]
            held &= report(name, *in_turn(works, options.rounds if target else 5), target)
    sys.exit(not held)


if __name__ == "__main__":
    main()
