import json
import os
import subprocess
import sys

import pytest

from support.outside import ROOT

pytestmark = pytest.mark.slow


FAULTS = ["line written twice", "message lost", "new message refused"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_sigkill_repeats_no_write_and_spoils_no_thread():
    command = [sys.executable, ROOT / "benchmarks" / "crash.py", "--moments", "6", "--json"]

    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)

    *ours, plain, plain_slowed = map(json.loads, done.stdout.splitlines())
    assert [[row[fault] for fault in FAULTS] for row in ours] == [[0, 0, 0]] * 4
    assert all(row["killed in mid-run"] for row in ours)
    # The same kills do harm without the board, so the test can see harm.
    assert any(row[fault] for row in (plain, plain_slowed) for fault in FAULTS)
