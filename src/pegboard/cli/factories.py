"""Make the board and the agent that a command's options describe."""

import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import typer

from pegboard.cli.terminal import can_prompt
from pegboard.errors import ConfigError

if TYPE_CHECKING:
    from pegboard.agent.graph import Agent
    from pegboard.board import Board
    from pegboard.config.live import LiveConfig


@contextmanager
def open_board(
    configs: list[Path] | None,
    clients: list[str] | None,
    servers: list[str] | None,
    toolkits: list[str] | None,
    *,
    follow: bool = False,
    keep: Literal["command", "host"] | None = None,
    session: str | None = None,
    **options: Any,
) -> "Iterator[Board]":
    """Open a board with exactly these config files, clients, servers and toolkits, and close it afterwards.

    With none of them, the board has the built-in toolkits and the user's `mcp.json`. With `follow`, it takes each
    change in those files and in `.env`. With `keep`, servers may outlive the process, by the rules for a command or for
    a host's gateway. `options` go to `Board`.
    """
    from pegboard import toolkits as built_in
    from pegboard.board import Board, ServerDirectory
    from pegboard.config.folders import own_servers_file
    from pegboard.config.watch import polling

    if clients:
        from pegboard.manage import moved

        configs = [*(configs or ()), *moved.files_of(clients)]
        moved.set_workspace(clients)
    is_chosen = bool(configs or servers or toolkits)
    if is_chosen:
        config = _read_config(configs or [], servers or [])
        try:
            toolkits = [built_in.absolute_spec(spec) for spec in toolkits or []]
        except ConfigError as error:
            raise typer.BadParameter(str(error), param_hint="--toolkit") from error
    else:
        config = _read_config([own_servers_file()], [], optional=True)
        toolkits = [name for name in built_in.DEFAULT if follow or name not in config.entries]
    # A default toolkit that an entry replaces must be there to come back to. `follow` puts that entry in.
    entries = {name: entry for name, entry in config.entries.items() if is_chosen or name not in toolkits}
    exit_on_sigterm()
    with Board(entries, toolkits=toolkits, **options) as board, ExitStack() as stack:
        if keep:
            from pegboard.daemon.client import Keeping

            by_default = keep == "command" and not is_chosen
            Keeping(by_default, session, from_host=keep == "host").apply_to(board)
        if follow:
            directory = ServerDirectory(board)
            directory.follow(config)
            stack.enter_context(polling(directory.reload))
        yield board


def exit_on_sigterm() -> None:
    """Make SIGTERM close the board and save its traces, as Ctrl-C does."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def make_agent(
    board: "Board",
    model: str,
    system: str | None,
    temperature: float | None,
    max_tokens: int | None,
    max_steps: int,
    max_cost: float | None,
    *,
    pause: bool | None = None,
    model_options: dict[str, Any] | None = None,
) -> "Agent":
    """Make an agent whose threads are kept in the board's store.

    `pause` says whether a write that needs approval pauses the run, instead of being refused. By default it does if
    there is a terminal to ask on.
    """
    from pegboard.agent import create_agent

    if max_cost is not None and model.partition(":")[0] == "local":  # Refuse before the model is downloaded.
        raise typer.BadParameter(
            "A local model has no price. Use --max-steps, or name another with -m.", param_hint="--max-cost"
        )
    return create_agent(
        model,
        board,
        system_prompt=system,
        temperature=temperature,
        max_tokens=max_tokens,
        model_options=model_options,
        max_steps=max_steps,
        max_cost=max_cost,
        checkpointer=True,
        pause=can_prompt() if pause is None else pause,
    )


def _read_config(paths: list[Path], servers: list[str], *, optional: bool = False) -> "LiveConfig":
    """Read the entries from `--config` and `--server`, and refuse two different servers with one name."""
    from pegboard.config.entries import parse_server_option
    from pegboard.config.live import LiveConfig, NameClash

    try:
        fixed = [parse_server_option(text) for text in servers]
    except ConfigError as error:
        raise typer.BadParameter(str(error), param_hint="--server") from error
    try:
        return LiveConfig(paths, fixed, optional=optional)
    except NameClash as error:
        raise typer.BadParameter(str(error)) from error
