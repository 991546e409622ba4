"""Looking for Ctrl-C from another thread cannot freeze the process."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

# In a process of its own, as the freeze holds the interpreter's lock and no timeout inside could end it.
COLLECT_WHILE_LOOKING = """
import gc, threading
from pegboard.board.langchain.langgraph_internals import _handled_by_main_thread

gc.freeze()
for _ in range(50):  # A tuple is made for each thread, so enough threads make sure that a collection comes due.
    threading.Thread(target=threading.Event().wait, daemon=True).start()
for threshold in range(1, 40):
    gc.collect()
    gc.set_threshold(threshold)
    garbage = [threading.local()]
    garbage.append(garbage)
    del garbage
    assert _handled_by_main_thread() is None
assert gc.isenabled()
"""


def test_a_collection_that_comes_due_meanwhile_does_not_deadlock():
    subprocess.run([sys.executable, "-c", COLLECT_WHILE_LOOKING], check=True, timeout=120)
