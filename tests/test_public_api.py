"""The public names are the chosen ones, the reference describes them, and type checkers understand them."""

import re
import runpy
import subprocess
import sys
from importlib import import_module
from pkgutil import resolve_name

import pytest

from pegboard import Board, ServerConfig
from pegboard.config import dialects
from support.outside import ROOT

pytestmark = pytest.mark.slow


EXPORTS = {
    "pegboard": """
        Agent ApprovalRequest Board BoardMiddleware ConfigError Decision PegboardError Question ServerConfig
        ServerStatus Tool ToolContext ToolFormat ToolResult Toolset UnknownToolError create_agent guard""",
    "pegboard.errors": """
        ArgumentError ConfigError MissingExtraError ModelError PegboardError RateLimitError ReplayError ServerError
        StoreError ThreadBusyError ThreadError UnknownToolError UnusableModelError""",
    "pegboard.testing": "ReplayError Request ScriptedModel call recording say",
    "pegboard.agent.turns": """
        CallFinished CallStarted Event ModelSilent Outcome Progress Reasoning Text Usage Waiting
        run_turn stream_turn""",
    "pegboard.workers": "Queue QueueError Ticket make_worker",
}

BOARD = """
    from_file for_user restrict for_model add_tool tool remove_tool list_tools alist_tools search_tools asearch_tools
    call_tool acall_tool list_resources alist_resources read_resource aread_resource list_prompts alist_prompts
    get_prompt aget_prompt status close user store durable_store tracer"""

TOOLSET = (
    "definitions adefinitions instructions ainstructions run arun pending apending call acall format thread context"
)

# Programs were written against these, so this table only grows.
IN_THE_MANUAL_OF_0_1_0 = {
    "pegboard": """
        Board BoardMiddleware ConfigError Decision PegboardError Tool ToolFormat ToolResult UnknownToolError
        create_agent""",
    "pegboard:Board": """
        from_file for_user add_tool tool remove_tool list_tools alist_tools search_tools asearch_tools call_tool
        acall_tool list_resources alist_resources read_resource aread_resource list_prompts alist_prompts get_prompt
        aget_prompt status close store durable_store tracer""",
    "pegboard:BoardMiddleware": "tool_node",
    "pegboard:ToolFormat": "ANTHROPIC LANGCHAIN MCP OPENAI",
    "pegboard.agent.turns": "CallFinished CallStarted Outcome Progress Text Waiting run_turn stream_turn",
    "pegboard.config.entries": "parse_entries",
    "pegboard.errors": "ConfigError ModelError PegboardError RateLimitError StoreError ThreadError UnknownToolError",
    "pegboard.servers": "login",
    "pegboard.store": "Store",
    "pegboard.store:Store": "approvals results threads traces",
    "pegboard.store.checkpoints": "checkpointer",
    "pegboard.testing": "ScriptedModel call say",
    "pegboard.toolkits.nyc": "update",
    "pegboard.toolkits.services": "get_json",
    "pegboard.toolkits.serving": "Result ToolkitError make_server",
    "pegboard.tracing": "note step",
    "pegboard.workers": "Queue Ticket make_worker",
    "pegboard.workers:Queue": "ask connect decide submit",
    "pegboard.workers:Ticket": "cancel result",
}

USERS_PROGRAM = """
import sys
from pathlib import Path
from typing import Any

from pegboard import Board, ServerConfig, ToolFormat, Toolset, tracing
from pegboard import Bored  # mistake
from pegboard.agent import create_agnet  # mistake
from pegboard.workers import Queu  # mistake

board = Board({"git": {"command": "uvx", "args": ["mcp-server-git"], "deny": ["git_reset"]}}, toolkits=["math"])
Board({"local": {"command": sys.executable, "args": [Path("a.py")], "env": {"DISPLAY": None}, "read_only": ["get_*"]}})
Board({"wiki": {"url": "https://wiki.example/mcp", "headers": {"Authorization": "Bearer ${user:TOKEN}"}}})
Board({"wiki": {"url": "https://wiki.example/mcp", "oauth": {"client_id": "pegboard", "callback_port": 8765}}})
Board({"adapters": {"transport": "streamable_http", "url": "https://wiki.example/mcp", "timeout": 30}})
annotated: dict[str, ServerConfig] = {"git": {"command": "uvx", "rate_limit": "10/minute", "shared": True}}
untyped: dict[str, dict[str, Any]] = {}
Board(annotated)
Board(untyped)
Board({"git": {"comand": "uvx"}})  # mistake
Board({"git": {"command": "uvx", "parallel": "yes"}})  # mistake

Board.from_file("mcp.json", approve=lambda request: request.tool.read_only, toolkits=["weather"])
Board.from_file("mcp.json", aprove=lambda request: True)  # mistake

board.list_tools()[0].name
board.list_tools("openai")[0]["function"]
board.list_tools(ToolFormat.LANGCHAIN)[0].invoke({})
board.list_tools("opnai")  # mistake

tools: Toolset = board.for_model("anthropic", thread="t1")
board.for_model("antropic")  # mistake


async def main() -> None:
    await board.alist_tools("langchain")
    await board.alist_tools("opnai")  # mistake
"""


def public_attributes(value):
    return {name for name in dir(value) if not name.startswith("_")}


@pytest.mark.parametrize("path", EXPORTS)
def test_a_module_exports_the_chosen_names(path):
    module = import_module(path)

    assert set(module.__all__) == set(EXPORTS[path].split())
    assert [name for name in module.__all__ if not hasattr(module, name)] == []


def test_a_board_and_a_toolset_show_only_the_chosen_attributes():
    with Board() as board:
        assert public_attributes(board) == set(BOARD.split())
        assert public_attributes(board.for_model()) == set(TOOLSET.split())


@pytest.mark.parametrize("path", IN_THE_MANUAL_OF_0_1_0)
def test_the_names_in_the_first_release_s_manual_are_where_it_said(path):
    owner = resolve_name(path)

    assert [name for name in IN_THE_MANUAL_OF_0_1_0[path].split() if not hasattr(owner, name)] == []


def test_the_reference_is_up_to_date_and_every_name_in_it_has_a_docstring():
    script = runpy.run_path(ROOT / "scripts" / "reference.py")
    page = script["page"]()

    assert [part.splitlines()[0] for part in re.split(r"\n#+ ", page) if script["UNDOCUMENTED"] in part] == []
    assert script["PAGE"].read_text(encoding="utf-8") == page, "Run: python scripts/reference.py"


def test_the_entry_s_type_has_all_of_our_keys_and_none_that_is_not_read():
    assert set(dialects.OWN_KEYS) <= set(ServerConfig.__annotations__) <= set(dialects.KNOWN_KEYS)


def test_a_type_checker_finds_a_user_s_mistakes_and_nothing_else(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(USERS_PROGRAM, encoding="utf-8")

    # In the project's folder, for its strict settings and its cache.
    report = subprocess.run([sys.executable, "-m", "mypy", program], cwd=ROOT, capture_output=True, text=True).stdout

    flagged = {int(number) for number in re.findall(r"program\.py:(\d+): error", report)}
    mistakes = {number for number, line in enumerate(USERS_PROGRAM.splitlines(), 1) if line.endswith("# mistake")}
    assert flagged == mistakes, report
