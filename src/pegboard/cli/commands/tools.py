"""`pegboard tools`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pegboard.cli.factories import open_board
from pegboard.cli.options import AsJson, Clients, Configs, Servers, Toolkits
from pegboard.cli.server_progress import watch_servers
from pegboard.cli.terminal import print_json, print_note, print_table

if TYPE_CHECKING:
    from pegboard.tools import Tool

_JSON_FIELDS = ("name", "server", "remote_name", "description", "input_schema", "read_only")


def tools(
    search: Annotated[str | None, typer.Option(metavar="QUERY", help="Show the best matches, best first.")] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="How many matches.")] = 5,
    as_json: AsJson = False,
    config: Configs = None,
    client: Clients = None,
    server: Servers = None,
    toolkit: Toolkits = None,
) -> None:
    """List the board's tools."""
    with open_board(config, client, server, toolkit) as board, watch_servers(board):
        found = board.list_tools() if search is None else board.search_tools(search, limit)
        failed = any(status.error for status in board.status().values())
    if as_json:
        print_json([tool_as_json(tool) for tool in found])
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


def tool_as_json(tool: "Tool") -> dict[str, Any]:
    """Return a tool as `--json` prints it."""
    return {field: getattr(tool, field) for field in _JSON_FIELDS}
