import logging
import subprocess
import sys

import pytest
from mcp import Client

from pegboard import Board, toolkits
from pegboard.errors import ConfigError


@pytest.mark.parametrize("spec", ["wether", "math:here", ""])
def test_an_unknown_toolkit_gets_the_choices(spec):
    with pytest.raises(ConfigError, match="math, text, weather, nyc, docs:FOLDER"):
        toolkits.name_of(spec)


def test_docs_needs_a_folder():
    with pytest.raises(ConfigError, match="needs a folder"):
        toolkits.name_of("docs")


def test_a_relative_folder_is_another_toolkit_from_another_place(tmp_path, monkeypatch):
    before = toolkits.fingerprint("docs:notes"), toolkits.fingerprint("math")
    monkeypatch.chdir(tmp_path)

    assert toolkits.absolute_spec("docs:notes") == f"docs:{tmp_path.resolve() / 'notes'}"
    assert toolkits.fingerprint("docs:notes") != before[0]
    assert toolkits.fingerprint("math") == before[1]


def test_the_stamp_follows_the_source(tmp_path, monkeypatch):
    monkeypatch.setattr(toolkits, "__file__", str(tmp_path / "__init__.py"))
    (tmp_path / "weather").mkdir()
    (tmp_path / "weather" / "results.py").write_text("a = 1")
    before = toolkits.fingerprint("weather")

    (tmp_path / "weather" / "results.py").write_text("a = 12")

    assert toolkits.fingerprint("weather") != before


def test_stamping_does_not_import_the_sdk():
    code = "import sys; from pegboard import toolkits; toolkits.fingerprint('weather'); assert 'mcp' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_loading_leaves_the_programs_logging_alone(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    toolkits.load("math")
    assert logging.root.handlers == []


@pytest.mark.anyio
@pytest.mark.parametrize(("spec", "count"), [("math", 3), ("text", 2), ("weather", 5)])
async def test_tools_are_read_only_typed_and_briefly_described(spec, count):
    async with Client(toolkits.load(spec)) as client:
        tools = (await client.list_tools()).tools

    assert len(tools) == count
    for tool in tools:
        assert tool.annotations.read_only_hint
        assert tool.output_schema["properties"]
        assert 10 < len(tool.description.partition(". ")[0]) <= 100


def test_an_argument_that_a_tool_does_not_take_is_refused_and_not_dropped():
    with Board(toolkits=["math"]) as board:
        refused = board.call_tool("add", {"a": 1, "b": 2, "c": 3})

        assert (refused.is_error, refused.text) == (True, "add was not run: there is no argument c. It takes a, b.")
        assert not board.call_tool("add", {"a": 1, "b": 2, "c": None}).is_error
