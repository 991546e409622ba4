"""Importing or using Pegboard leaves every other package as a plain import would."""

import json
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow


PACKAGES = """
import langchain.agents.middleware, langgraph.graph, langgraph.prebuilt, langgraph_sdk, langsmith.run_trees
import httpx, mcp.server, openai.types.responses, pydantic, sqlalchemy.engine
"""

USE = """
from pegboard import Board, BoardMiddleware, create_agent
from langsmith import tracing_context
from pegboard.testing import ScriptedModel, call, say

with Board(toolkits=["math"], trace=True) as board:
    create_agent("openai:any", board)
    agent = create_agent(ScriptedModel([call("add", a=1, b=2), say("3")]), board, checkpointer=True)
    assert agent.invoke({"messages": "Add"}, {"configurable": {"thread_id": "t"}})["messages"][-2].text == "3"
    with tracing_context(enabled=True):
        BoardMiddleware(board)
"""

REPORT = """
import gc, json, sys, types

def is_ours(value):
    if isinstance(value, (classmethod, staticmethod)):
        value = value.__func__
    named = value if issubclass(type(value), (type, types.FunctionType)) else type(value)
    return str(named.__module__).partition(".")[0] == "pegboard"

patched = []
for name, module in list(sys.modules.items()):
    if name.partition(".")[0] in ("pegboard", "__main__", "__mp_main__"):
        continue
    if is_ours(getattr(getattr(module, "__spec__", None), "loader", None)):
        patched.append(name)
    for key, value in list(getattr(module, "__dict__", {}).items()):
        members = vars(value).values() if issubclass(type(value), type) else ()
        if any(map(is_ours, [value, *members])):
            patched.append(f"{name}.{key}")

gathering = langchain.agents.middleware, langgraph_sdk, openai.types, openai.types.responses
print(json.dumps({
    "patched": patched,
    "import hooks": [type(finder).__module__ for finder in sys.meta_path if is_ours(finder)],
    "names": [sorted(k for k, v in vars(each).items() if not isinstance(v, types.ModuleType)) for each in gathering],
    "pydantic": dict(pydantic.BaseModel.model_config),
    "LangSmith has a client": langsmith.run_trees._CLIENT is not None,
    "collector": [gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()],
}))
"""


def report_after(program):
    settings = {"OPENAI_BASE_URL": "http://127.0.0.1:9/v1", "LANGSMITH_ENDPOINT": "http://127.0.0.1:9"}
    command = [sys.executable, "-c", program + PACKAGES + REPORT]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_other_packages_are_as_a_plain_import_leaves_them():
    assert report_after(USE) == report_after("")
