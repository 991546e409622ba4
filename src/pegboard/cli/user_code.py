"""Load the user's own functions, which an option names as `FILE.py:NAME`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import typer

from pegboard.cli.factories import exit_on_sigterm

if TYPE_CHECKING:
    from pegboard.board import Board


def load_function(reference: str, option: str) -> Callable[..., Any]:
    """Return the function that `option` names. The file runs once, and can import the files beside it."""
    file, _, name = reference.rpartition(":")
    if not (file.endswith(".py") and name):
        raise typer.BadParameter("Write FILE.py:FUNCTION.", param_hint=option)
    if not (path := Path(file).expanduser().resolve()).is_file():
        raise typer.BadParameter(f"There is no file {file}.", param_hint=option)
    function: Callable[..., Any] | None = getattr(_load(path), name, None)
    if not callable(function):
        raise typer.BadParameter(f"{file} has no function {name}.", param_hint=option)
    return function


@contextmanager
def open_own_board(reference: str, allow: list[str]) -> "Iterator[Board]":
    """Open the traced board that the user's function makes. It is refused if a write could run with no permission."""
    import inspect

    from pegboard.board import Board, ServerDirectory

    make, options = load_function(reference, "--board"), {"trace": True, "allow": allow}
    shape = "It must take **options, and return Board(..., **options)."
    try:
        inspect.signature(make).bind(**options)
    except TypeError:
        raise typer.BadParameter(shape, param_hint="--board") from None
    if not isinstance(board := make(**options), Board) or not board.tracer.enabled:
        raise typer.BadParameter(shape, param_hint="--board")
    exit_on_sigterm()
    with board:
        directory = ServerDirectory(board)
        if directory.has_approve and "*" not in allow:
            raise typer.BadParameter(
                "The board has an approve function, which could let writes run once for each model and repeat. "
                "Make it without one, and name the writes that may run with --allow.",
                param_hint="--board",
            )
        if names := directory.unguarded_functions():
            raise typer.BadParameter(
                f"These functions may write, and would run unasked: {', '.join(names)}. "
                "Add each with read_only=True or ask=True, or name it with --allow.",
                param_hint="--board",
            )
        yield board


@cache
def _load(path: Path) -> ModuleType:
    sys.path.insert(0, str(path.parent))
    # Under its own name, so that a second file that imports it gets this same module.
    known = sys.modules.get(path.stem)
    if known and getattr(known, "__file__", None) == str(path):
        return known
    spec = spec_from_file_location(f"user_{path.stem}" if known else path.stem, path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
