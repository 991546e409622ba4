"""A team's gateway: what identity adds to a call, and fifty users at two replicas while servers are killed.

    python benchmarks/team.py latency [--rounds 40]
    python benchmarks/team.py crowd [--users 50] [--rounds 12]

`latency` times calls in turn at two gateways. One needs no token. The other has an issuer and an access file, and its
calls carry a variable. `crowd` needs Postgres; tests/support/crowd.py has its checks.
"""

import argparse
import asyncio
import io
import os
import random
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import AsyncExitStack, redirect_stdout
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from pegboard.store import Store
from support.crowd import CHECKS, run_crowd
from support.databases import Postgres
from support.gateway import MODES, config, said, served
from support.team import DESK, PERSONAL, KeyServer, connected, http_client

MAX_COST = 1.15
MAX_GROWTH = 1.1
TOOL = "mine__only_for_ada"


async def latency(folder, options):
    plain, team = folder / "plain", folder / "team"
    plain.mkdir(), team.mkdir()
    (team / "access.json").write_text('{"groups": {"eng": {"only": ["mine__*"], "deny": ["mine__note"]}}}')
    plain_options = ["--config", config(plain, mine=DESK | {"env": {"OWNER": "ada"}}), "--trust-platform"]
    team_options = ["--config", config(team, mine=PERSONAL), "--access", "access.json"]
    times = defaultdict(list)
    async with AsyncExitStack() as stack:
        stack.enter_context(redirect_stdout(io.StringIO()))  # `served` prints the gateway's log.
        issuer, store = stack.enter_context(KeyServer()), stack.enter_context(Store())
        without = stack.enter_context(served(plain, *plain_options, token=""))
        with_identity = stack.enter_context(served(team, *team_options, *issuer.options, token=""))
        hosts = {}
        for mode in MODES:
            anonymous = http_client("none")
            del anonymous.headers["Authorization"]
            for name, gateway, http in [
                ("no identity", without, anonymous),
                ("a stored token", with_identity, http_client(store.tokens.add("ada", ["eng"]), owner="ada")),
                ("a JWT", with_identity, http_client(issuer.token("ada", groups=["eng"]), owner="ada")),
            ]:
                hosts[mode, name] = await stack.enter_async_context(connected(gateway, http, mode))
        for turn in range(options.rounds + 1):
            # The order changes, since a gateway writes its traces while the next one is timed.
            for key, host in random.Random(turn).sample(list(hosts.items()), len(hosts)):
                for _ in range(10):
                    began = time.perf_counter()
                    answer = await said(host, TOOL)
                    times[key] += [time.perf_counter() - began] if turn else []
                    assert answer == "ada", answer
    costs = {(mode, name): median(each) / median(times[mode, "no identity"]) for (mode, name), each in times.items()}
    for (mode, name), cost in sorted(costs.items()):
        print(f"{mode:12}{name:16}{median(times[mode, name]) * 1000:6.2f} ms{cost:6.2f}")
    print(f"The highest cost is {max(costs.values()):.2f} (at most {MAX_COST})")
    return max(costs.values()) <= MAX_COST


async def crowd(folder, options):
    with Postgres() as postgres, redirect_stdout(io.StringIO()):
        report = await run_crowd(folder, postgres.new_database(), users=options.users, rounds=options.rounds)
    print(*(f"{name}: {count:,}" for name, count in sorted(report.counts.items())), sep="\n")
    print("Memory of the larger replica, MiB:", *(f"{size:.0f}" for size in report.memory))
    print(f"Processes of a replica (at most {report.max_processes}):", *report.processes)
    print(f"Faults: {len(report.faults)}", *report.faults[:20], sep="\n")
    halfway = report.memory[len(report.memory) // 2 - 1]
    bounded = max(report.processes) <= report.max_processes and report.memory[-1] <= MAX_GROWTH * halfway
    return bounded and not report.faults and all(report.counts[name] >= options.users for name in CHECKS)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = parser.add_subparsers(required=True)
    for part, rounds in [(latency, 40), (crowd, 12)]:
        command = parts.add_parser(part.__name__)
        command.set_defaults(part=part)
        command.add_argument("--rounds", type=int, default=rounds)
    command.add_argument("--users", type=int, default=50)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in [name for name in os.environ if name.startswith(("OTEL_", "PEGBOARD_"))]:
            del os.environ[name]
        os.environ["PEGBOARD_HOME"] = folder
        held = asyncio.run(options.part(Path(folder), options))
    sys.exit(0 if held else "A target was missed.")


if __name__ == "__main__":
    main()
