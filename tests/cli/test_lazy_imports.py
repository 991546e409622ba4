import json
import subprocess
import sys

import pytest

from pegboard.cli.lazy_imports import LAZY_PACKAGES

pytestmark = pytest.mark.slow


AN_AGENT = """
import os, sys
os.environ.update(OPENAI_BASE_URL="http://127.0.0.1:9/v1")
from pegboard.cli import lazy_imports
lazy_imports.install()
from pegboard import Board, create_agent
create_agent("openai:any", Board())
assert not {"numpy", "langgraph_sdk.client", "openai"} & sys.modules.keys()
"""

# From several threads at once, each of which must see every name.
NAMES = f"""
import importlib, json, types
from concurrent.futures import ThreadPoolExecutor

def names(package):
    found = dict()
    exec(f"from {{package}} import *", found)
    module = importlib.import_module(package)
    assert not hasattr(module, "no_such_name")
    found |= {{name: getattr(module, name) for name in dir(module) if not name.startswith("_")}}
    return sorted(name for name, value in found.items() if not isinstance(value, types.ModuleType))

with ThreadPoolExecutor(3) as threads:
    print(json.dumps([list(threads.map(names, [package] * 3)) for package in {LAZY_PACKAGES}]))
"""


def run(program):
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_an_agent_imports_little_and_the_program_still_gets_every_name():
    light, usual = run(AN_AGENT + NAMES), run(NAMES)

    assert light == usual
    assert all(len(names) > 5 for each in light for names in each)


def test_a_name_that_the_program_has_set_outlasts_the_gathering():
    program = """
import json, langgraph_sdk
langgraph_sdk.get_client = "a fake"
print(json.dumps([langgraph_sdk.Auth.__name__, langgraph_sdk.get_client]))
"""

    assert run(AN_AGENT + program) == ["Auth", "a fake"]


def test_the_command_line_installs_the_hook_and_importing_it_does_not():
    program = """
import contextlib, io, json, sys
from pegboard.cli import main
assert not any(type(finder).__module__.startswith("pegboard.") for finder in sys.meta_path)
sys.argv = ["pegboard", "--version"]
with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
    main()
import langgraph_sdk
print(json.dumps("langgraph_sdk.client" in sys.modules))
"""

    assert run(program) is False
