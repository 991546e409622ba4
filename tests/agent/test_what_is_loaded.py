import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

PROGRAM = """
import sys
from pegboard import Board, create_agent
from pegboard.testing import ScriptedModel, call, say

with Board(toolkits=["text"]) as board:
    agent = create_agent(ScriptedModel([call("reverse", text="abc"), say("cba")]), board)
    result = agent.invoke({"messages": "Reverse abc"})["messages"][-2]
print(result.status, "sqlalchemy" in sys.modules)
"""


def test_an_agent_that_only_reads_and_saves_no_thread_loads_no_database_library():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).split() == ["success", "False"]
