"""Shell completion of tools, their arguments and servers. It reads stored catalogs, and starts no server."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from pegboard.cli.factories import open_board
from pegboard.cli.terminal import one_line
from pegboard.errors import PegboardError

if TYPE_CHECKING:
    from pegboard.board import ServerDirectory


def complete_tool(context: typer.Context, incomplete: str) -> list[tuple[str, str]]:
    """Offer each tool's name with its description. Once something is typed, names without a prefix count too."""
    found = []
    with _directory(context) as directory:
        for tool in directory.tools if directory else ():
            bare = incomplete and directory and directory.find_tool(tool.remote_name) is tool
            name = tool.remote_name if bare and not tool.name.startswith(incomplete) else tool.name
            if _is_plain(name):
                found.append((name, _summary(tool.description)))
    return found


def complete_argument(context: typer.Context, incomplete: str) -> list[tuple[str, str]]:
    """Offer `key=` for each argument of the tool that has not been given yet."""
    from pegboard.tools.derived import portable_form

    given = {word.partition("=")[0] for word in context.params.get("arguments") or ()}
    with _directory(context) as directory:
        if directory and (tool := directory.find_tool(context.params.get("tool") or "")):
            properties = portable_form(tool).schema["properties"].items()
            wanted = [(key, schema) for key, schema in properties if key not in given and _is_plain(key)]
            return [(f"{key}=", _summary(schema.get("description", ""))) for key, schema in wanted]
    return []


def complete_server(context: typer.Context, incomplete: str) -> list[str]:
    """Offer the names of the board's servers."""
    with _directory(context) as directory:
        return list(filter(_is_plain, directory.entries)) if directory else []


def complete_listed_server(context: typer.Context, incomplete: str) -> list[str]:
    """Offer the names in the list that a command edits, with those of disabled servers."""
    from pegboard.manage.moved import lists_for
    from pegboard.manage.server_file import ServerFile

    with suppress(PegboardError):
        paths = lists_for(context.params.get("client"))
        return [name for path in paths for name in ServerFile(path).written if _is_plain(name)]
    return []


@contextmanager
def _directory(context: typer.Context) -> "Iterator[ServerDirectory | None]":
    """Open the board that the options typed so far describe. Nothing is printed or asked, and a mistake gives None."""
    from pegboard.board import ServerDirectory
    from pegboard.config.dotenv import load_dotenv
    from pegboard.servers import submit

    logging.disable()
    params, directory = context.params, None
    with ExitStack() as stack:
        with suppress(PegboardError):
            if os.environ.get("PEGBOARD_DOTENV") != "off":
                load_dotenv()
        with suppress(PegboardError, typer.BadParameter):
            configs = [Path(path) for path in params.get("config") or ()]
            board = stack.enter_context(open_board(configs, *map(params.get, ("client", "server", "toolkit"))))
            directory = ServerDirectory(board)
            for server in directory.servers().values():
                if server.source.fixed and not server.catalog:  # A toolkit runs in this process.
                    submit(server.start()).result()
                server.borrow_catalog()
        yield directory


# A shell evaluates what completion prints, and these names and descriptions come from servers.
def _is_plain(name: str) -> bool:
    return all(character.isalnum() or character in "_.-" for character in name)


def _summary(description: str) -> str:
    first = one_line(description.strip().partition("\n")[0], 80)
    return "".join(character for character in first if character.isalnum() or character in " _.,/-…")
