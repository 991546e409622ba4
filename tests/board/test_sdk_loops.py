"""The examples of a plain loop run on each provider's real SDK, and need no LangChain."""

import os
import subprocess
import sys

import pytest

from support.outside import ROOT
from support.providers import Provider, call, say

pytestmark = pytest.mark.slow


WITHOUT_LANGCHAIN = """
import runpy, sys
sys.modules.update(dict.fromkeys(["langchain", "langchain_core", "langgraph", "langsmith"]))  # Importing one now fails.
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.mark.parametrize("example", ["openai_chat_loop.py", "openai_responses_loop.py", "anthropic_loop.py"])
def test_a_plain_loop_reads_asks_and_writes(example, tmp_path):
    save = call("notes__add_note", text="391")
    steps = [
        say("Let me see.", reasoning="It is a product.") + call("calculate", expression="17 * 23") + call("nothing"),
        save + call("notes__add_note", text="unwanted"),
        "Saved 391.",
    ]
    with Provider(steps) as provider:
        done = subprocess.run(
            [sys.executable, "-c", WITHOUT_LANGCHAIN, ROOT / "examples" / example],
            input="y\nn\n",
            cwd=tmp_path,
            env=os.environ | provider.env,
            capture_output=True,
            text=True,
        )

    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Run notes__add_note") == 2 and done.stdout.endswith("Saved 391.\n")
    assert not provider.refusals and not provider.script
    assert "'391'" in str(provider.requests[1]) and "The user refused" in str(provider.requests[2])
    assert (tmp_path / "notes.txt").read_text() == "391\n"
