import pytest

from pegboard.store import Store
from pegboard.tracing import Tracer


@pytest.fixture
def store():
    with Store() as store:
        yield store


@pytest.fixture
def tracer(store):
    tracer = Tracer(store)
    yield tracer
    tracer.flush()
