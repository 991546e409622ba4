import subprocess
import sys

PROGRAM = """
import gc, sys
from pydantic import BaseModel
from pegboard import Board
from pegboard.cli.starting import head_start

with head_start(Board(), "Hello"):
    import langchain.agents
assert not {"numpy", "rich", "httpx._main"} & sys.modules.keys()
assert gc.isenabled() and "defer_build" not in BaseModel.model_config
import numpy
"""


def test_a_head_start_leaves_out_slow_extras_and_puts_everything_back():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
