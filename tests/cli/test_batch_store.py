"""An unfinished batch keeps to the store that has the record of its writes."""

from pathlib import Path

import pytest

from support.providers import call
from support.terminal import pegboard

pytestmark = pytest.mark.slow


def test_an_unfinished_batch_is_refused_on_another_store(provider, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("in.txt").write_text("Add\n")
    provider.default = call("add", a=1, b=1)

    def batch(store):
        monkeypatch.setenv("PEGBOARD_DATABASE_URL", store)
        return pegboard("batch", "in.txt", "-o", "out.jsonl", "--max-steps", "1")

    assert "1 failed" in batch("first.db").stderr
    asked = len(provider.requests)
    elsewhere = batch("second.db")

    assert elsewhere.returncode and "first.db" in elsewhere.stderr and len(provider.requests) == asked
    assert "Answered" in batch("first.db").stderr
