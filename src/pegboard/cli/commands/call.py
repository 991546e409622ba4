"""`pegboard call`. A call to a kept server usually ends sooner, in `cli.handover`."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from pegboard.cli import call_io
from pegboard.cli.arguments import parse_arguments
from pegboard.cli.commands.tools import tool_as_json
from pegboard.cli.completion import complete_argument, complete_tool
from pegboard.cli.factories import open_board
from pegboard.cli.options import AsJson, Clients, Configs, Servers, Session, Toolkits
from pegboard.cli.server_progress import watch_servers
from pegboard.cli.terminal import can_prompt, print_json, print_note, print_result
from pegboard.errors import ServerError
from pegboard.web import formatting

if TYPE_CHECKING:
    from pegboard.board import Board

SETTINGS: dict[str, Any] = {"help_option_names": []}
"""The command has a `--help` of its own, which describes the tool if one is named."""


def call(
    context: typer.Context,
    tool: Annotated[str | None, Argument(metavar="TOOL", help="The tool's name.", autocompletion=complete_tool)] = None,
    arguments: Annotated[
        list[str] | None,
        Argument(help="A JSON object, key=value words, or - for JSON on stdin.", autocompletion=complete_argument),
    ] = None,
    as_json: AsJson = False,
    save: Annotated[str | None, Option(metavar="DIR", help="Save images and other binary content as files.")] = None,
    session: Session = None,
    config: Configs = None,
    client: Clients = None,
    server: Servers = None,
    toolkit: Toolkits = None,
    show_help: Annotated[bool, Option("-h", "--help", help="Describe the tool, or else this command.")] = False,
) -> None:
    """Call one tool, and print its result."""
    if tool is None:
        if not show_help:
            raise typer.BadParameter("Name a tool. `pegboard tools` lists them.", param_hint="TOOL")
        print_result(context.get_help())
        return

    from pegboard.board import ServerDirectory
    from pegboard.cli.call_job import report_of
    from pegboard.cli.call_shortcut import leave_shortcut
    from pegboard.cli.prompts import answer_question
    from pegboard.cli.startup import validators_built_on_first_use
    from pegboard.tools.derived import portable_form

    if show_help:
        with open_board(config, client, server, toolkit, keep="command", session=session) as board:
            _describe(board, tool, as_json)
        return
    words, ask = arguments or [], answer_question if can_prompt() else None
    call_io.make_folder(save)
    stdin = call_io.read_stdin() if call_io.STDIN in words else None
    with open_board(
        config, client, server, toolkit, keep="command", session=session, trace=True, on_question=ask
    ) as board:
        with watch_servers(board, failures=False):
            schema = None
            # The schema gives each key=value word its type. If the server fails, the call below reports that.
            with validators_built_on_first_use(), suppress(ServerError):
                found = ServerDirectory(board).resolve(tool)
                schema = portable_form(found).schema
                leave_shortcut(board, found, context.params)
            given = parse_arguments(words, schema, stdin)
            result = board.call_tool(tool, given, on_progress=lambda *report: print_note(formatting.progress(*report)))
        raise typer.Exit(call_io.show(report_of(tool, result), as_json, save))


def _describe(board: "Board", name: str, as_json: bool) -> None:
    """Print a tool's signature, or with `as_json` its definition. Its server starts only if it was never listed."""
    from pegboard.board import ServerDirectory
    from pegboard.tools.derived import portable_form
    from pegboard.tools.formats import signature

    directory = ServerDirectory(board)
    with watch_servers(board, failures=False):
        tool = directory.find_tool(name) or directory.resolve(name)
    if as_json:
        print_json(tool_as_json(tool) | {"output_schema": tool.definition.get("outputSchema")})
        return
    required = "".join(f" {key}=..." for key in portable_form(tool).schema.get("required", ()))
    kind = "It only reads." if tool.read_only else "It may change things."
    print_result(f"{signature(tool)}\n\n{kind}\nUsage: pegboard call {tool.name}{required}")
