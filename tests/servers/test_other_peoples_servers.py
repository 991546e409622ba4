"""Servers that no one here wrote."""

import asyncio
import json
import subprocess

import pytest

from pegboard.board.board import call_path_of
from support.outside import npx, program
from support.servers import HERE, said

pytestmark = pytest.mark.slow


PATIENT = {"startup_timeout_seconds": 240}


def npm(name, *arguments):
    package = f"@modelcontextprotocol/server-{name}@2026.8.31"
    return {"command": npx(), "args": ["-y", package, *arguments], **PATIENT}


def test_everything(board_of, tmp_path):
    entry = npm("everything") | {"roots": [str(tmp_path)]}
    board, reports = board_of(entry, on_question=lambda question: {"name": "Ann"}), []
    long_job = {"duration": 0.2, "steps": 2}

    assert said(board.call_tool("s__get-sum", {"a": 45, "b": 78})) == "The sum of 45 and 78 is 123."
    assert "image" in [block["type"] for block in board.call_tool("s__get-tiny-image").content]
    assert "temperature" in board.call_tool("s__get-structured-content", {"location": "Chicago"}).data
    assert "Ann" in board.call_tool("s__trigger-elicitation-request").text
    assert tmp_path.as_uri() in board.call_tool("s__get-roots-list").text
    said(board.call_tool("s__trigger-long-running-operation", long_job, on_progress=lambda *r: reports.append(r[:2])))
    assert reports[0] == (1, 2)
    assert list(call_path_of(board).registry.server("s").catalog.left_out) == ["simulate-research-query"]
    assert board.read_resource(board.list_resources()[0]["uri"]).text
    assert board.get_prompt("simple-prompt")["messages"]


@pytest.mark.anyio
async def test_filesystem_keeps_every_edit_of_one_turn(board_of, tmp_path):
    (path := tmp_path / "notes.txt").write_text("a b c d")
    board = board_of(npm("filesystem") | {"roots": [str(tmp_path)]})
    edits = [{"path": str(path), "edits": [{"oldText": old, "newText": old.upper()}]} for old in "abcd"]

    results = await asyncio.gather(*(board.acall_tool("s__edit_file", edit) for edit in edits))

    assert all(map(said, results))
    assert path.read_text() == "A B C D"


@pytest.mark.anyio
async def test_memory_keeps_every_entity_of_one_turn(board_of, tmp_path):
    board = board_of(npm("memory") | {"env": {"MEMORY_FILE_PATH": str(tmp_path / "memory.jsonl")}})
    entities = [{"name": name, "entityType": "letter", "observations": []} for name in "abcde"]

    await asyncio.gather(*(board.acall_tool("s__create_entities", {"entities": [entity]}) for entity in entities))

    assert len(json.loads(said(await board.acall_tool("s__read_graph")))["entities"]) == 5


def test_git(board_of, tmp_path):
    subprocess.run([program("git"), "init", "-q", tmp_path], check=True)
    (tmp_path / "new.txt").touch()
    args = ["--with", "gitpython==3.2.1", "mcp-server-git@2026.10.19"]  # GitPython 3.3 refuses a Git before 2.52.
    board = board_of({"command": program("uvx"), "args": args, **PATIENT})

    assert "new.txt" in said(board.call_tool("s__git_status", {"repo_path": str(tmp_path)}))


@pytest.mark.parametrize(
    ("packages", "module", "protocol"),
    [
        (["mcp==1.6.0", "pydantic==2.10.6"], "mcp.server.fastmcp", "2024-11-05"),
        (["mcp==1.30.0"], "mcp.server.fastmcp", "2025-11-25"),
        (["fastmcp==4.2.12"], "fastmcp", "2026-07-28"),
    ],
    ids=["mcp-1.6", "mcp-1.30", "fastmcp"],
)
def test_python_frameworks(board_of, packages, module, protocol):
    options = ["--quiet", "--no-project", "--isolated", *(f"--with={package}" for package in packages)]
    arguments = ["run", *options, "python", "-P", str(HERE / "foreign_server.py"), module]
    quiet = {"FASTMCP_CHECK_FOR_UPDATES": "off"}
    board = board_of({"command": program("uv"), "args": arguments, "env": quiet, **PATIENT})

    assert [board.call_tool("s__count", {"step": 5}).text for _ in range(2)] == ["5", "10"]
    assert call_path_of(board).registry.server("s").catalog.protocol == protocol
