"""LangGraph's own tests of a checkpointer."""

import pytest
from langgraph.checkpoint.conformance import checkpointer_test, validate

from pegboard.store.checkpoints import checkpointer

pytestmark = pytest.mark.slow


@pytest.mark.anyio
async def test_the_checkpointer_passes_langgraphs_conformance_suite(store):
    @checkpointer_test(name="Pegboard")
    async def saver():
        yield checkpointer(store)

    report = await validate(saver)

    assert [failure for result in report.results.values() for failure in result.failures] == []
    assert report.passed_all_base()
