"""The options that several commands have, and the board that they describe."""

import json
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from pegboard.cli.terminal import note
from pegboard.errors import ConfigError

if TYPE_CHECKING:
    from pegboard.board import Board
    from pegboard.config.entry import ServerEntry

Configs = Annotated[list[Path] | None, Option("--config", metavar="FILE", help="An MCP client's config file.")]
Servers = Annotated[list[str] | None, Option("--server", metavar="SERVER", help="'[NAME=]COMMAND' or '[NAME=]URL'.")]
Toolkits = Annotated[list[str] | None, Option("--toolkit", metavar="NAME", help="math, text, weather, nyc, docs:DIR.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]

Model = Annotated[
    str, Option("-m", "--model", envvar="PEGBOARD_MODEL", metavar="MODEL", help="local, local:FILE or PROVIDER:NAME.")
]
System = Annotated[str | None, Option("--system", metavar="TEXT", help="The system prompt.")]
Temperature = Annotated[float | None, Option("--temperature", min=0, metavar="T", help="The model's temperature.")]
MaxTokens = Annotated[int | None, Option("--max-tokens", min=1, metavar="N", help="The longest reply.")]
ModelOptions = Annotated[
    list[str] | None, Option("--option", metavar="KEY=VALUE", help="A model's setting, such as reasoning_effort=low.")
]
MaxSteps = Annotated[int, Option("--max-steps", min=1, metavar="N", help="The most model requests in a run.")]
Allow = Annotated[list[str] | None, Option("--allow", metavar="PATTERN", help="Writes that run without asking.")]
Yes = Annotated[bool, Option("--yes", help="Run every write without asking, unless it may be a repeat.")]
Continue = Annotated[bool, Option("-c", "--continue", help="Go on with the latest thread.")]
Thread = Annotated[str | None, Option("--thread", metavar="ID", help="Go on with this thread, or start it.")]


def allowed(allow: list[str] | None, yes: bool) -> list[str]:
    return ["*"] if yes else allow or []


def model_options(typed: list[str] | None) -> dict[str, Any]:
    """A value is JSON where it reads as JSON, and otherwise text. `a.b=1` is `a={"b": 1}`."""
    settings: dict[str, Any] = {}
    for text in typed or []:
        key, equals, value = (part.strip() for part in text.partition("="))
        *outer, last = path = key.split(".")
        if not (equals and value and all(path)):
            raise typer.BadParameter("Write KEY=VALUE, such as reasoning_effort=low.", param_hint="--option")
        place = settings
        for name in outer:
            if not isinstance(place := place.setdefault(name, {}), dict):
                raise typer.BadParameter(f"{name} is given both a value and keys of its own.", param_hint="--option")
        place[last] = _json_or_text(key, value)
    return settings


def _json_or_text(key: str, value: str) -> Any:
    try:
        return json.loads(value.lower() if value in ("True", "False") else value, parse_constant=str)
    except ValueError:
        if value.startswith(("{", "[")):
            problem = f"""The value of {key} is not valid JSON. Quote it for the shell: '{key}={{"a": 1}}'"""
            raise typer.BadParameter(problem, param_hint="--option") from None
        return value


def refuse(context: typer.Context, names: Iterable[str], why: str) -> None:
    """Fail if one of these options was typed."""
    for name in names:
        if (source := context.get_parameter_source(name)) and source.name == "COMMANDLINE":
            raise typer.BadParameter(why, param_hint=f"--{name.replace('_', '-')}")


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
            toolkits = [built_in.fix(spec) for spec in toolkits or []]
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


@contextmanager
def watch_servers(board: "Board", *, failures: bool = True) -> Iterator[None]:
    """Say which servers are starting, where that takes long enough to notice, and which could not be listed."""
    done, said = threading.Event(), set[str]()

    def look(final: bool = False) -> None:
        for name in board.calls.catalog.sources.entries:
            server = board.calls.catalog.server(name)
            if server.starting and not final and name not in said:
                said.add(name)
                note(f"Starting server {name}…")
            elif failures and server.error and server.catalog is None and server.error not in said:
                said.add(server.error)
                note(server.error, fg="yellow")

    def watch() -> None:
        while not done.wait(0.25):
            look()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
        look(final=True)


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
