"""Rules for the source's imports, beside the layers that `lint-imports` checks."""

import re
from graphlib import CycleError, TopologicalSorter

import grimp
import pytest

from support.outside import ROOT

SOURCE = ROOT / "src" / "pegboard"

# What the other layers may import from `pegboard.board`, besides the package's own exports. None holds a board's state.
SHARED_WITH_OTHER_LAYERS = tuple(
    f"pegboard.board.{name}"
    for name in (
        "framework_toolset",
        "addresses",
        "cancellation",
        "langchain",
        "meta_tools",
        "sync_async",
        "transcript",
    )
)


@pytest.fixture(scope="module")
def imports():
    """The modules that each module imports, inside functions and under `TYPE_CHECKING` too."""
    graph = grimp.build_graph("pegboard", cache_dir=None)
    return {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}


def test_no_modules_import_each_other_in_a_circle(imports):
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(" is imported by ".join(error.args[1]))


def test_only_the_board_imports_its_parts(imports):
    found = [
        f"{module} imports {imported}"
        for module in imports
        if not module.startswith("pegboard.board")
        for imported in imports[module]
        if imported.startswith("pegboard.board.") and not imported.startswith(SHARED_WITH_OTHER_LAYERS)
    ]

    assert found == []


def test_only_the_board_uses_its_private_attributes():
    found = [
        f"{path.relative_to(SOURCE)}: {use}"
        for path in SOURCE.rglob("*.py")
        if not path.is_relative_to(SOURCE / "board")
        for use in re.findall(r"(?<!peg)(?:board|toolset|core)\._[a-z]\w*", path.read_text(encoding="utf-8"))
    ]

    assert found == []
