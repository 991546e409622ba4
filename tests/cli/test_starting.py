import subprocess
import sys

PROGRAM = """
import gc
from pydantic import BaseModel
from pegboard import Board
from pegboard.cli.startup import head_start

with head_start(Board(), "Hello"):
    assert not gc.isenabled()
assert gc.isenabled() and "defer_build" not in BaseModel.model_config
"""


def test_a_head_start_puts_everything_back():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
