"""A quick run on each route. `python benchmarks/simulate.py` is the long one."""

from collections import Counter
from contextlib import closing

import pytest
from hypothesis import Phase, settings
from hypothesis.stateful import run_state_machine_as_test

from simulation.moves import machine
from simulation.routes import ROUTES
from simulation.world import World
from support.databases import Postgres

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with Postgres() as postgres, closing(World(tmp_path_factory.mktemp("world"), postgres.new_database())) as world:
        yield world


@pytest.mark.parametrize("route", ROUTES)
def test_the_promises_hold(world, route):
    tally = Counter()
    quick = settings(max_examples=12, stateful_step_count=12, phases=[Phase.generate])

    run_state_machine_as_test(machine(world, [route], tally=tally), settings=quick)

    assert tally["writes"] > 0
