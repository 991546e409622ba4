"""Play seeded histories of users, processes and faults, and check the promises after each.

    python benchmarks/simulate.py [--histories 2000] [--seed 1] [--route NAME]... [--promise NAME] [--no-shrink]

A failure is shrunk, and printed as the moves that lead to it. It needs Postgres. tests/simulation has the parts.
"""

import argparse
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from simulation import promises
from simulation.moves import machine
from simulation.routes import ROUTES
from simulation.world import World
from support.databases import Postgres


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--histories", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--route", action="append", choices=ROUTES)
    names = [each.__name__ for each in promises.ON_EVERY_ROUTE + promises.BEHIND_A_GUARD]
    parser.add_argument("--promise", choices=names, help="check only this one")
    parser.add_argument("--no-shrink", action="store_true")
    options = parser.parse_args()

    chosen = settings(
        max_examples=options.histories,
        stateful_step_count=12,
        phases=[Phase.generate] if options.no_shrink else [Phase.generate, Phase.shrink],
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=HealthCheck,
    )
    tally, started = Counter(), time.monotonic()
    with (
        tempfile.TemporaryDirectory() as folder,
        Postgres() as postgres,
        closing(World(Path(folder), postgres.new_database())) as world,
    ):
        moves = machine(world, options.route or list(ROUTES), options.promise, tally)
        try:
            run_state_machine_as_test(seed(options.seed)(moves), settings=chosen)
        finally:
            for name, count in sorted(tally.items()):
                print(f"{count:>7,} {name}")
            print(f"{time.monotonic() - started:>7,.0f} seconds")


if __name__ == "__main__":
    main()
