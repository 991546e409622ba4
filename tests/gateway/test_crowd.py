"""The short form of `benchmarks/team.py crowd`."""

import pytest

from support.crowd import CHECKS, run_crowd
from support.databases import Postgres

pytestmark = [pytest.mark.slow, pytest.mark.anyio]


async def test_users_at_two_replicas_get_nothing_of_one_another_s_while_servers_are_killed(tmp_path):
    with Postgres() as postgres:
        report = await run_crowd(tmp_path, postgres.new_database(), users=8, rounds=3)

    assert report.faults == []
    assert all(report.counts[name] >= 5 for name in [*CHECKS, "kills"]), report.counts
    assert max(report.processes) <= report.max_processes
