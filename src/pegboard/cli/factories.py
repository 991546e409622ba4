"""Make the board and the agent that a command's options describe."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from pegboard.cli.terminal import can_prompt
from pegboard.errors import ConfigError

if TYPE_CHECKING:
    from pegboard.agent.graph import Agent
    from pegboard.board import Board
    from pegboard.config.entry import ServerEntry


@contextmanager
def open_board(
    configs: list[Path] | None, servers: list[str] | None, toolkits: list[str] | None, **options: Any
) -> "Iterator[Board]":
    """The board of just these options; with none of them, the built-in toolkits and the user's `mcp.json`."""
    from pegboard import toolkits as built_in
    from pegboard.board import Board
    from pegboard.config.folders import config_folder

    if configs or servers or toolkits:
        entries = _entries(configs or [], servers or [])
        try:
            toolkits = [built_in.absolute_spec(spec) for spec in toolkits or []]
        except ConfigError as error:
            raise typer.BadParameter(str(error), param_hint="--toolkit") from error
    else:
        own = config_folder() / "mcp.json"
        entries = _entries([own] if own.exists() else [], [])
        toolkits = [name for name in built_in.DEFAULT if name not in entries]
    # So that a request to stop closes the board and saves its traces, as Ctrl-C does.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with Board(entries, toolkits=toolkits, **options) as board:
        yield board


def make_agent(
    board: "Board",
    model: str,
    system: str | None,
    temperature: float | None,
    max_tokens: int | None,
    max_steps: int,
    *,
    pause: bool | None = None,
    model_options: dict[str, Any] | None = None,
) -> "Agent":
    from pegboard.agent import create_agent

    return create_agent(
        model,
        board,
        system_prompt=system,
        temperature=temperature,
        max_tokens=max_tokens,
        model_options=model_options,
        max_steps=max_steps,
        checkpointer=True,
        pause=can_prompt() if pause is None else pause,  # With no one there, a write that needs a yes is refused.
    )


def _entries(configs: list[Path], servers: list[str]) -> "dict[str, ServerEntry]":
    from pegboard.config.entries import parse_server_option
    from pegboard.config.files import read_entries

    found = [(entry, str(path)) for path in configs for entry in read_entries(path).values()]
    try:
        found += [(parse_server_option(text), "--server") for text in servers]
    except ConfigError as error:
        raise typer.BadParameter(str(error), param_hint="--server") from error
    first: dict[str, tuple[ServerEntry, str]] = {}
    for entry, place in found:
        other, other_place = first.setdefault(entry.name, (entry, place))
        if other != entry:
            raise typer.BadParameter(
                f"Two servers are named {entry.name!r}, from {other_place} and {place}. "
                "Rename one; with --server, write 'NAME=COMMAND'."
            )
    return {name: entry for name, (entry, _) in first.items()}
