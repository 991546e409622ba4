"""Pegboard beside its peers, on the same scripted model and servers. Prints Markdown; exits 1 if a target is missed.

    python benchmarks/run.py [PART ...] [--cpu] [--rounds N] [--verbose]

With no part it runs every row, the faults and the search benchmark. uv installs each library once, in an environment of
its own in the user's cache folder. docs/benchmarks.md describes the method.
"""

import argparse
import asyncio
import compileall
import math
import os
import platform
import subprocess
import sys
import tempfile
import time
from itertools import groupby
from pathlib import Path

from peers import faults, model
from peers.contenders import AGENTS, CLIENTS, OURS, PEGBOARD, Failed, Stage
from peers.rows import ROWS

import pegboard

PARTS = [*ROWS, "faults", "search"]


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print("", *(f"| {' | '.join(map(str, line))} |" for line in lines), sep="\n", flush=True)


def rounded(figure):
    if math.isinf(figure):
        return "fails"
    return f"{figure:.{0 if figure >= 100 else 1 if figure >= 10 else 2}f}"


def compare(row, figures):
    rival = min(row.against or row.peers, key=figures.get)
    return rival, round(figures[row.ours] / figures[rival], 2)


def show_ratios(results):
    """Print the table of targets, and say whether all of them hold."""
    lines, holds = [], True
    for name, figures in results.items():
        row = ROWS[name]
        rival, ratio = compare(row, figures)
        missed = row.target is not None and ratio > row.target
        holds &= not missed
        ours, theirs = (f"{rounded(figures[each])} {row.unit}" for each in (row.ours, rival))
        target = f"{row.target or 'none'}{', **missed**' if missed else ''}"
        lines.append([row.title, f"`{name}`", ours, f"{theirs} ({rival})", f"**{ratio:.2f}**", target])
    table(["Work", "Part", "Pegboard", "Against", "Ratio", "Target"], lines)
    return holds


def show_figures(results):
    titles = list(dict.fromkeys(contender.title for contender in CLIENTS))
    lines = []
    for name, figures in results.items():
        row = ROWS[name]
        cells = [" / ".join(rounded(figures[each]) for each in row.peers if each.title == title) for title in titles]
        lines.append([f"`{name}`, {row.unit}", rounded(figures[row.ours]), *cells])
    table(["Default / best", PEGBOARD.title, *titles], lines)


async def show_faults(stage, verbose):
    contenders = [*OURS, *AGENTS]
    for contender in contenders:  # One at a time, so that a slow start is not taken for a hang.
        await faults.warm_up(stage, contender)
    found = dict(zip(contenders, await asyncio.gather(*(faults.verdicts(stage, c) for c in contenders)), strict=True))

    def word(problem):
        return "ok" if problem is None else "raises" if ": " in problem else problem

    def line(label, cell):
        return [label, *(" / ".join(cell(found[c]) for c in contenders if c.title == title) for title in titles)]

    titles = list(dict.fromkeys(contender.title for contender in contenders))
    lines = [line(title, lambda verdicts, title=title: word(verdicts[title])) for title in faults.FAULTS]
    total = line(f"**Of {len(lines)}**", lambda verdicts: str(list(verdicts.values()).count(None)))
    either = [
        sum(any(found[c][name] is None for c in contenders if c.title == title) for name in faults.FAULTS)
        for title in titles
    ]
    table(["Fault (default / best)", *titles], [*lines, total, ["**Under either setting**", *either]])
    for contender, verdicts in found.items() if verbose else ():
        print(*(f"{contender}: {title}: {why}" for title, why in verdicts.items() if why), sep="\n", file=sys.stderr)
    return not any(problem for contender in OURS for problem in found[contender].values())


async def run_rows(stage, names, clock):
    """The figures of each row that could be run. One that fails says why, and does not cost the others."""
    results = {}
    for measure, group in groupby(names, key=lambda name: ROWS[name].measure):
        rows, began = {name: ROWS[name] for name in group}, time.monotonic()
        contenders = dict.fromkeys(each for row in rows.values() for each in (row.ours, *row.peers))
        try:
            figures = await measure(stage, list(contenders), clock)
        except Failed as error:
            print(stage.log.read_text(errors="replace")[-3000:], file=sys.stderr)
            print(f"\n{', '.join(rows)} failed, with {error.contender}: {error}")
            continue
        for name, row in rows.items():
            results[name] = figures
            rival, ratio = compare(row, figures)
            print(f"{name}: {ratio:.2f} of {rival}; took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return results


async def measure(parts, folder, options):
    async with model.serving() as url:
        stage, names = Stage(folder, url, options.rounds), [part for part in ROWS if part in parts]
        try:
            results = await run_rows(stage, names, "cpu" if options.cpu else "wall")
            holds = len(results) == len(names)
            if results:
                holds &= show_ratios(results)
                show_figures(results)
            if "faults" in parts:
                holds &= await show_faults(stage, options.verbose)
            return holds
        finally:
            await stage.end_workers()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--cpu", action="store_true", help="time steps and calls by CPU, for a busy machine")
    parser.add_argument("--rounds", type=int, help="take this many rounds in every row, for a quick look")
    parser.add_argument("--verbose", action="store_true", help="say what each fault raised")
    options = parser.parse_args()
    if unknown := [part for part in options.parts if part not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}. Choose from {', '.join(PARTS)}")
    parts = options.parts or PARTS

    compileall.compile_dir(Path(pegboard.__file__).parent, quiet=1)  # As an installer does, and uv for the peers.
    print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}.")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        holds = asyncio.run(measure(parts, Path(folder), options))
    if "search" in parts:
        print(flush=True)
        holds &= subprocess.run([sys.executable, Path(__file__).with_name("search.py"), "recall"]).returncode == 0
    sys.exit(0 if holds else 1)


if __name__ == "__main__":
    main()
