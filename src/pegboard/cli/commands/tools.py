"""`pegboard tools` and `pegboard call`."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from pegboard.cli.arguments import parse_arguments
from pegboard.cli.factories import open_board
from pegboard.cli.options import AsJson, Configs, Servers, Toolkits
from pegboard.cli.server_progress import watch_servers
from pegboard.cli.terminal import can_prompt, print_error, print_json, print_note, print_result, print_table
from pegboard.errors import ServerError
from pegboard.web import formatting

if TYPE_CHECKING:
    from pegboard.tools import Tool

_JSON_FIELDS = ("name", "server", "remote_name", "description", "input_schema", "read_only")


def tools(
    search: Annotated[str | None, typer.Option(metavar="QUERY", help="Show the best matches, best first.")] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="How many matches.")] = 5,
    as_json: AsJson = False,
    config: Configs = None,
    server: Servers = None,
    toolkit: Toolkits = None,
) -> None:
    """List the board's tools."""
    with open_board(config, server, toolkit) as board, watch_servers(board):
        found = board.list_tools() if search is None else board.search_tools(search, limit)
        failed = any(status.error for status in board.status().values())
    if as_json:
        print_json([{field: getattr(tool, field) for field in _JSON_FIELDS} for tool in found])
    elif found:
        print_tools(found)
    elif not failed:
        print_note("The board has no tools." if search is None else "No tool matches.")
    if failed and not found:
        raise typer.Exit(1)


def print_tools(found: "Sequence[Tool]") -> None:
    """Print a table of tools, with the first line of each one's description."""
    rows = [(t.name, "read" if t.read_only else "write", t.description.strip().partition("\n")[0]) for t in found]
    print_table(("TOOL", "KIND", "DESCRIPTION"), rows)


def call(
    tool: Annotated[str, typer.Argument(help="The tool's name.")],
    arguments: Annotated[list[str] | None, typer.Argument(help="A JSON object, or key=value words.")] = None,
    as_json: AsJson = False,
    config: Configs = None,
    server: Servers = None,
    toolkit: Toolkits = None,
) -> None:
    """Call one tool, and print its result."""
    from pegboard.board import ServerDirectory
    from pegboard.cli.prompts import answer_question
    from pegboard.cli.startup import validators_built_on_first_use
    from pegboard.tools.derived import portable_form

    on_question = answer_question if can_prompt() else None
    with open_board(config, server, toolkit, trace=True, on_question=on_question) as board:
        with watch_servers(board, failures=False):
            schema = None
            # The schema gives each key=value word its type. If the server fails, the call below reports that.
            with validators_built_on_first_use(), suppress(ServerError):
                found = ServerDirectory(board).resolve(tool)
                schema = portable_form(found).schema
            given = parse_arguments(arguments or [], schema)
            result = board.call_tool(tool, given, on_progress=lambda *report: print_note(formatting.progress(*report)))
        if as_json:
            print_json({"text": result.text, "data": result.data, "is_error": result.is_error})
        elif result.is_error:
            print_error(result.text)
        else:
            print_result(result.text)
    raise typer.Exit(int(result.is_error))
